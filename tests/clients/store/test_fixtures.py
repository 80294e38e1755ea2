"""What a release left in staging opens in every later one. scripts/make-fixture has saved it."""

import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from support import ROOT, TIMEOUT
from support.gateway import Gateway, running_gateway
from support.kafka import Broker
from support.tus import Upload

from .blobs import BACKED, Blob, by_vehicle, delivered, first_copies, offer, wait_for_empty_staging
from .commands import Pmgate, kill
from .stores import CLOSED_PORT, Folder

FIXTURES = ROOT / "tests/fixtures"


def lines(vehicle: str, count: str) -> bytes:
    return f"{vehicle}\n".encode() * int(count)


def rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


def listed_blobs(path: Path) -> list[Blob]:
    return [Blob.of(id, car, lines(car, count)) for id, car, _, _, count in rows(path)]


def crc32c(content: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def keep_from_expiring(note: Path) -> None:
    """Gives it the present time. Under a clock in the past, Kafka's client can spin for ever."""
    checksum, fields = note.read_bytes().split(b"\n", 1)
    assert int(checksum, 16) == crc32c(fields)
    fields = re.sub(rb'"changed":\d+', b'"changed":%d' % (time.time() * 1000), fields)
    note.write_bytes(b"%08x\n%s" % (crc32c(fields), fields))


def resume_uploads(gateway: Gateway, fixture: Path) -> list[Blob]:
    """Returns the blob of each, whether it was finished before or not."""
    blobs = []
    for location, car, count, arrived in rows(fixture / "uploads.txt"):
        upload, content = Upload(gateway.address, location), lines(car, count)
        assert upload.offset() == len(lines(car, arrived))
        blobs.append(Blob.of(upload.finish(content), car, content))
    return blobs


@pytest.mark.parametrize("name", ["staging-1"])
def test_its_blobs_are_delivered_and_its_uploads_resume(
    binary: Path, broker: Broker, pmgate: Pmgate, tmp_path: Path, name: str
) -> None:
    fixture, store = FIXTURES / name, Folder(tmp_path / "store")
    subprocess.run(["tar", "-xozf", fixture / "state.tar.gz", "-C", tmp_path], check=True)
    (tmp_path / "pmgate-data").rename(tmp_path / "state")
    for note in (tmp_path / "state/uploads").iterdir():
        keep_from_expiring(note)
    admin = AdminClient({"bootstrap.servers": broker.address})
    # Its records keep their old timestamps.
    topic = NewTopic(name, num_partitions=1, config={"retention.ms": "-1"})
    admin.create_topics([topic])[name].result(TIMEOUT)

    with ExitStack() as gateways:

        def start(broker: Broker) -> Gateway:
            flags = ["--blob-store", store.url, "--max-inline", "1000"]
            gateway = running_gateway(binary, tmp_path, broker, name, *flags, faults="")
            return gateways.enter_context(gateway)

        gateway = start(Broker(CLOSED_PORT))
        sent = first_copies(listed_blobs(fixture / "blobs.txt") + resume_uploads(gateway, fixture))
        id, car, stream, _, count = rows(fixture / "blobs.txt")[0]
        key = {"Idempotency-Key": f"{car}-{stream}-{count}"}
        assert offer(gateway, lines(car, count), car, key).json() == {"id": id, "duplicate": True}
        kill(gateway)

        gateway = start(broker)
        assert by_vehicle(delivered(gateway, store)) == by_vehicle(sent)
        assert len({(blob.vehicle, blob.sha256) for blob in sent}) == len(sent)
        wait_for_empty_staging(gateway)

        [parked] = listed_blobs(fixture / "parked.txt")
        pmgate.steer(gateway, "parked", "replay")
        records = gateway.records()
        assert {it.headers["content-type"] for it in records} == {"text/plain"}
        [reference] = records[len(sent) :]
        assert reference.blob.decode().endswith(f"/store/{parked.id}")
        found = [reference.headers[it] for it in (BACKED, "pmgate-size", "pmgate-sha256")]
        assert found == ["\1", str(parked.size), parked.sha256]
