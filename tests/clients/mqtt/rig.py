"""Gateways that forward into one topic, and a vehicle with a name of its own for each test."""

import re
import socket
import ssl
import tempfile
import uuid
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from support import TIMEOUT, wait_for
from support.credentials import Credentials
from support.gateway import Gateway, running_gateway
from support.http import ask
from support.kafka import Broker
from support.mqtt import CONNACK, DISCONNECT, PUBACK, V5, Connection, Packet, Packets, props

HOST = "127.0.0.1"
# The flags of two gateways that tests share.
HASTY, NARROW = ("--read-timeout=3s", "--idle-timeout=2s"), ("--max-body=1000", "--decode")
REFUSED, DISCONNECTS = "protocol_refused_requests_total", "mqtt_disconnects_total"


@dataclass(frozen=True)
class Record:
    vehicle: str
    blob: bytes
    pairs: list[tuple[str, str]]

    @property
    def headers(self) -> dict[str, str]:
        return dict(self.pairs)


class Rig:
    def __init__(
        self, binary: Path, broker: Broker, credentials: Credentials, folder: Path
    ) -> None:
        self.binary, self.credentials = binary, credentials
        self._broker, self._folder, self._topic = broker, folder, broker.create_topic()
        self.cleanup = ExitStack()
        self._starting, self._shared = Lock(), dict[tuple[str | Path, ...], Gateway]()
        self._reading, self._records, self._offset = Lock(), dict[str, Record](), 0
        settings = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer({"bootstrap.servers": broker.address, **settings})
        self._consumer = self.cleanup.enter_context(closing(consumer))
        consumer.assign([TopicPartition(self._topic, 0, OFFSET_BEGINNING)])
        self._partition = TopicPartition(self._topic, 0)
        # Kafka holds back a connection's requests while a fetch on it waits.
        inquirer = Consumer({"bootstrap.servers": broker.address, **settings})
        self._inquirer = self.cleanup.enter_context(closing(inquirer))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def running(
        self, folder: Path, *flags: str | Path, faults: str = ""
    ) -> AbstractContextManager[Gateway]:
        flags = ("--mqtt-listen=127.0.0.1:0", f"--route=can={self._topic}", *flags)
        return running_gateway(
            self.binary, folder, self._broker, self._topic, *flags, faults=faults
        )

    def shared(self, *flags: str | Path) -> Gateway:
        with self._starting:
            if flags not in self._shared:
                running = self.running(self.new_folder(), *flags)
                self._shared[flags] = self.cleanup.enter_context(running)
            return self._shared[flags]

    def records(self) -> list[Record]:
        """All that the topic has, less what a restarted gateway has forwarded again."""
        with self._reading:
            _, end = self._inquirer.get_watermark_offsets(self._partition, TIMEOUT)
            while self._offset < end:
                message = self._consumer.poll(TIMEOUT)
                assert message is not None, "Kafka did not answer"
                assert not message.error(), message.error()
                headers: Any = message.headers()
                pairs = [(name, value.decode()) for name, value in headers]
                record = Record((message.key() or b"").decode(), message.value() or b"", pairs)
                self._records.setdefault(record.headers["pmgate-id"], record)
                self._offset += 1
            return list(self._records.values())


