"""A real broker, and what its topics hold."""

import os
import signal
import socket
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from support import ROOT, TIMEOUT, free_ports, wait_for


@dataclass(frozen=True)
class Record:
    vehicle: str
    blob: bytes
    headers: dict[str, str]
    offset: int


class Broker:
    def __init__(self, address: str, process: subprocess.Popen[bytes] | None = None) -> None:
        self.address, self._process = address, process
        # It would log the broker's end as an error.
        self._admin = AdminClient({"bootstrap.servers": address, "log_level": 0})

    def create_topic(self, settings: dict[str, str] | None = None) -> str:
        """It has one partition, so that its records have one order."""
        name = f"topic-{uuid.uuid4().hex[:12]}"
        topic = NewTopic(name, num_partitions=1, config=settings or {})
        self._admin.create_topics([topic])[name].result(TIMEOUT)
        return name

    def delete_topic(self, topic: str) -> None:
        self._admin.delete_topics([topic])[topic].result(TIMEOUT)
        wait_for("the topic to go", lambda: topic not in self.topics())

    def topics(self) -> set[str]:
        return set(self._admin.list_topics(timeout=TIMEOUT).topics)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its connections stay open, and it answers nothing."""
        assert self._process
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def read(self, topic: str, partition: int = 0) -> list[Record]:
        settings = {
            "bootstrap.servers": self.address,
            "group.id": "tests",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
        records: list[Record] = []
        with closing(Consumer(settings)) as consumer:
            # With OFFSET_BEGINNING, the client would wait half a second before it asks.
            consumer.assign([TopicPartition(topic, partition, 0)])
            while True:
                message = consumer.poll(TIMEOUT)
                assert message is not None, f"Kafka did not answer for {topic}"
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    return records
                key, value, offset = message.key(), message.value(), message.offset()
                assert key is not None
                assert value is not None
                assert offset is not None
                headers = dict(message.headers() or []).items()
                texts = {name: raw.decode() for name, raw in headers if isinstance(raw, bytes)}
                records.append(Record(key.decode(), value, texts, offset))


@contextmanager
def running_broker(
    folder: Path, *arguments: str, port: int | None = None, java_options: str = ""
) -> Iterator[Broker]:
    """The arguments are those of `scripts/kafka`. The controller takes the port after `port`."""
    port, log = port or free_ports(2), folder / "output"
    command = [str(ROOT / "scripts/kafka"), "--port", str(port), "--dir", str(folder), *arguments]
    # A short run is over before the optimising compiler pays off.
    environment = os.environ | {"JAVA_TOOL_OPTIONS": f"-XX:TieredStopAtLevel=1 {java_options}"}
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)

    def listens() -> bool:
        assert process.poll() is None, f"Kafka exited:\n{log.read_text()}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for("Kafka to listen", listens)
        yield Broker(f"127.0.0.1:{port}", process)
    finally:
        process.kill()
        process.wait()
