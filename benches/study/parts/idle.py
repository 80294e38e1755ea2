"""The memory of connections that have sent a blob and stay open, as parked cars do."""

import os
import resource
import select
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit

from ..bench import Bench
from ..load import BLOB, Load, log_size
from ..process import Failure, require
from ..results import Findings, Goal, Row
from ..servers import Gateway

# How many uploads overlap.
WAVE = 100
# What the gateway keeps for other things than vehicles.
RESERVED_DESCRIPTORS = 1024
# One source address has too few ports for all connections.
CONNECTIONS_PER_ADDRESS = 5000


@dataclass(frozen=True)
class Protocol:
    # All that a vehicle sends ahead of a blob of the usual size.
    head: Callable[[str], bytes]
    require_accepted: Callable[[socket.socket], None]


def idle(bench: Bench) -> Findings:
    """Memory for 10,000 idle connections that each posted 240 KiB"""
    count, http = bench.count(10_000), Protocol(_request_head, _require_202)
    require(count <= most_connections(), f"{count} connections need a higher `ulimit -Hn`")
    with bench.gateway(log_size(Load(count))) as gateway:
        memory = memory_with_idle(gateway, gateway.url, http, count)
    work = f"memory with {count:,} idle connections"
    return Findings([Row(work, bench.media, "anonymous MiB", [memory], Goal(most=300))])


def most_connections() -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return files - RESERVED_DESCRIPTORS


def memory_with_idle(gateway: Gateway, url: str, protocol: Protocol, count: int) -> float:
    """In anonymous MiB, while `count` connections that have each sent a blob are open."""
    address, blob, hung_up = ("127.0.0.1", urlsplit(url).port), os.urandom(BLOB), select.poll()
    with ExitStack() as connections:
        try:
            for first in range(0, count, WAVE):
                wave = []
                for number in range(first, min(first + WAVE, count)):
                    source = (f"127.0.0.{1 + number // CONNECTIONS_PER_ADDRESS}", 0)
                    connection = socket.create_connection(address, 30, source)
                    wave.append(connections.enter_context(connection))
                    connection.sendall(protocol.head(f"car-{number}") + blob[:-1])
                for connection in wave:
                    connection.sendall(blob[-1:])
                for connection in wave:
                    protocol.require_accepted(connection)
                    hung_up.register(connection, select.POLLIN)
        except (OSError, HTTPException) as error:
            raise Failure(f"a connection failed: {error!r}") from error
        gateway.settle()
        memory = gateway.anonymous_mib()
        require(not hung_up.poll(0), "the gateway closed connections, so fewer were measured")
    return memory


def _request_head(vehicle: str) -> bytes:
    head = f"POST /v1/vehicles/{vehicle} HTTP/1.1\r\nHost: gateway\r\n"
    return f"{head}Content-Length: {BLOB}\r\n\r\n".encode()


def _require_202(connection: socket.socket) -> None:
    with HTTPResponse(connection) as answer:
        answer.begin()
        body = answer.read()
        require(answer.status == 202, f"a post got {answer.status}: {body!r}")