class Car(Packets):
    """Its name is its client id. Unless told otherwise, it uses the shared default gateway."""

    def __init__(self, rig: Rig, version: int) -> None:
        name = f"car{uuid.uuid4().hex[:12]}"
        super().__init__(version, name, f"v1/vehicles/{name}")
        self.rig, self.cleanup = rig, ExitStack()
        self.tls: ssl.SSLContext | None = None
        self._gateway: Gateway | None = None

    @property
    def gateway(self) -> Gateway:
        return self._gateway or self.rig.shared()

    def share(self, *flags: str | Path) -> None:
        """Turns to the gateway of all the tests that ask for these flags."""
        self._gateway = self.rig.shared(*flags)

    def serve(self, *flags: str | Path, faults: str = "") -> None:
        """Turns to a gateway of its own."""
        running = self.rig.running(self.rig.new_folder(), *flags, faults=faults)
        self._gateway = self.cleanup.enter_context(running)

    def restart(self) -> None:
        """Kills its own gateway, and starts one with no further flags on the same log."""
        assert self._gateway
        self._gateway.process.kill()
        self._gateway.process.wait()
        self._gateway = self.cleanup.enter_context(self.rig.running(self._gateway.state_dir.parent))

    def dial(self, *options: tuple[int, int, int]) -> Connection:
        link = self.cleanup.enter_context(socket.socket())
        for option in (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), *options:
            link.setsockopt(*option)
        link.settimeout(TIMEOUT)
        link.connect((HOST, self.gateway.mqtt_port))
        if self.tls:
            link = self.cleanup.enter_context(self.tls.wrap_socket(link, server_hostname=HOST))
        return Connection(link, self.version)

    def join(self, client_id: str | None = None, **connect: Any) -> Connection:
        connection = self.dial()
        assert connection.ask(self.connect(client_id, **connect)).code == 0, connection.connack
        return connection

    def join_and_send(self, *packets: bytes) -> Connection:
        connection = self.join()
        connection.send(*packets)
        return connection

    def resume(self, client_id: str | None = None, expiry: int = 600, **connect: Any) -> Connection:
        """Joins with a session that outlasts the connection."""
        return self.join(client_id, clean=False, more=props(session_expiry=expiry), **connect)

    def leave(self, connection: Connection, code: int = 0, more: bytes = b"") -> None:
        assert connection.until_closed(self.disconnect(code, more)) == []

    def store(self, connection: Connection, payload: bytes = b"blob", **publish: Any) -> None:
        assert connection.ask(self.publish(payload, 99, **publish)) == Packet(PUBACK, 99)

    def farewell(self, code: int) -> list[Packet]:
        """What comes last when the gateway ends a connection for a fault or a takeover."""
        return [Packet(DISCONNECT, code=code)] if self.version == V5 else []

    def expect_no_entry(self, connect: bytes, v3: int, v5: int) -> None:
        refusal = Packet(CONNACK, code=v5 if self.version == V5 else v3)
        assert self.dial().until_closed(connect, self.publish()) == [refusal]

    def expect_dismissal(self, packet: bytes, codes: Set[int]) -> None:
        """The packet ends the connection, and only the publish before it is answered."""
        answers = self.join().until_closed(self.publish(id=7), packet, self.publish(id=8))
        assert answers in [[Packet(PUBACK, 7), *self.farewell(code)] for code in codes]

    def records(self) -> list[Record]:
        """What the gateway has stored for any vehicle whose id contains this one's."""
        wait_for("an empty backlog", lambda: self.gateway.status()["backlog_records"] == 0)
        return [record for record in self.rig.records() if self.name in record.vehicle]

    def blobs(self) -> list[bytes]:
        return [record.blob for record in self.records()]

    def blobs_once_there_are(self, count: int) -> list[bytes]:
        wait_for(f"{count} records", lambda: len(self.records()) >= count)
        return self.blobs()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series of `pmgate_{name}` that have these labels."""
        text = ask(self.gateway.admin, "GET", "/metrics").body.decode()
        series = re.findall(rf"^pmgate_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        assert series, f"there is no metric pmgate_{name}"
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for has, value in series if all(it in has for it in wanted))

    def wait_for_metric(self, name: str, value: float, **labels: str) -> None:
        wait_for(f"{name} {labels} to be {value}", lambda: self.metric(name, **labels) == value)

    def wait_for_refusals(self, reason: str, count: float = 1) -> None:
        self.wait_for_metric(REFUSED, count, protocol="mqtt", reason=reason)

    def wait_for_warning(self, cause: str) -> None:
        """One that has the client id, the address and the cause."""
        line = re.compile(rf"WARN.*{self.name}.*{HOST}.*{cause}")
        wait_for(line.pattern, lambda: line.search(self.gateway.output.read_text()))

    def steer(self, order: str) -> None:
        path = "/v1/drain" if order == "drain" else f"/v1/lanes/{self.gateway.topic}/{order}"
        assert ask(self.gateway.admin, "POST", path).status in (200, 202)


# Makes a table's packet for the test's own vehicle and version.
Make = Callable[[Car], bytes]


def acks(count: int) -> list[Packet]:
    return [Packet(PUBACK, id) for id in range(1, count + 1)]
