"""The drain alone: a waiting backlog goes to a near, a far or a throttling broker.

A baseline takes its keys in rotation. `pmgate load` does the same when the number of vehicles
divides its 32 connections or is a multiple of them, so every fleet here is one or the other.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median

from ..bench import Bench, scratch
from ..load import BLOB, LONGEST_DRAIN, Load, Turn, log_size
from ..process import Command, CpuClock, require, wait_for
from ..producers import Producer, Work
from ..results import Findings, Goal, Match, Row, plan_figure
from ..servers import Gateway

# Delivers that many blobs.
Side = Callable[[int], Turn]

FAR_MS = 100
EXACTLY_ONCE = ["--delivery=exactly-once"]


class Drain:
    """A gateway's turns: its lane is paused while the blobs are posted, and timed once resumed."""

    def __init__(self, work: Work, gateway: Gateway, polls: int) -> None:
        self._work, self._gateway, self._polls = work, gateway, polls
        self._last_rate: float | None = None

    def __call__(self, blobs: int) -> Turn:
        work, gateway = self._work, self._gateway
        gateway.steer("pause", work.topic)
        _fill(work, gateway, blobs)
        gateway.settle()
        # Each poll costs the gateway CPU, so a drain gets about as many however long it is.
        step = max(0.002, blobs / self._last_rate / self._polls) if self._last_rate else 0.02
        clock = CpuClock(gateway.pid)
        start = time.monotonic()
        gateway.steer("resume", work.topic)
        self._last_rate = blobs / (_end_of_drain(gateway, step) - start)
        return Turn(self._last_rate, 0, clock.seconds() * 1e6 / blobs)


def _fill(work: Work, gateway: Gateway, blobs: int) -> None:
    replace(work.load, count=blobs).post(work.bench.pmgate, gateway.url)
    waiting = gateway.status()["backlog_records"]
    require(
        waiting == blobs, f"{waiting} of {blobs} blobs were waiting when the drain was to start"
    )


def _end_of_drain(gateway: Gateway, step: float) -> float:
    """Midway between the last poll that found a backlog and the first that found none, so that
    the length of a step adds no bias."""
    last_seen = time.monotonic()
    deadline = last_seen + LONGEST_DRAIN
    while True:
        time.sleep(step)
        left = gateway.status()["backlog_records"]
        now = time.monotonic()
        if not left:
            gateway.require_all_forwarded()
            return (last_seen + now) / 2
        require(now < deadline, f"{left:,} blobs were still waiting after {LONGEST_DRAIN} s")
        last_seen = now


