"""Gateways that share a topic and a replica store."""

import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Any

import pytest

from store.blobs import BACKED, Blob, by_vehicle, first_copies, offer
from store.commands import Output, Pmgate, kill
from store.s3 import Bucket
from store.stores import CLOSED_PORT
from support import wait_for
from support.gateway import Gateway, Serve
from support.kafka import Broker, Record

NO_KAFKA = ("--brokers", CLOSED_PORT)
LONG_ACK_TIMEOUT = ("--ack-timeout", "50s")
REPLICATED = ("--ack", "replicated")
BOTH_SERVERS = pytest.mark.parametrize(
    "site", ["moto", pytest.param("seaweedfs", marks=pytest.mark.full)], indirect=True
)


@dataclass(frozen=True)
class Site:
    serve: Serve
    pmgate: Pmgate
    broker: Broker
    bucket: Bucket
    topic: str

    @property
    def url(self) -> str:
        return f"{self.bucket.url}/replicas"

    @property
    def with_blob_store(self) -> tuple[str, str]:
        return "--blob-store", self.bucket.url

    def start(
        self, *flags: str | Path, faults: str = "", replacing: Gateway | None = None
    ) -> Gateway:
        flags = (
            "--replica-store",
            self.url,
            "--replicate-after",
            "100ms",
            *LONG_ACK_TIMEOUT,
            *flags,
        )
        env = self.bucket.env
        return self.serve(*flags, topic=self.topic, faults=faults, env=env, replacing=replacing)

    def rescue_command(self, *arguments: str) -> list[str]:
        return ["rescue", "--replica-store", self.url, "--brokers", self.broker.address, *arguments]

    def rescue(self, *arguments: str, exits: int = 0, faults: str = "") -> Output:
        env = self.bucket.env | {"FAILPOINTS": faults}
        return self.pmgate.run(*self.rescue_command("--json", *arguments), env=env, exits=exits)

    def logs(self) -> dict[str, Any]:
        return {log["log_id"]: log for log in self.rescue().json()["logs"]}

    def objects(self, ending: str = "") -> list[str]:
        """The names of those that hold blobs. One lane's segments are in order."""
        names = (it for it in self.bucket.names() if it.startswith("replicas/blobs/"))
        return sorted(name for name in names if name.endswith(ending))

    def wait_for_empty_bucket(self) -> None:
        wait_for("the bucket to be empty of blobs", lambda: not self.objects())

    def resolve(self, record: Record) -> Blob:
        id = record.headers["pmgate-id"]
        is_stored = record.headers.get(BACKED) == "\1"
        return Blob.of(id, record.vehicle, self.bucket.read(id) if is_stored else record.blob)

    def in_kafka(self, topic: str | None = None) -> list[Blob]:
        return [self.resolve(record) for record in self.broker.read(topic or self.topic)]

    def expect(self, acked: list[Blob], delivery: str = "exactly-once") -> None:
        """Kafka has these in each vehicle's order, and perhaps blobs whose answer was cut off."""
        wanted = set(acked)
        # The markers of a transaction follow its commit.
        found = wait_for("the blobs", lambda: wanted <= set(all := self.in_kafka()) and all)
        assert isinstance(found, list)
        if delivery == "exactly-once":
            assert found == first_copies(found)
        assert by_vehicle([it for it in first_copies(found) if it in wanted]) == by_vehicle(acked)


def log_of(gateway: Gateway) -> str:
    return str(gateway.status()["log_id"])


def lose(gateway: Gateway) -> None:
    """As if its machine had gone."""
    kill(gateway)
    shutil.rmtree(gateway.state_dir)


def wait_for_copies(gateway: Gateway) -> None:
    wait_for("a second copy of everything", lambda: gateway.status()["unreplicated_bytes"] == 0)


def post_replicated(gateway: Gateway, size: int, vehicle: str = "car") -> Blob:
    content = os.urandom(size)
    answer = offer(gateway, content, vehicle, query="?ack=replicated")
    assert (answer.status, answer.json().get("replicated")) == (202, True), answer.body
    return Blob.of(answer.json()["id"], vehicle, content)


@contextmanager
def fleet(gateway: Gateway, sizes: list[int]) -> Iterator[list[Blob]]:
    """A vehicle for each size posts until the gateway is gone. Yields what is acknowledged."""
    acked: list[Blob] = []
    is_over = threading.Event()

    def drive(number: int) -> None:
        with suppress(OSError, HTTPException):
            while not is_over.is_set():
                content = os.urandom(sizes[number])
                if (answer := offer(gateway, content, f"car-{number}")).status == 202:
                    acked.append(Blob.of(answer.json()["id"], f"car-{number}", content))

    with ThreadPoolExecutor(len(sizes)) as threads:
        vehicles = [threads.submit(drive, number) for number in range(len(sizes))]
        try:
            yield acked
        finally:
            is_over.set()
    for vehicle in vehicles:
        vehicle.result()
