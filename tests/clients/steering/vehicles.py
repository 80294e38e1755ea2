"""A vehicle of each protocol. It keeps one connection, and never opens another by itself."""

import queue
import socket
import ssl
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc
import pytest

from support import ROOT, TIMEOUT, mqtt
from support.gateway import Gateway

sys.path.append(str(ROOT / "api"))
messages, services = grpc.protos_and_services("ingest.proto")


@dataclass(frozen=True)
class Ports:
    """Those of a gateway or a balancer. With `authorities`, they speak TLS."""

    address: str
    mqtt_address: str
    authorities: Path | None = None

    @staticmethod
    def of(gateway: Gateway, authorities: Path | None = None) -> "Ports":
        return Ports(gateway.address, f"127.0.0.1:{gateway.mqtt_port}", authorities)

    def connect(self, address: str) -> socket.socket:
        host, port = address.split(":")
        link = socket.create_connection((host, int(port)), TIMEOUT)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not self.authorities:
            return link
        trust = ssl.create_default_context(cafile=self.authorities)
        return trust.wrap_socket(link, server_hostname=host)


class Vehicle(ABC):
    name: str
    # The latest refusal, in the protocol's terms.
    refusal: object = None

    @abstractmethod
    def __init__(self, ports: Ports, name: str = "car") -> None: ...

    @abstractmethod
    def offer(self, blob: bytes, stream: str = "telemetry") -> bool:
        """Whether the blob is acknowledged."""

    @abstractmethod
    def close(self) -> None: ...

    def send(self, blob: bytes, stream: str = "telemetry") -> bytes:
        is_acknowledged = self.offer(blob, stream)
        assert is_acknowledged, f"{self.name} was refused on {stream}: {self.refusal}"
        return blob


class Http(Vehicle):
    def __init__(self, ports: Ports, name: str = "car", token: str = "") -> None:
        self.name = name
        self.link = ports.connect(ports.address)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._connection = HTTPConnection(ports.address)
        self._connection.sock, self._connection.auto_open = self.link, 0

    def offer(self, blob: bytes, stream: str = "telemetry") -> bool:
        self._connection.request("POST", f"/v1/vehicles/{self.name}/{stream}", blob, self._headers)
        answer = self._connection.getresponse()
        self.refusal = answer.status, answer.read()
        return answer.status == 202

    def close(self) -> None:
        self._connection.close()


class Grpc(Vehicle):
    """Sends on one `AppendStream` call, and begins another only after a refusal."""

    def __init__(
        self, ports: Ports, name: str = "car", metadata: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        # Channels to one address would otherwise share a connection.
        options = [("grpc.use_local_subchannel_pool", 1)]
        if ports.authorities:
            trust = grpc.ssl_channel_credentials(ports.authorities.read_bytes())
            self._channel = grpc.secure_channel(ports.address, trust, options)
        else:
            self._channel = grpc.insecure_channel(ports.address, options)
        self._metadata = [("pmgate-vehicle", name), *(metadata or {}).items()]
        self._requests = queue.SimpleQueue[Any]()
        self._answers: Iterator[Any] | None = None

    def offer(self, blob: bytes, stream: str = "telemetry") -> bool:
        if self._answers is None:
            self._answers = services.IngestStub(self._channel).AppendStream(
                iter(self._requests.get, None), metadata=self._metadata, timeout=5 * TIMEOUT
            )
        self._requests.put(messages.AppendRequest(vehicle=self.name, stream=stream, payload=blob))
        try:
            return bool(next(self._answers).id)
        except grpc.RpcError as error:
            self.refusal = error.code(), error.details()
            self._end_call()
            return False

    def _end_call(self) -> None:
        self._requests.put(None)
        self._requests, self._answers = queue.SimpleQueue(), None

    def close(self) -> None:
        self._end_call()
        self._channel.close()


class Mqtt(Vehicle):
    def __init__(self, ports: Ports, name: str = "car", version: int = mqtt.V5) -> None:
        self.name = name
        self.packets = mqtt.Packets(version, name, f"v1/vehicles/{name}")
        self.connection = mqtt.Connection(ports.connect(ports.mqtt_address), version)
        self.connection.send(self.packets.connect())
        self.is_let_in = self.connection.receive(1) == [mqtt.Packet(mqtt.CONNACK)]

    def offer(self, blob: bytes, stream: str = "telemetry") -> bool:
        return self.publish(blob, f"v1/vehicles/{self.name}/{stream}")

    def publish(self, blob: bytes, topic: str) -> bool:
        self.connection.send(self.packets.publish(blob, topic=topic))
        self.refusal = self.connection.receive(1)
        return self.refusal == [mqtt.Packet(mqtt.PUBACK, id=1)]

    def close(self) -> None:
        self.connection.link.close()


KINDS: list[type[Vehicle]] = [Http, Grpc, Mqtt]
# Leaves the other kinds to the full run.
HTTP_FIRST = pytest.mark.parametrize(
    "kind", [Http, *(pytest.param(it, marks=pytest.mark.full) for it in (Grpc, Mqtt))]
)
