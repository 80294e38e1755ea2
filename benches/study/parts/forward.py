"""Into one real broker, with `acks=all`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from ..bench import Bench, scratch
from ..flume import VERSION as FLUME_VERSION
from ..flume import flume
from ..kafka import Broker
from ..load import BLOB, LONGEST_DRAIN, Load, Turn, log_size
from ..process import Command, CpuClock, require, sleep_until, wait_for
from ..results import Findings, Goal, Match, Row, plan_rate
from ..servers import Gateway, Server

# The broker then reuses its memory. In a virtual machine, memory that has lain free is far slower.
BRIEF = {"segment.bytes": str(32 << 20), "retention.bytes": str(32 << 20)}


@contextmanager
def forwarding(
    bench: Bench,
    broker: Broker,
    topic: str,
    load: Load,
    flags: Command = (),
    media: str | None = None,
) -> Iterator[Gateway]:
    """A gateway with room for `load`, whose producer has started: that is no part of a rate."""
    flags = [f"--topic={topic}", *flags]
    with bench.gateway(log_size(load), flags, media, broker.address) as gateway:
        load.warm_up().post(bench.pmgate, gateway.url)
        gateway.wait_until_drained()
        yield gateway


@contextmanager
def direct(bench: Bench, topic: str, load: Load) -> Iterator[Server]:
    """The baseline that has no ring, and answers when the broker has the blob."""
    arguments = ["direct", f"--brokers={bench.broker.address}", f"--topic={topic}"]
    with bench.baseline(arguments) as server:
        load.warm_up().post(bench.pmgate, server.url)
        yield server


def against_flume(bench: Bench) -> Findings:
    """From the first post until Kafka has the last, against Apache Flume"""
    # So many, that the second for which Flume's sink sleeps at the start weighs little.
    load, broker = Load(bench.count(12_000), vehicles=16), bench.broker

    def turn(server: Server, topic: str) -> Turn:
        # Flume's sink sleeps for up to 5 s when it is idle, and for 1 s when it has just worked.
        deliver(server, topic, load.warm_up())
        return deliver(server, topic, load)

    def deliver(server: Server, topic: str, blobs: Load) -> Turn:
        wanted, clock = broker.records(topic) + blobs.count, CpuClock(server.pid)
        result, posted = blobs.post(bench.pmgate, server.url), time.monotonic()
        wait_for("Kafka to have all blobs", lambda: broker.records(topic) >= wanted, LONGEST_DRAIN)
        return Turn.of(result, clock, time.monotonic() - posted)

    rows = []
    for media in (bench.media, "file"):
        with (
            broker.topic(BRIEF, partitions=4) as topic,
            forwarding(bench, broker, topic, load, media=media) as ours,
            scratch(bench.folder_for(media)) as folder,
            flume(folder, broker.address, topic) as theirs,
        ):
            sides = {server: partial(turn, server, topic) for server in (theirs, ours)}
            # For Flume's compiler.
            bench.take_turns(2, sides)
            turns = bench.take_turns(5, sides)
        against = f"Flume {FLUME_VERSION}"
        match = Match("from request to broker", media, turns[ours], against, turns[theirs])
        rows += [match.rate(), match.cpu()] if media == "file" else [match.rate(3), match.cpu(0.15)]
    return Findings(rows)


def sustained(bench: Bench) -> Findings:
    """From the first post until Kafka has the last, against the direct baseline"""
    load, broker = Load(bench.count(3000), vehicles=16), bench.broker

    def turn(server: Server, topic: str) -> Turn:
        before, clock = broker.records(topic), CpuClock(server.pid)
        result, posted = load.post(bench.pmgate, server.url), time.monotonic()
        if isinstance(server, Gateway):
            server.wait_until_drained()
        figures = Turn.of(result, clock, time.monotonic() - posted)
        require(broker.records(topic) - before >= load.count, "Kafka lacks some of the blobs")
        return figures

    with (
        broker.topic(BRIEF, partitions=4) as topic,
        forwarding(bench, broker, topic, load) as ours,
        direct(bench, topic, load) as theirs,
    ):
        sides = {server: partial(turn, server, topic) for server in (theirs, ours)}
        bench.take_turns(2, sides)
        turns = bench.take_turns(11, sides)
    match = Match("sustained into Kafka", bench.media, turns[ours], "direct", turns[theirs])
    rows = [match.rate(1), match.cpu(0.8)]
    return Findings(rows, rates={"forward-rate": plan_rate(rows[0], BLOB)})


def _begin_a_drain(bench: Bench, gateway: Gateway, topic: str, load: Load) -> None:
    gateway.steer("pause", topic)
    load.post(bench.pmgate, gateway.url)
    gateway.steer("resume", topic)


def exactly_once(bench: Bench) -> Findings:
    """A drain exactly once, against one at least once"""

    load, broker = Load(bench.count(3000)), bench.broker

    def turn(gateway: Gateway, topic: str) -> float:
        _begin_a_drain(bench, gateway, topic, load)
        blobs, start = gateway.backlog_bytes() / BLOB, time.monotonic()
        require(blobs, "the backlog was gone before it could be timed")
        gateway.wait_until_drained()
        return blobs / (time.monotonic() - start)

    with (
        broker.topic(BRIEF) as topic,
        forwarding(bench, broker, topic, load) as plain,
        forwarding(bench, broker, topic, load, ["--delivery=exactly-once"]) as exact,
    ):
        sides = {gateway: partial(turn, gateway, topic) for gateway in (plain, exact)}
        # The shared warm-up has no transactions in it.
        bench.take_turns(1, sides)
        modes = bench.take_turns(7, sides)
    ours, theirs, goal = modes[exact], modes[plain], Goal(least=0.8)
    row = Row("drain exactly once", bench.media, "blobs/s", ours, goal, "at least once", theirs)
    return Findings([row])


def deep(bench: Bench) -> Findings:
    """CPU a blob, in and out, with ten times both the ring and the backlog"""
    broker, usual, tenfold = bench.broker, Load(bench.count(1500)), Load(bench.count(15_000))

    def turn(gateway: Gateway, topic: str, load: Load) -> Turn:
        clock = CpuClock(gateway.pid)
        _begin_a_drain(bench, gateway, topic, load)
        gateway.wait_until_drained()
        return Turn(0, 0, clock.seconds() * 1e6 / load.count)

    with (
        broker.topic(BRIEF) as topic,
        forwarding(bench, broker, topic, usual) as small,
        forwarding(bench, broker, topic, tenfold) as large,
    ):
        sides = {
            it: partial(turn, it, topic, load) for it, load in [(small, usual), (large, tenfold)]
        }
        turns = bench.take_turns(3, sides)
    work, against = "accept and drain, ten times the ring and backlog", f"{usual.count:,} blobs"
    return Findings([Match(work, bench.media, turns[large], against, turns[small]).cpu(1.2)])


def frozen(bench: Bench) -> Findings:
    """The acknowledgement at a fixed rate with the broker frozen, against a healthy one"""
    load, broker = Load(bench.count(2000), rate=1000), bench.broker

    def turn(freeze: bool) -> Turn:
        with broker.topic() as topic, forwarding(bench, broker, topic, load) as gateway:
            if not freeze:
                return Turn.of(load.post(bench.pmgate, gateway.url), None)
            with broker.frozen():
                result = load.post(bench.pmgate, gateway.url)
                require(gateway.backlog_bytes() >= load.count * BLOB, "the broker did not freeze")
            return Turn.of(result, None)

    turns = bench.take_turns(5, {freeze: partial(turn, freeze) for freeze in (False, True)})
    work = f"{load.rate:,} blobs/s, broker frozen"
    return Findings([Match(work, bench.media, turns[True], "healthy", turns[False]).p99(1.2)])


def paced(bench: Bench) -> Findings:
    """A drain under --forward-rate, second by second"""
    rate, seconds = 50_000_000, 2 if bench.options.quick else 10
    load, samples = Load(rate * (seconds + 2) // BLOB), []
    with (
        bench.broker.topic() as topic,
        forwarding(bench, bench.broker, topic, load, [f"--forward-rate={rate}"]) as gateway,
    ):
        _begin_a_drain(bench, gateway, topic, load)
        start = time.monotonic()
        for second in range(seconds + 1):
            sleep_until(start + second)
            samples.append((gateway.backlog_bytes(), time.monotonic()))
    rates = [(a - b) / (later - earlier) for (a, earlier), (b, later) in pairwise(samples)]
    worst = max(rates, key=lambda it: abs(it - rate))
    work, goal = f"paced drain, the worst second of {seconds}", Goal(0.9, 1.1)
    return Findings([Row(work, bench.media, "MB/s", [worst / 1e6], goal, "set", [rate / 1e6])])
