"""Accepting, against a sink that reads each body and drops it.

Each turn is the first lap of a new log with Kafka away, so the whole turn ends as backlog.
"""

from collections.abc import Callable
from dataclasses import replace

from ..bench import Bench
from ..load import BLOB, Load, Turn, log_size, size_name
from ..process import Command, CpuClock, output_of, say
from ..results import Findings, Match, plan_rate

Side = Callable[[], Turn]


def gateway(bench: Bench, load: Load, flags: Command = (), media: str | None = None) -> Side:
    def turn() -> Turn:
        with bench.gateway(log_size(load), flags, media) as server:
            return bench.measure(server, load)

    return turn


def sink(bench: Bench, load: Load, flags: Command = ()) -> Side:
    def turn() -> Turn:
        with bench.baseline(["sink", *flags]) as server:
            return bench.measure(server, load)

    return turn


def large(bench: Bench) -> Findings:
    """240 KiB over HTTP against the sink, and with idempotency keys"""
    load = Load(bench.count(6000))
    keyed = replace(load, flags=("--idempotency-keys",))
    sides = {
        "sink": sink(bench, load),
        "plain": gateway(bench, load),
        "keys": gateway(bench, keyed),
    }
    turns = bench.take_turns(7, sides)
    plain = Match("accept 240 KiB", bench.media, turns["plain"], "sink", turns["sink"])
    keys = Match("accept with keys", bench.media, turns["keys"], "without", turns["plain"])
    rows = [plain.rate(0.9), plain.cpu(1.35), plain.p99(1.5), keys.rate(0.9)]
    return Findings(rows, rates={"accept-rate": plan_rate(rows[0], BLOB)})


def small(bench: Bench) -> Findings:
    """440 B and 8 KiB over HTTP against the sink"""
    rows = []
    for size in (440, 8192):
        load = Load(bench.count(40_000), size)
        turns = bench.take_turns(5, {"sink": sink(bench, load), "ours": gateway(bench, load)})
        work = f"accept {size_name(size)}"
        rows.append(Match(work, bench.media, turns["ours"], "sink", turns["sink"]).rate(0.8))
    return Findings(rows, rates={"request-rate": plan_rate(rows[0])})


def tls(bench: Bench) -> Findings:
    """240 KiB over TLS against a sink with TLS"""
    ca, ca_key, cert, key = (bench.disk / f"{it}.pem" for it in ("ca", "ca-key", "cert", "key"))
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    new = ["openssl", "req", "-x509", "-nodes", "-days", "1", *curve]
    output_of([*new, "-subj", "/CN=bench CA", "-keyout", ca_key, "-out", ca])
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", ca, "-CAkey", ca_key]
    output_of([*new, "-subj", "/CN=bench", *leaf, *signed, "-keyout", key, "-out", cert])

    load = Load(bench.count(4000), flags=(f"--tls-ca={ca}",))
    flags = [f"--tls-cert={cert}", f"--tls-key={key}"]
    sides = {"sink": sink(bench, load, flags), "ours": gateway(bench, load, flags)}
    turns = bench.take_turns(5, sides)
    match = Match("accept over TLS", bench.media, turns["ours"], "TLS sink", turns["sink"])
    return Findings([match.rate(0.85)])


def grpc(bench: Bench) -> Findings:
    """240 KiB over gRPC against a sink with gRPC, and against HTTP/1.1"""
    http = Load(bench.count(4000))
    load = replace(http, flags=("--grpc",))
    sides = {
        "sink": sink(bench, load, ["--grpc"]),
        "grpc": gateway(bench, load),
        "http": gateway(bench, http),
    }
    turns = bench.take_turns(5, sides)
    of_sink = Match("accept over gRPC", bench.media, turns["grpc"], "gRPC sink", turns["sink"])
    of_http = replace(of_sink, against="HTTP/1.1", theirs=turns["http"])
    return Findings([of_sink.rate(0.85), of_http.rate(0.7)])


def other(bench: Bench) -> Findings:
    """240 KiB over HTTP against the gateway at --url"""
    load, url, pid = Load(bench.count(4000), seconds=5), str(bench.options.url), bench.options.pid

    def theirs() -> Turn:
        load.warm_up().post(bench.pmgate, url, strict=False)
        clock = CpuClock(pid) if pid else None
        result = load.post(bench.pmgate, url, strict=False)
        if result["last_error"]:
            say(f"Only what it accepted counts. Its last error: {result['last_error']!r}")
        return Turn.of(result, clock)

    turns = bench.take_turns(5, {"theirs": theirs, "ours": gateway(bench, load)})
    match = Match("accept 240 KiB", bench.media, turns["ours"], url, turns["theirs"])
    return Findings([match.rate(), match.p99(), *([match.cpu()] if pid else [])])
