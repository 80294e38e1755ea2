"""The memory of connections that have posted and stay open, as parked cars do."""

import os
import resource
import select
import socket
from contextlib import ExitStack
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit

from ..bench import Bench
from ..load import BLOB, Load, log_size
from ..process import Failure, require
from ..results import Findings, Goal, Row

# How many uploads overlap.
WAVE = 100


def idle(bench: Bench) -> Findings:
    """Memory for 10,000 idle connections that each posted 240 KiB"""
    count, blob = bench.count(10_000), os.urandom(BLOB)
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(files > count + 1000, f"{count} connections need more descriptors than {files}")
    with bench.gateway(log_size(Load(count))) as gateway, ExitStack() as connections:
        address, hung_up = ("127.0.0.1", urlsplit(gateway.url).port), select.poll()
        try:
            for first in range(0, count, WAVE):
                wave = []
                for number in range(first, first + WAVE):
                    wave.append(connections.enter_context(socket.create_connection(address, 30)))
                    head = f"POST /v1/vehicles/car-{number} HTTP/1.1\r\nHost: gateway\r\n"
                    wave[-1].sendall(f"{head}Content-Length: {BLOB}\r\n\r\n".encode() + blob[:-1])
                for connection in wave:
                    connection.sendall(blob[-1:])
                for connection in wave:
                    with HTTPResponse(connection) as answer:
                        answer.begin()
                        body = answer.read()
                        require(answer.status == 202, f"a post got {answer.status}: {body!r}")
                    hung_up.register(connection, select.POLLIN)
        except (OSError, HTTPException) as error:
            raise Failure(f"a connection failed: {error!r}") from error
        gateway.settle()
        memory = gateway.anonymous_mib()
        require(not hung_up.poll(0), "the gateway closed connections, so fewer were measured")
    work = f"memory with {count:,} idle connections"
    return Findings([Row(work, bench.media, "anonymous MiB", [memory], Goal(most=300))])
