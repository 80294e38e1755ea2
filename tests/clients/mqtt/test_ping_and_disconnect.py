"""PINGREQ, the keep-alive and DISCONNECT."""

import re
import time
from collections.abc import Set
from pathlib import Path

from support import wait_for
from support.mqtt import PING, PINGRESP, PUBACK, Packet, props, user

from .cases import BREACH, EITHER, holds, in_5, in_both, table, waits
from .rig import DISCONNECTS, HASTY, Car, Make


@holds("3.12.4-1", "3.12.4-1")
def test_each_ping_is_answered(car: Car) -> None:
    connection = car.join_and_send(PING * 3)
    assert connection.receive(3) == [Packet(PINGRESP)] * 3
    car.leave(connection)


@waits
@holds("3.1.2-24 3.1.2-8", "3.1.2-22 3.1.2-8")
def test_silence_ends_a_connection_after_one_and_a_half_keep_alives(car: Car) -> None:
    car.serve()
    started = time.monotonic()
    patient, connection = (
        car.join("patient", keep_alive=60),
        car.join(keep_alive=2, will=car.will()),
    )
    assert connection.until_closed() == []
    assert 3 <= time.monotonic() - started < 20
    assert patient.is_alive()
    assert car.blobs_once_there_are(1) == [b"will"]
    car.wait_for_metric(DISCONNECTS, 1, reason="keep_alive")


@waits
@table(
    "make piece",
    ("pings", "3.1.2-23", "3.1.2-20", lambda _: PING * 20, 2),
    ("a slow payload", "", "", lambda car: car.publish(bytes(2000), qos=0), 100),
    ("a slow topic", "", "", lambda car: car.publish(qos=0, topic=f"{car.topic}/telemetry"), 2),
)
def test_any_bytes_count_as_life(car: Car, make: Make, piece: int) -> None:
    connection, packets = car.join(keep_alive=3), make(car)
    for start in range(0, len(packets), piece):
        connection.send(packets[start : start + piece])
        time.sleep(0.25)
    answers = connection.until_closed(car.publish(), car.disconnect())
    assert [it for it in answers if it.kind != PINGRESP] == [Packet(PUBACK, 1)]


@waits
@in_5
def test_the_time_that_the_gateway_does_not_read_is_not_the_clients_silence(car: Car) -> None:
    car.serve("--media=file", faults="log-group=1*sleep(4000)->off")
    connection = car.join(keep_alive=2)
    connection.send(*(car.publish(id=id) for id in range(1, 301)), PING)
    assert sum(answer.kind == PUBACK for answer in connection.receive(301)) == 300


@waits
@in_both
def test_without_a_keep_alive_tcp_probes_and_no_timeout_applies(car: Car) -> None:
    car.share(*HASTY)
    connection = car.join()
    assert connection.stays_silent(4)
    assert connection.is_alive()
    # The gateway's end of it: established, and with timer 2, the keep-alive, due far sooner than
    # the kernel's 2 hours. The unit is 10 ms.
    ports = car.gateway.mqtt_port, connection.link.getsockname()[1]
    row = r":{:04X} \w+:{:04X} 01 \S+ 02:(\w+)".format(*ports)
    timer = wait_for("TCP's timer", lambda: re.search(row, Path("/proc/net/tcp").read_text()))
    assert int(timer[1], 16) <= 120 * 100


@holds("3.14.4-1 3.14.4-2", "3.14.4-1 3.14.4-2")
def test_nothing_after_a_disconnect_counts(car: Car) -> None:
    assert car.join().until_closed(car.disconnect(), car.publish(), PING) == []
    car.store(car.join(), b"last")
    assert car.blobs() == [b"last"]


@table(
    "packet",
    ("code alone", None, "", b"\xe0\1\0"),
    ("no properties", None, "2.2.2-1", b"\xe0\2\0\0"),
)
def test_a_disconnect_may_be_spelled_out(car: Car, packet: bytes) -> None:
    assert car.join().until_closed(packet) == []
    car.leave(car.join(), more=props(reason="ignition off") + user("a", "b"))


@table(
    "make codes",
    ("with a body", "4.8.0-1", None, lambda _: b"\xe0\1\0", EITHER),
    ("unknown code", None, "3.14.2-1", lambda car: car.disconnect(0x7F), EITHER),
    ("late expiry", None, "", lambda car: car.disconnect(0, props(session_expiry=1)), BREACH),
)
def test_a_bad_disconnect_is_an_error(car: Car, make: Make, codes: Set[int]) -> None:
    car.expect_dismissal(make(car), codes)


@holds(v5="3.14.2-1 3.14.2-2")
def test_the_gateways_disconnect_has_a_code_and_a_reason_and_no_expiry(car: Car) -> None:
    [farewell] = car.resume().until_closed(car.publish(qos=3))
    assert (farewell.code, list(farewell.properties)) == (0x81, ["reason"])
