"""HTTP/1.1 in clear text, by the standard library's client."""

import json
import socket
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from support import TIMEOUT


@dataclass(frozen=True)
class Answer:
    method: str
    target: str
    status: int
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Request:
    """A request whose body may come in pieces."""

    def __init__(
        self, address: str, method: str, target: str, length: int, headers: Mapping[str, str]
    ) -> None:
        declared = {} if "Transfer-Encoding" in headers else {"Content-Length": str(length)}
        self._method, self._target = method, target
        self._connection = HTTPConnection(address, timeout=TIMEOUT)
        self._connection.putrequest(method, target, skip_host="Host" in headers)
        for name, value in {**declared, **headers}.items():
            self._connection.putheader(name, value)
        self._connection.endheaders()

    def send(self, piece: bytes) -> None:
        self._connection.send(piece)

    def wait_for_continue(self) -> None:
        """After `Expect: 100-continue`, returns once the gateway reads the body."""
        expected = b"HTTP/1.1 100 Continue\r\n\r\n"
        assert self._connection.sock.recv(len(expected)) == expected

    def cut(self) -> None:
        """Breaks the link, and returns once the gateway has read all that was sent."""
        with closing(self._connection), suppress(ConnectionError):
            self._connection.sock.shutdown(socket.SHUT_WR)
            self._connection.sock.recv(1)

    def answer(self) -> Answer:
        with closing(self._connection):
            response = self._connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Answer(self._method, self._target, response.status, headers, response.read())


def ask(
    address: str,
    method: str,
    target: str,
    body: bytes = b"",
    headers: Mapping[str, str] | None = None,
) -> Answer:
    request = Request(address, method, target, len(body), headers or {})
    if body:
        request.send(body)
    return request.answer()
