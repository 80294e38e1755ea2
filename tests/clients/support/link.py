"""A link between a client and a gateway, which counts what goes up, breaks, and loses answers."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Link(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, gateway: str, answers_to_lose: int, greets: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.gateway = gateway
        self.answers_to_lose = answers_to_lose
        self.greets = greets
        # Only an answer that has these bytes is lost.
        self.loses_only = b""
        self.bytes_up = 0
        # The connection that brings `bytes_up` to this calls `on_break`, and breaks.
        self.breaks_at: int | None = None
        self.on_break: Callable[[], object] = lambda: None


class _Connection(BaseRequestHandler):
    server: Link
    _broken = False

    def handle(self) -> None:
        host, port = self.server.gateway.split(":")
        with suppress(OSError), socket.create_connection((host, int(port))) as gateway:
            threading.Thread(target=self._carry_up, args=[gateway], daemon=True).start()
            if self.server.greets:
                self.request.sendall(gateway.recv(65536))
            while (piece := gateway.recv(65536)) and not self._broken:
                if self.server.answers_to_lose and self.server.loses_only in piece:
                    self.server.answers_to_lose -= 1
                    return
                self.request.sendall(piece)

    def _carry_up(self, gateway: socket.socket) -> None:
        with suppress(OSError):
            while not self._broken and (piece := self.request.recv(65536)):
                self.server.bytes_up += len(piece)
                gateway.sendall(piece)
                if self.server.breaks_at and self.server.bytes_up >= self.server.breaks_at:
                    self.server.breaks_at, self._broken = None, True
                    self.server.on_break()
            gateway.shutdown(socket.SHUT_WR)


@contextmanager
def link_to(gateway: str, answers_to_lose: int = 0, greets: bool = False) -> Iterator[Link]:
    """With `greets`, a connection's first answer is never lost. In MQTT that is the CONNACK."""
    with Link(gateway, answers_to_lose, greets) as link:
        threading.Thread(target=link.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield link
        finally:
            link.shutdown()
