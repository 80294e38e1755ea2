"""What a revocation list costs: the CPU of a vehicle's connection, and the gateway's memory.

Each connection makes a full handshake with a client certificate that is not on the list, and posts
once. OpenSSL writes the lists, with random serials of 20 bytes and a reason for each.
"""

import random
import signal
import ssl
from contextlib import ExitStack
from functools import partial
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from ..bench import Bench, scratch
from ..certificates import Authority, Pair
from ..process import CpuClock, Failure, output_of, require, status_of, wait_for
from ..results import Findings, Goal, Row
from ..servers import Gateway

TURNS = 9
RELOADS = 3
LOG_SIZE = 16 << 20


def revocation(bench: Bench) -> Findings:
    """A connection with a revocation list of a million entries, against an empty list"""
    entries, connections = bench.count(1_000_000), bench.count(400)
    with scratch(bench.disk) as folder, ExitStack() as running:
        authority = Authority(folder)
        server = authority.issue("gateway")
        valid, revoked = (_client(authority, authority.issue("car", it)) for it in (1, 2))
        lists = _write_lists(authority, entries, revoked_serial=2)
        flags = [
            f"--tls-cert={server.cert}",
            f"--tls-key={server.key}",
            f"--tls-client-ca={authority.cert}",
            "--tls-crl-required",
        ]
        gateways = {
            name: running.enter_context(bench.gateway(LOG_SIZE, [*flags, f"--tls-crl={path}"]))
            for name, path in lists.items()
        }
        for name, gateway in gateways.items():
            _post(gateway, revoked, expected=202 if name == "empty" else 401)
        sides = {name: partial(_cpu_us, it, valid, connections) for name, it in gateways.items()}
        turns = bench.take_turns(TURNS, sides)

        rows = []
        for name in ("PEM", "DER"):
            work = f"{entries:,} revocations in {name}"
            cpu = "µs of CPU a connection"
            peak = _peak_mib_after_reloads(gateways[name])
            rows += [
                Row(work, bench.media, cpu, turns[name], Goal(most=1.1), "none", turns["empty"]),
                Row(work, bench.media, "MiB at the peak, with reloads", [peak], Goal(most=100)),
            ]
    return Findings(rows)


def _write_lists(authority: Authority, entries: int, revoked_serial: int) -> dict[str, Path]:
    numbers = random.Random(1)
    serials = [revoked_serial, *(numbers.getrandbits(159) for _ in range(entries - 1))]
    pem = authority.revoke("full", serials)
    der = pem.with_suffix(".der")
    output_of(["openssl", "crl", "-in", pem, "-outform", "DER", "-out", der])
    return {"empty": authority.revoke("empty", []), "PEM": pem, "DER": der}


def _client(authority: Authority, own: Pair) -> ssl.SSLContext:
    """It resumes no session unless it is handed one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.cert)
    context.load_cert_chain(own.cert, own.key)
    return context


def _post(gateway: Gateway, client: ssl.SSLContext, expected: int = 202) -> None:
    connection = HTTPSConnection(urlsplit(gateway.url).netloc, timeout=30, context=client)
    try:
        connection.request("POST", "/v1/vehicles/car", bytes(200))
        answer = connection.getresponse()
        body = answer.read()
    except (OSError, HTTPException) as error:
        raise Failure(f"a connection failed: {error!r}") from error
    finally:
        connection.close()
    require(answer.status == expected, f"a post got {answer.status}, not {expected}: {body!r}")


def _cpu_us(gateway: Gateway, client: ssl.SSLContext, connections: int) -> float:
    clock = CpuClock(gateway.pid)
    for _ in range(connections):
        _post(gateway, client)
    return clock.seconds() * 1e6 / connections


def _peak_mib_after_reloads(gateway: Gateway) -> float:
    """All resident memory since the start, the binary and the log's pages included."""

    def reloads() -> int:
        return gateway.log().count("reloaded")

    def reload() -> None:
        before = reloads()
        gateway.process.send_signal(signal.SIGHUP)
        wait_for("a reload", lambda: reloads() > before, 120)

    for _ in range(RELOADS):
        reload()
    return status_of(gateway.pid, "VmHWM") / 1024
