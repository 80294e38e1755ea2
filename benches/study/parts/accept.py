"""Accepting, against a sink that reads each body and drops it.

Kafka is away, so all turns end as backlog, on the first lap of one log. Both servers run
throughout, since making and deleting gigabytes of log between turns would disturb them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..bench import Bench
from ..certificates import Authority
from ..load import BLOB, Load, Turn, log_size, size_name
from ..process import Command, CpuClock, require, say
from ..results import Findings, Match, plan_rate
from ..servers import Gateway

TURNS = 9

Environment = Mapping[str, str] | None


@contextmanager
def _gateway(
    bench: Bench,
    loads: list[Load],
    flags: Command = (),
    env: Environment = None,
) -> Iterator[Gateway]:
    """With room for every turn of those loads."""
    with bench.gateway(log_size(*loads * bench.turns(TURNS)), flags, env=env) as server:
        yield server


def against_sink(
    bench: Bench,
    work: str,
    load: Load,
    flags: Command = (),
    sink_flags: Command = (),
    threads: int = 0,
) -> Match:
    env = {"TOKIO_WORKER_THREADS": str(threads)} if threads else None
    with (
        _gateway(bench, [load], flags, env) as ours,
        bench.baseline(["sink", *flags, *sink_flags], env) as sink,
    ):
        require(min(ours.threads(), sink.threads()) > threads, "TOKIO_WORKER_THREADS was ignored")
        turns = bench.take_turns(
            TURNS, {it: partial(bench.measure, it, load) for it in (sink, ours)}
        )
    return Match(work, bench.media, turns[ours], "sink", turns[sink])


def against_plain_http(bench: Bench, work: str, against: str, **changes: Any) -> Match:
    plain = Load(bench.count(1900))
    loads = [plain, replace(plain, **changes)]
    with _gateway(bench, loads) as server:
        turns = bench.take_turns(TURNS, {it: partial(bench.measure, server, it) for it in loads})
    return Match(work, bench.media, turns[loads[1]], against, turns[plain])


def large(bench: Bench) -> Findings:
    """240 KiB over HTTP against the sink, and with idempotency keys"""
    plain = against_sink(bench, "accept 240 KiB", Load(bench.count(4000)))
    keys = against_plain_http(
        bench, "accept with idempotency keys", "without", flags=("--idempotency-keys",)
    )
    rows = [plain.rate(0.92), plain.cpu(1.25), plain.p99(1.5), keys.rate(0.9)]
    return Findings(rows, rates={"accept-rate": plan_rate(rows[0], BLOB)})


def small(bench: Bench) -> Findings:
    """440 B and 8 KiB over HTTP against the sink"""
    rows = []
    for size in (440, 8192):
        match = against_sink(bench, f"accept {size_name(size)}", Load(bench.count(20_000), size))
        rows += [match.rate(0.8), match.cpu()]
    return Findings(rows, rates={"request-rate": plan_rate(rows[0])})


def tls(bench: Bench) -> Findings:
    """240 KiB over TLS against a sink with TLS"""
    authority = Authority(bench.disk)
    cert, key = authority.issue("bench")
    load = Load(bench.count(2000), flags=(f"--tls-ca={authority.cert}",))
    flags = [f"--tls-cert={cert}", f"--tls-key={key}"]
    match = against_sink(bench, "accept over TLS", load, flags)
    return Findings([match.rate(0.85), match.cpu()])


def grpc(bench: Bench) -> Findings:
    """240 KiB over gRPC against a sink with gRPC, and against HTTP/1.1"""
    work, load = "accept over gRPC", Load(bench.count(3000), flags=("--grpc",))
    of_sink = against_sink(bench, work, load, sink_flags=["--grpc"])
    of_http = against_plain_http(bench, work, "HTTP/1.1", flags=load.flags)
    of_sink = replace(of_sink, against="sink on tonic")
    return Findings([of_sink.rate(0.85), of_sink.cpu(), of_http.rate(0.7)])


def other(bench: Bench) -> Findings:
    """240 KiB over HTTP against the gateway at --url"""
    load, url, pid = Load(bench.count(3000), seconds=5), str(bench.options.url), bench.options.pid

    def theirs() -> Turn:
        load.warm_up().post(bench.pmgate, url, strict=False)
        clock = CpuClock(pid) if pid else None
        result = load.post(bench.pmgate, url, strict=False)
        if result["last_error"]:
            say(f"Only what it accepted counts. Its last error: {result['last_error']!r}")
        return Turn.of(result, clock)

    with _gateway(bench, [load]) as server:
        turns = bench.take_turns(
            TURNS, {"theirs": theirs, "ours": lambda: bench.measure(server, load)}
        )
    match = Match("accept 240 KiB", bench.media, turns["ours"], url, turns["theirs"])
    return Findings([match.rate(), match.p99(), *([match.cpu()] if pid else [])])
