"""Vehicles whose blobs come packet by packet, as over a cellular link."""

import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from .certificates import Authority, Pair
from .load import BLOB, Turn
from .process import CpuClock, Failure, require, sleep_until
from .servers import Server

T = TypeVar("T")

PACKET = 1400
BITS_A_SECOND = 1e6


class _Vehicle:
    """Its TLS works on buffers, so that the records can be cut into packets."""

    def __init__(self, context: ssl.SSLContext, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received, self._unsent = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._received, self._unsent, server_hostname="127.0.0.1")
        self._exchange(self._tls.do_handshake)
        head = f"POST /v1/vehicles/car HTTP/1.1\r\nhost: gateway\r\ncontent-length: {BLOB}\r\n\r\n"
        self._tls.write(head.encode() + os.urandom(BLOB))

    def send_a_packet(self) -> bool:
        """Whether there are more."""
        self._socket.sendall(self._unsent.read(PACKET))
        return self._unsent.pending > 0

    def answer(self) -> bytes:
        return self._exchange(partial(self._tls.read, 4096))

    def _exchange(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                self._socket.sendall(self._unsent.read())
                received = self._socket.recv(65536)
                require(received, "the server closed a connection")
                self._received.write(received)


def slow_visits(server: Server, authority: Authority, own: Pair, count: int) -> Turn:
    """That many full handshakes, and then all their blobs at once."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.cert)
    context.load_cert_chain(own.cert, own.key)
    context.set_ecdh_curve("prime256v1")
    address, clock = ("127.0.0.1", urlsplit(server.url).port), CpuClock(server.pid)
    try:
        with ExitStack() as connections:
            vehicles = [
                _Vehicle(context, connections.enter_context(socket.create_connection(address, 30)))
                for _ in range(count)
            ]
            sending, due = vehicles, time.monotonic()
            while sending := [it for it in sending if it.send_a_packet()]:
                due += PACKET * 8 / BITS_A_SECOND
                sleep_until(due)
            for answer in (it.answer() for it in vehicles):
                require(answer.startswith(b"HTTP/1.1 202"), f"a slow visit got {answer!r}")
    except OSError as error:
        raise Failure(f"a slow visit failed: {error!r}") from error
    server.settle()
    return Turn(0, 0, clock.seconds() * 1e6 / count)
