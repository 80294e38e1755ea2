"""A blob that is on its way over a slow or stalled link."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

from support import TIMEOUT, wait_for
from support.gateway import Gateway

from .relay import Relay, relay_to
from .vehicles import Mqtt, Ports, Vehicle


@dataclass(frozen=True)
class SlowUpload:
    vehicle: Vehicle
    link: Relay
    outcome: Future[bool]

    def is_acknowledged(self) -> bool:
        return self.outcome.result(TIMEOUT)

    def finish(self) -> None:
        self.link.stalls_at = None
        assert self.is_acknowledged(), self.vehicle.refusal


@contextmanager
def slow_upload(
    gateway: Gateway,
    kind: type[Vehicle],
    blob: bytes,
    stream: str = "telemetry",
    rate: int | None = None,
) -> Iterator[SlowUpload]:
    """Yields once a tenth of the blob has gone. Without a `rate`, the link stalls there."""
    ports, tenth = Ports.of(gateway), len(blob) // 10
    target = ports.mqtt_address if kind is Mqtt else ports.address
    with ThreadPoolExecutor(1) as thread, relay_to(target) as link:
        link.rate, link.stalls_at = rate, None if rate else tenth
        with closing(kind(Ports(link.address, link.address), kind.__name__.lower())) as vehicle:
            outcome = thread.submit(vehicle.offer, blob, stream)
            wait_for("the upload to begin", lambda: link.bytes_up >= tenth or outcome.done())
            try:
                yield SlowUpload(vehicle, link, outcome)
            finally:
                link.cut()
