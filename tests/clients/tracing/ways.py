"""One blob by each way in, with any credential."""

import socket
import ssl
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import quote

import grpc

from support import ROOT, TIMEOUT
from support.credentials import Identity
from support.gateway import Gateway
from support.mqtt import PUBACK, V5, Connection, Packet, Packets, user
from support.tus import BYTES

sys.path.append(str(ROOT / "api"))
messages, services = grpc.protos_and_services("ingest.proto")

HOST = "127.0.0.1"
MQTT = f"--mqtt-listen={HOST}:0"
# Each way, and the protocol that it counts as.
WAYS = {"http": "http", "tus": "http", "grpc": "grpc", "mqtt": "mqtt"}


@dataclass(frozen=True)
class Sender:
    """With an `authority` to trust, it speaks TLS. Its MQTT client id is the vehicle."""

    gateway: Gateway
    vehicle: str = "car"
    stream: str = "telemetry"
    token: str = ""
    authority: Identity | None = None
    identity: Identity | None = None

    def send(self, way: str, blob: bytes = b"blob", key: str = "") -> bool:
        """Whether the blob is acknowledged."""
        ways = {"http": self._post, "tus": self._upload, "grpc": self._call, "mqtt": self._publish}
        return ways[way](blob, {"idempotency-key": key} if key else {})

    def _tls(self) -> ssl.SSLContext:
        assert self.authority
        context = ssl.create_default_context(cafile=self.authority.certificate)
        # The tests' authority has no key usage, which Python asks for since 3.13.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.identity:
            context.load_cert_chain(self.identity.certificate, self.identity.key)
        return context

    def _bearer(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def _path(self) -> str:
        return f"{quote(self.vehicle, safe='')}/{quote(self.stream, safe='')}"

    def _ask(self, method: str, target: str, body: bytes, headers: dict[str, str]) -> HTTPResponse:
        address = self.gateway.address
        connection = (
            HTTPSConnection(address, timeout=TIMEOUT, context=self._tls())
            if self.authority
            else HTTPConnection(address, timeout=TIMEOUT)
        )
        with closing(connection):
            connection.request(method, target, body, headers | self._bearer())
            response = connection.getresponse()
            response.read()
            return response

    def _post(self, blob: bytes, headers: dict[str, str]) -> bool:
        return self._ask("POST", f"/v1/vehicles/{self._path()}", blob, headers).status == 202

    def _upload(self, blob: bytes, headers: dict[str, str]) -> bool:
        tus = {"Tus-Resumable": "1.0.0"}
        creation = tus | headers | {"Upload-Length": str(len(blob))}
        created = self._ask("POST", f"/v1/uploads/{self._path()}", b"", creation)
        if created.status != 201:
            return False
        half = len(blob) // 2
        for offset, piece in (0, blob[:half]), (half, blob[half:]):
            patch = tus | BYTES | {"Upload-Offset": str(offset)}
            if self._ask("PATCH", created.headers["location"], piece, patch).status != 204:
                return False
        return True

    def _channel(self) -> grpc.Channel:
        if not self.authority:
            return grpc.insecure_channel(self.gateway.address)
        own = [self.identity.key, self.identity.certificate] if self.identity else []
        files = [path.read_bytes() for path in [self.authority.certificate, *own]]
        return grpc.secure_channel(self.gateway.address, grpc.ssl_channel_credentials(*files))

    def _call(self, blob: bytes, headers: dict[str, str]) -> bool:
        key = headers.get("idempotency-key", "")
        request = messages.AppendRequest(
            vehicle=self.vehicle, stream=self.stream, payload=blob, idempotency_key=key
        )
        with self._channel() as channel:
            append = services.IngestStub(channel).Append
            try:
                append(request, timeout=TIMEOUT, metadata=list(self._bearer().items()))
            except grpc.RpcError:
                return False
        return True

    def _publish(self, blob: bytes, headers: dict[str, str]) -> bool:
        packets = Packets(V5, self.vehicle, f"v1/vehicles/{self.vehicle}/{self.stream}")
        with ExitStack() as cleanup:
            address = HOST, self.gateway.mqtt_port
            link = cleanup.enter_context(socket.create_connection(address, TIMEOUT))
            if self.authority:
                link = cleanup.enter_context(self._tls().wrap_socket(link, server_hostname=HOST))
            connection = Connection(link, V5)
            if connection.ask(packets.connect(password=self.token or None)).code:
                return False
            properties = b"".join(user(*header) for header in headers.items())
            connection.send(packets.publish(blob, more=properties))
            answers = connection.receive(1)
            connection.until_closed(packets.disconnect())
            return answers == [Packet(PUBACK, 1)]
