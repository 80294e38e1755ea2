"""What a test asks of a client."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from support.credentials import Identity

VERSIONS = ["3.1.1", "5"]

# Takes a message's number, counted from 0, and its payload.
Publish = Callable[[int, bytes], None]


@dataclass(frozen=True)
class Options:
    port: int
    version: str
    qos: int
    client_id: str
    topic: str
    keep_session: bool = False
    # With an authority, the client speaks TLS.
    authority: Path | None = None
    identity: Identity | None = None
    password: str | None = None


class Listener(Protocol):
    """Hears from a client, on one thread at a time."""

    def connected(self, publish: Publish) -> None:
        """The gateway has accepted a CONNECT, the first or a later one."""

    def reported(self, number: int, failure: str | None) -> None:
        """The client is done with a message, which it calls published if there is no failure."""


class Client(Protocol):
    def publish_once(self, options: Options, blob: bytes) -> str | None:
        """Uses one connection. Returns the failure, or None if the client calls it published."""

    def stay_connected(self, options: Options, listener: Listener) -> AbstractContextManager[None]:
        """The client reconnects and resends by itself. Payloads must be lines of text."""
