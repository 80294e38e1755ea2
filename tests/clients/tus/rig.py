"""A vehicle's view of a gateway: where it uploads, and which of its blobs have arrived."""

import hashlib
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from support import free_ports, wait_for
from support.gateway import Gateway
from support.http import Answer, ask
from support.kafka import Record
from support.tus import Endpoint, endpoint


def folder_store(folder: Path) -> tuple[str, str]:
    return "--blob-store", (folder / "store").as_uri()


def fixed_port() -> tuple[str, str]:
    """A location is of use after a restart only if the port is the same."""
    return "--listen", f"127.0.0.1:{free_ports(1)}"


def fingerprint(blob: bytes) -> str:
    """Stands for a blob in a comparison, which pytest could take minutes to explain."""
    return f"{len(blob)} bytes, SHA-256 {hashlib.sha256(blob).hexdigest()}"


def _whole(record: Record) -> bytes:
    if record.headers.get("__large.message.backed.value") != "\x01":
        return record.blob
    return Path(unquote(record.blob.decode().removeprefix("file://"))).read_bytes()


def wait_until_nothing_is_staged(gateway: Gateway) -> None:
    wait_for("an empty staging folder", lambda: not gateway.staging())
    wait_for("its room to be free", lambda: gateway.status()["staging_disk_bytes"] == 0)
    assert gateway.status()["resumable_uploads"] == 0


@dataclass
class Car:
    """Its name is its own, so that tests can share a gateway."""

    gateway: Gateway
    name: str = field(default_factory=lambda: f"car-{uuid.uuid4().hex[:12]}")

    @property
    def uploads(self) -> Endpoint:
        return endpoint(self.gateway.address, self.name)

    def send(self, method: str, blob: bytes, headers: dict[str, str] | None = None) -> Answer:
        """In one request, without tus."""
        return ask(self.gateway.address, method, f"/v1/vehicles/{self.name}", blob, headers)

    def records(self) -> list[Record]:
        return [it for it in self.gateway.records() if it.vehicle == self.name]

    def assert_arrived(self, *blobs: tuple[str, bytes]) -> list[Record]:
        """Kafka has just these ids and blobs from the vehicle, in this order."""
        records = self.records()
        found = [(it.headers["pmgate-id"], fingerprint(_whole(it))) for it in records]
        assert found == [(blob_id, fingerprint(blob)) for blob_id, blob in blobs]
        return records
