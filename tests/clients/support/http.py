"""HTTP/1.1 in clear text, by the standard library's client."""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from support import PATIENCE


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
        self._method, self._target = method, target
        self._connection = HTTPConnection(address, timeout=PATIENCE)
        self._connection.request(method, target, None, {"Content-Length": str(length), **headers})

    def send(self, piece: bytes) -> None:
        self._connection.send(piece)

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
