"""A real broker and its topics."""

import itertools
import logging
import os
import signal
import socket
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from .load import BLOB
from .process import ROOT, Child, Failure, free_ports, output_of, require, run_aloud, say, wait_for

SCRIPT = ROOT / "scripts/kafka"
PARTITIONS = 6
PROPERTIES = [
    # A deleted topic gives its memory back at once.
    "log.segment.delete.delay.ms=50",
    "log.initial.task.delay.ms=0",
    "log.retention.check.interval.ms=200",
    # A quota holds over each second or two, instead of over eleven.
    "quota.window.num=2",
    # It outlasts a freeze.
    "broker.session.timeout.ms=60000",
]


class Broker(Child):
    """Inside its `with`, it answers at `address`.

    A second listener, at `behind_relay`, tells its clients to come back to `relay_address`. The
    broker reaches its own transaction coordinator by the first, so that is never slowed.
    """

    def __init__(self, folder: Path) -> None:
        run_aloud([SCRIPT, "fetch"])
        port = free_ports(4)[0]
        self.address, self._data, self._port = f"127.0.0.1:{port}", folder / "data", port
        self._numbers = itertools.count()
        self._partitions: dict[str, int] = {}
        self.behind_relay, self.relay_address = f"127.0.0.1:{port + 2}", f"127.0.0.1:{port + 3}"
        direct = f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{port + 1}"
        listeners = [
            f"listeners={direct},FAR://{self.behind_relay}",
            f"advertised.listeners={direct},FAR://{self.relay_address}",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,FAR:PLAINTEXT",
            "inter.broker.listener.name=PLAINTEXT",
        ]
        super().__init__([SCRIPT, "--port", port, "--dir", folder, *PROPERTIES, *listeners])

    def __enter__(self) -> Self:
        def is_listening() -> bool:
            self.require_running()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        try:
            wait_for("Kafka to start", is_listening, 180, step=0.2)
        except BaseException:
            self.__exit__()
            raise
        self._admin = AdminClient(self._client())
        return self

    def _client(self) -> dict[str, Any]:
        # The clients' errors about a broker that we froze or stopped are no news.
        quiet = logging.Logger("librdkafka", level=logging.CRITICAL)
        return {"bootstrap.servers": self.address, "logger": quiet}

    def warm_up(self, seconds: float) -> None:
        """Its compiler works by the count of calls, so most of these requests are small."""
        say(f"Warming the broker for {seconds} s")
        deadline, blob = time.monotonic() + seconds, os.urandom(BLOB)
        settings = {"enable.idempotence": True, "batch.num.messages": 1, "linger.ms": 0}
        producer = Producer({**self._client(), **settings})
        while time.monotonic() < deadline:
            with self.topic() as topic:
                for payload in [blob[:1024]] * 10_000 + [blob] * 1000:
                    producer.produce(topic, payload)
                require(producer.flush(120) == 0, "the broker did not take its warm-up")

    @contextmanager
    def topic(
        self, config: Mapping[str, str] | None = None, partitions: int = PARTITIONS
    ) -> Iterator[str]:
        name = f"bench{next(self._numbers)}"
        new = NewTopic(name, partitions, 1, config=dict(config or {}))
        self._partitions[name] = partitions

        def folders() -> int:
            return len(list(self._data.glob(f"{name}-*")))

        def is_led() -> bool:
            try:
                return self.records(name) == 0
            except Failure:
                return False

        _answer(self._admin.create_topics([new])[name])
        wait_for(f"the partitions of {name}", lambda: folders() == partitions, 60)
        wait_for(f"the leaders of {name}", is_led, 60)
        try:
            yield name
        finally:
            # A deletion that ran on would be charged to the next turn.
            if self.process.poll() is None:
                _answer(self._admin.delete_topics([name])[name])
                wait_for(f"the deletion of {name}", lambda: folders() == 0, 60)

    def records(self, topic: str) -> int:
        """How many the topic has taken, by the broker's own count. Transactions count once they
        have ended, each with a marker in every partition that it wrote to."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        ends = {TopicPartition(topic, number): latest for number in range(self._partitions[topic])}
        answers = self._admin.list_offsets(ends, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(_answer(end).offset for end in answers.values())

    def has_consumer(self, group: str) -> bool:
        groups = _answer(self._admin.list_consumer_groups(states={ConsumerGroupState.STABLE}))
        return any(listing.group_id == group for listing in groups.valid)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def quota(self, bytes_per_second: int, client: str | None = None) -> Iterator[None]:
        """Holds the client with that id, or else each client, to that rate of writes."""
        entity = f"--entity-name={client}" if client else "--entity-default"

        def alter(change: str) -> None:
            arguments = ["--alter", "--entity-type=clients", entity, change]
            tool = [SCRIPT, "run", "kafka.admin.ConfigCommand", "--bootstrap-server", self.address]
            output_of([*tool, *arguments])

        alter(f"--add-config=producer_byte_rate={bytes_per_second}")
        yield
        alter("--delete-config=producer_byte_rate")


def _answer(future: Future[Any]) -> Any:
    try:
        return future.result(90)
    except (KafkaException, TimeoutError) as error:
        raise Failure(f"the broker failed a request: {error!r}") from error