@contextmanager
def _work(bench: Bench, load: Load, partitions: int, delay_ms: int = 0) -> Iterator[Work]:
    # Short segments that are soon deleted, so that the broker reuses its memory.
    segment = str(min(32, max(8, 128 // partitions)) << 20)
    config = {"segment.bytes": segment, "retention.bytes": segment}
    with bench.broker.topic(config, partitions) as topic, bench.link(delay_ms) as address:
        yield Work(bench, load, address, topic, partitions)


@contextmanager
def _draining(work: Work, flags: Command = (), polls: int = 40) -> Iterator[Drain]:
    flags = [f"--topic={work.topic}", *flags]
    with work.bench.gateway(log_size(work.load), flags, brokers=work.address) as gateway:
        yield Drain(work, gateway, polls)


def _take_turns(work: Work, usual: int, *sides: Side, warm: bool = True) -> list[list[Turn]]:
    """The turns of each side, each checked against the broker's offsets."""
    bench = work.bench

    def turn(side: Side, blobs: int) -> Turn:
        due = bench.broker.records(work.topic) + blobs
        figures = side(blobs)
        # A commit is answered before its markers are written.
        wait_for("Kafka to have every blob", lambda: bench.broker.records(work.topic) >= due, 10)
        return figures

    if warm and not bench.options.quick:
        for side in sides:
            turn(side, work.load.count // 2)
    turns = {side: partial(turn, side, work.load.count) for side in sides}
    return list(bench.take_turns(usual, turns).values())


def _match(
    work: Work,
    name: str,
    turns: int,
    against: str,
    producer: Callable[[], Producer],
    flags: Command = (),
) -> Match:
    with _draining(work, flags) as gateway, producer() as baseline:
        # The Java producer is still being compiled after the warm-up that both sides get.
        if not work.bench.options.quick:
            baseline.deliver(work.load.count)
        ours, theirs = _take_turns(work, turns, gateway, baseline.deliver)
    return Match(name, work.bench.media, ours, against, theirs)


def _against_bare(bench: Bench, vehicles: int, turns: int) -> Match:
    with _work(bench, Load(bench.count(3000), vehicles=vehicles), partitions=4) as work:
        name = f"drain from {_counted(vehicles, 'vehicle')}"
        return _match(work, name, turns, "bare", work.bare)


def _against_java(bench: Bench, vehicles: int, partitions: int, blobs: int) -> Match:
    with _work(bench, Load(bench.count(blobs), vehicles=vehicles), partitions, FAR_MS) as work:
        shape = f"{_counted(vehicles, 'vehicle')}, {_counted(partitions, 'partition')}"
        return _match(work, f"drain {FAR_MS} ms away, {shape}", 3, "Java", work.java)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def near(bench: Bench) -> Findings:
    """A drain into a near broker, against a bare producer"""
    matches = [_against_bare(bench, vehicles, turns=9) for vehicles in (256, 16)]
    rows = [row for match in matches for row in (match.rate(0.9), match.cpu(1.7))]
    of_a_core = BLOB * 1e6 / median(turn.cpu_us for turn in matches[0].ours)
    return Findings(rows, rates={"core-forward-rate": plan_figure(of_a_core, bench.media)})


def far(bench: Bench) -> Findings:
    """A drain into a broker 100 ms away, against Kafka's Java producer"""
    rows = []
    # Each is about three seconds of the Java producer's work.
    for partitions, blobs in [(1, 500), (4, 2000), (48, 3600)]:
        match = _against_java(bench, 256, partitions, blobs)
        cpu = replace(match.cpu(), goal=Goal(most=500), against=None, theirs=None)
        rows += [match.rate(1), cpu]
    return Findings(rows)


def one_vehicle(bench: Bench) -> Findings:
    """A drain whose blobs must all stay in one order, near and far"""
    matches = [_against_bare(bench, 1, turns=5), _against_java(bench, 1, 4, blobs=500)]
    return Findings([row for match in matches for row in (match.rate(), match.cpu())])


def far_exactly_once(bench: Bench) -> Findings:
    """A drain exactly once, 100 ms away, against a plain transactional client"""
    # Four whole transactions of 64 MiB, since a short last one would cost the baseline most.
    load = Load(bench.count(4 * ((64 << 20) // BLOB)), vehicles=256)
    with (
        _work(bench, load, 48, FAR_MS) as work,
        _draining(work, EXACTLY_ONCE) as gateway,
        work.transactional() as plain,
        work.transactional(commit_bytes=load.count * load.size) as single,
    ):
        ours, often, once = _take_turns(work, 3, gateway, plain.deliver, single.deliver)
    name = f"drain exactly once, {FAR_MS} ms away, 48 partitions"
    return Findings(
        [
            Match(name, bench.media, ours, "plain, 64 MiB a transaction", often).rate(1),
            Match(name, bench.media, ours, "plain, one transaction", once).rate(),
        ]
    )


def far_small(bench: Bench) -> Findings:
    """Small blobs to many far partitions, against plain librdkafka clients"""
    return Findings([_from_a_start(bench).rate(1), _small_exactly_once(bench).rate(0.5)])


def _from_a_start(bench: Bench) -> Match:
    def gateway(work: Work, blobs: int) -> Turn:
        log = bench.media, log_size(work.load), [f"--topic={work.topic}"]
        with scratch(bench.memory) as folder:
            with bench.serve(folder, *log) as without_kafka:
                _fill(work, without_kafka, blobs)
            with bench.serve(folder, *log, brokers=work.address) as restarted:
                return Turn(blobs / (_end_of_drain(restarted, 0.01) - restarted.started), 0, 0)

    def plain(work: Work, blobs: int) -> Turn:
        start = time.monotonic()
        with work.plain() as producer:
            producer.deliver(blobs)
            return Turn(blobs / (time.monotonic() - start), 0, 0)

    load, partitions = Load(bench.count(16_000), size=500, vehicles=8000), bench.count(1000)
    with _work(bench, load, partitions, delay_ms=20) as work:
        sides = partial(gateway, work), partial(plain, work)
        # The first write to a partition costs the broker more than later ones.
        plain(work, load.count)
        ours, theirs = _take_turns(work, 3, *sides, warm=False)
    name = f"drain of {load.size} B from a start, 20 ms away, {partitions:,} partitions"
    return Match(name, bench.media, ours, "plain", theirs)


def _small_exactly_once(bench: Bench) -> Match:
    # As many as the plain client's queue holds. Round trips set its time, so fewer would slow it.
    load, partitions = Load(bench.count(100_000), size=500, vehicles=1024), bench.count(100)
    with _work(bench, load, partitions, delay_ms=120) as work:
        name = f"drain of {load.size} B exactly once, 120 ms away, {partitions} partitions"
        return _match(work, name, 3, "plain", work.transactional, EXACTLY_ONCE)


def quota(bench: Bench) -> Findings:
    """CPU a blob of a drain under a broker's quota, against no quota"""
    rate, client = 20_000_000, "throttled"
    with (
        _work(bench, Load(bench.count(800), vehicles=256), partitions=4) as work,
        bench.broker.quota(rate, client),
        # Few polls, since here the CPU is the figure and the time only a check.
        _draining(work, ["-X", f"client.id={client}"], polls=10) as throttled,
        _draining(work, polls=10) as free,
    ):
        ours, theirs = _take_turns(work, 5, throttled, free)
    reached = [turn.blobs_per_second * BLOB / 1e6 for turn in ours]
    # A quick turn fits in the burst that the broker allows an idle client.
    held = bench.options.quick or median(reached) < 2 * rate / 1e6
    require(held, f"the quota did not hold: the drain reached {median(reached):.0f} MB/s")
    name = f"drain under a quota of {rate / 1e6:.0f} MB/s"
    cpu = Match(name, bench.media, ours, "no quota", theirs).cpu(2)
    return Findings([cpu, Row(name, bench.media, "MB/s", reached, None)])
