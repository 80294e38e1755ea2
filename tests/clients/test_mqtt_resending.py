"""With only a client's own resending, a crash or a full log loses nothing and keeps the order.

Every client takes part at once, in both versions and at QoS 1 and 2, each as a vehicle.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from threading import Lock

from support import free_ports, wait_for
from support.gateway import Gateway, Serve
from support.http import ask
from support.mqtt_clients import VERSIONS, Client, Options, Publish

IN_FLIGHT = 16
KILLS = 5
# A restarted gateway does not know the packet id in a PUBREL, and version 5 says so. The message
# had its PUBREC, so it must be in Kafka like the others.
UNKNOWN_PACKET_ID = {"Packet identifier not found", "0x92"}


class Vehicle:
    """Hands its client a new message for each that it reports, so some are always in flight."""

    def __init__(self, options: Options, sizes: list[int]) -> None:
        self.options, self.name = options, options.client_id
        self.connections = self.sent = self.done = 0
        self.failures: set[str] = set()
        self._sizes = sizes
        self._stopped = False
        self._lock = Lock()

    def payload(self, number: int) -> bytes:
        size = self._sizes[number % len(self._sizes)]
        return f"{number} {self.name} ".encode().ljust(size, b".")

    def connected(self, publish: Publish) -> None:
        self._publish = publish
        self.connections += 1
        if self.connections == 1:
            for _ in range(IN_FLIGHT):
                self._send_next()

    def reported(self, number: int, failure: str | None) -> None:
        if failure is not None:
            self.failures.add(failure)
        self.done += 1
        self._send_next()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True

    def _send_next(self) -> None:
        with self._lock:
            if self._stopped:
                return
            number = self.sent
            self.sent += 1
        self._publish(number, self.payload(number))


def wait_for_all(fleet: list[Vehicle], what: str, holds: Callable[[Vehicle], bool]) -> None:
    try:
        wait_for(what, lambda: all(map(holds, fleet)))
    except AssertionError as timeout:
        timeout.add_note(f"Still waiting: {[it.name for it in fleet if not holds(it)]}")
        raise


def wait_for_progress(fleet: list[Vehicle]) -> None:
    """More reports than an earlier connection can account for."""
    goals = {it: it.done + 3 * IN_FLIGHT for it in fleet}
    wait_for_all(fleet, "further acknowledgements", lambda it: it.done >= goals[it])


@contextmanager
def publishing(clients: dict[str, Client], port: int, sizes: list[int]) -> Iterator[list[Vehicle]]:
    """On the way out, waits until the clients have reported every message."""
    fleet = []
    with ExitStack() as connections:
        for client, version, qos in product(clients, VERSIONS, (1, 2)):
            name = f"{client}-{version}-qos{qos}"
            options = Options(
                port, version, qos, name, f"v1/vehicles/{name}", keep_session=qos == 2
            )
            fleet.append(vehicle := Vehicle(options, sizes))
            connections.enter_context(clients[client].stay_connected(options, vehicle))
        wait_for_all(fleet, "a connection", lambda it: it.connections > 0)
        yield fleet
        for vehicle in fleet:
            vehicle.stop()
        wait_for_all(fleet, "the last acknowledgements", lambda it: it.done == it.sent)


def numbers_in_kafka(gateway: Gateway, fleet: list[Vehicle]) -> dict[Vehicle, list[int]]:
    """Each vehicle's messages, with their repeats. It checks their bytes."""
    by_name = {it.name: it for it in fleet}
    numbers: dict[Vehicle, list[int]] = {it: [] for it in fleet}
    for record in gateway.records():
        vehicle, number = by_name[record.vehicle], int(record.blob.partition(b" ")[0])
        assert record.blob == vehicle.payload(number)
        numbers[vehicle].append(number)
    return numbers


def first_copies(numbers: list[int]) -> list[int]:
    return list(dict.fromkeys(numbers))


def test_repeated_kills_lose_nothing_and_keep_each_vehicles_order(
    serve: Serve, mqtt_clients: dict[str, Client]
) -> None:
    # A port of the kernel's choice might go to a client's socket while the gateway is down.
    listen = f"--mqtt-listen=127.0.0.1:{free_ports(1)}"
    gateway = serve(listen)
    with publishing(mqtt_clients, gateway.mqtt_port, sizes=[440, 40, 4000]) as fleet:
        for _ in range(KILLS):
            wait_for_progress(fleet)
            gateway = serve(listen, replacing=gateway)
        wait_for_progress(fleet)

    for vehicle, numbers in numbers_in_kafka(gateway, fleet).items():
        assert vehicle.connections > KILLS, vehicle.name
        assert vehicle.failures <= UNKNOWN_PACKET_ID, vehicle.name
        assert first_copies(numbers) == list(range(vehicle.sent)), vehicle.name


def test_a_full_log_loses_nothing_and_keeps_each_vehicles_order(
    serve: Serve, mqtt_clients: dict[str, Client]
) -> None:
    gateway = serve("--mqtt-listen=127.0.0.1:0")
    lane = f"/v1/lanes/{gateway.topic}"
    # The small ones would fit where a large one does not, and must not overtake it.
    with publishing(mqtt_clients, gateway.mqtt_port, sizes=[30_000, 40, 40]) as fleet:
        assert ask(gateway.admin, "POST", f"{lane}/pause").status == 200
        wait_for_all(fleet, "a disconnect at the full log", lambda it: it.connections > 1)
        assert gateway.refusals("log_full") >= len(fleet)
        assert ask(gateway.admin, "POST", f"{lane}/resume").status == 200
        wait_for_progress(fleet)

    for vehicle, numbers in numbers_in_kafka(gateway, fleet).items():
        assert not vehicle.failures, vehicle.name
        # The session outlasts the disconnect, so QoS 2 has no repeats.
        kept = numbers if vehicle.options.qos == 2 else first_copies(numbers)
        assert kept == list(range(vehicle.sent)), vehicle.name
