"""One connection over HTTP, on which a credential is tried for one vehicle after another."""

import socket
import ssl
from collections.abc import Iterable
from http.client import HTTPConnection
from typing import Self
from urllib.parse import quote

from support import TIMEOUT, wait_for
from support.credentials import Identity
from support.gateway import Gateway
from support.http import Answer, ask


class Client:
    """With an `authority` to trust, it speaks TLS. It never opens a second connection."""

    def __init__(
        self,
        gateway: Gateway,
        token: str = "",
        authority: Identity | None = None,
        identity: Identity | None = None,
    ) -> None:
        host, port = gateway.address.split(":")
        link = socket.create_connection((host, int(port)), TIMEOUT)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(authority.certificate)
            if identity:
                context.load_cert_chain(identity.certificate, identity.key)
            link = context.wrap_socket(link, server_hostname=host)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._connection = HTTPConnection(gateway.address)
        self._connection.sock, self._connection.auto_open = link, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def post(self, vehicle: str = "car") -> Answer:
        target = f"/v1/vehicles/{quote(vehicle, safe='')}"
        self._connection.request("POST", target, b"blob", self._headers)
        response = self._connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Answer("POST", target, response.status, headers, response.read())

    def statuses(self, vehicles: Iterable[str]) -> dict[str, int]:
        return {vehicle: self.post(vehicle).status for vehicle in vehicles}

    def expect(self, own: Iterable[str], foreign: Iterable[str]) -> None:
        expected = dict.fromkeys(own, 202) | dict.fromkeys(foreign, 403)
        assert self.statuses(expected) == expected

    def refusal(self, vehicle: str, status: int) -> str:
        answer = self.post(vehicle)
        assert answer.status == status, answer
        assert answer.headers["content-type"] == "application/problem+json"
        return str(answer.json()["detail"])


def status_with(gateway: Gateway, token: str) -> int:
    """That of a post for `car` on a new connection."""
    with Client(gateway, token) as client:
        return client.post().status


def readiness(gateway: Gateway) -> int:
    return ask(gateway.admin, "GET", "/readyz").status


def ready(gateway: Gateway) -> Gateway:
    wait_for("the gateway to be ready", lambda: readiness(gateway) == 200)
    return gateway


def jwks_error(gateway: Gateway) -> str:
    return str(wait_for("a failed fetch", lambda: gateway.status()["jwks_error"]))
