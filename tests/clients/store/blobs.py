"""Blobs on their way in, and what Kafka and the store have of them."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from support import wait_for
from support.gateway import Gateway
from support.http import Answer, ask
from support.kafka import Record

from .stores import Store

MIB = 1 << 20
MAX_INLINE = 1_000_000
PART = 8 * MIB
LARGE = 1_500_000
SMALL = 2_000
BACKED = "__large.message.backed.value"


class Blob(NamedTuple):
    """Stands for a blob's bytes, which are too many for the message of a failed test."""

    id: str
    vehicle: str
    size: int
    sha256: str

    @classmethod
    def of(cls, id: str, vehicle: str, content: bytes) -> Self:
        return cls(id, vehicle, len(content), hashlib.sha256(content).hexdigest())

    @classmethod
    def of_file(cls, id: str, vehicle: str, path: Path) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        return cls(id, vehicle, path.stat().st_size, digest.hexdigest())


def offer(
    gateway: Gateway,
    content: bytes,
    vehicle: str = "car",
    headers: Mapping[str, str] | None = None,
    query: str = "",
) -> Answer:
    return ask(gateway.address, "POST", f"/v1/vehicles/{vehicle}{query}", content, headers)


def post(
    gateway: Gateway,
    content: bytes | int,
    vehicle: str = "car",
    headers: Mapping[str, str] | None = None,
) -> Blob:
    """Posts these bytes, or this many random ones, and requires the acknowledgement."""
    content = os.urandom(content) if isinstance(content, int) else content
    answer = offer(gateway, content, vehicle, headers)
    assert answer.status == 202, answer.body
    return Blob.of(answer.json()["id"], vehicle, content)


def resolve(record: Record, store: Store) -> Blob:
    """The record's blob, after checking that the record keeps to the convention."""
    id, headers = record.headers["pmgate-id"], record.headers
    if headers[BACKED] == "\0":
        assert not {"pmgate-size", "pmgate-sha256"} & headers.keys()
        return Blob.of(id, record.vehicle, record.blob)
    assert headers[BACKED] == "\1"
    assert record.blob.decode() == f"{store.url}/{id}"
    blob = Blob.of(id, record.vehicle, store.read(id))
    assert (headers["pmgate-size"], headers["pmgate-sha256"]) == (str(blob.size), blob.sha256)
    return blob


def delivered(gateway: Gateway, store: Store) -> list[Blob]:
    """The topic's blobs in its order, once the backlog is empty."""
    return [resolve(record, store) for record in gateway.records()]


def ids_in_kafka(gateway: Gateway) -> list[str]:
    """What the topic has now, whatever the backlog."""
    return [record.headers["pmgate-id"] for record in gateway.broker.read(gateway.topic)]


def by_vehicle(blobs: list[Blob]) -> list[Blob]:
    """Drops the order between vehicles, of which nothing is promised."""
    return sorted(blobs, key=lambda blob: blob.vehicle)


def first_copies(blobs: list[Blob]) -> list[Blob]:
    return list(dict.fromkeys(blobs))


def staging_files(gateway: Gateway) -> list[Path]:
    return sorted((gateway.state_dir / "staging").glob("*"))


def staged_file(gateway: Gateway, content: bytes) -> Path:
    [path] = [it for it in staging_files(gateway) if it.read_bytes().startswith(content)]
    return path


def wait_for_empty_staging(gateway: Gateway) -> None:
    def empty() -> bool:
        status = gateway.status()
        counts = [status[it] for it in ("staged_records", "staged_bytes", "staging_disk_bytes")]
        return not any(counts) and not staging_files(gateway)

    wait_for("an empty staging folder", empty)


def flip_a_bit(path: Path, offset: int) -> None:
    with path.open("r+b") as file:
        [byte] = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
