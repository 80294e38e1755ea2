"""Searching a ring that has come round and is all delivered, alone and while blobs arrive."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

from ..bench import Bench, scratch
from ..load import Load, Turn, size_name
from ..process import Child, require, wait_for
from ..results import Goal, Match, Row
from ..servers import Gateway
from .forward import BRIEF
from .mqtt import LISTEN

LARGE_RING = 4 << 30
SMALL_RING = 1 << 30
SEARCHES = 5
TURNS = 7
# No record's header can be read from a disk with less.
SECTOR = 512


@dataclass(frozen=True)
class Ring:
    folder: Path
    topic: str
    # Starts a gateway on it.
    serve: Callable[[], Gateway]
    blobs: int
    vehicle: str
    name: str


def rows(bench: Bench) -> list[Row]:
    found = []
    for media, blobs_a_turn in (bench.media, 3000), ("file", 1500):
        with _lapped(bench, media, LARGE_RING, Load(0)) as ring:
            found.append(_alone(bench, media, ring, Goal(most=1000)))
            found += _while_accepting(bench, media, ring, Load(bench.count(blobs_a_turn)))
    small = Load(0, size=440, flags=("--mqtt", "--in-flight=32"))
    with _lapped(bench, bench.media, SMALL_RING, small) as ring:
        return [*found, _alone(bench, bench.media, ring, None)]


@contextmanager
def _lapped(bench: Bench, media: str, ring_bytes: int, kind: Load) -> Iterator[Ring]:
    """A stopped log whose ring has that size, and has been filled with blobs of that kind."""
    ring_bytes = bench.count(ring_bytes)
    # The index of keys takes 1/32 of a log, and the checkpoints under 1 MiB.
    size = (ring_bytes * 32 // 31 // 2**20 + 2) * 2**20
    # With its header and envelope a record takes more, but a quarter's load still fits.
    quarter = replace(kind, count=ring_bytes // 4 // (kind.size + 128))

    with scratch(bench.folder_for(media)) as folder, bench.broker.topic(BRIEF) as topic:
        flags = [f"--topic={topic}", *LISTEN]
        serve = partial(bench.serve, folder, media, size, flags, bench.broker.address)
        with _running(serve) as gateway:
            status = gateway.status()
            require(status["ring_bytes"] >= ring_bytes, f"the ring has {status['ring_bytes']} B")
            url = gateway.mqtt_url() if "--mqtt" in kind.flags else gateway.url
            for _ in range(5):
                quarter.post(bench.pmgate, url)
                _wait_for_room(gateway)
            everything = gateway.find("limit=1")
        blobs = everything["matches"]
        require(blobs < 5 * quarter.count, "the ring has not come round")
        require(blobs * (kind.size + 512) > 0.98 * ring_bytes, f"a search saw only {blobs} blobs")
        name = f"{ring_bytes / 2**30:.2g} GiB with {blobs:,} blobs of {size_name(kind.size)}"
        yield Ring(folder, topic, serve, blobs, everything["blobs"][0]["vehicle"], name)


@contextmanager
def _running(serve: Callable[[], Gateway]) -> Iterator[Gateway]:
    """It stops cleanly, so that the next one has nothing to recover or to send again."""
    with serve() as gateway:
        gateway.settle()
        yield gateway
        gateway.process.terminate()
        gateway.finish(60)


def _wait_for_room(gateway: Gateway) -> None:
    def has_room() -> bool:
        status = gateway.status()
        return bool(status["ring_used_bytes"] < status["ring_bytes"] / 4)

    gateway.wait_until_drained()
    wait_for("the ring to be freed", has_room, 30)


def _alone(bench: Bench, media: str, ring: Ring, goal: Goal | None) -> Row:
    def cold() -> float:
        # Only with the gateway gone, since the kernel keeps the pages that are mapped.
        with (ring.folder / "log").open("rb") as log:
            os.fsync(log.fileno())
            os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with _running(ring.serve) as gateway:
            before = _bytes_from_disk(gateway)
            milliseconds = _command_ms(bench, gateway, ring)
            read = _bytes_from_disk(gateway) - before
        require(read >= ring.blobs * SECTOR / 2, f"the cache was warm: a search read only {read} B")
        return milliseconds

    with ExitStack() as stack:
        search: Callable[[], float] = cold
        if media != "file":
            search = partial(_command_ms, bench, stack.enter_context(_running(ring.serve)), ring)
        times = [search() for _ in range(bench.turns(SEARCHES))]
    work = f"find in {ring.name}" + (", cold" if media == "file" else "")
    return Row(work, media, "ms", times, goal)


def _bytes_from_disk(gateway: Gateway) -> int:
    counts = Path(f"/proc/{gateway.pid}/io").read_text().split()
    return int(counts[counts.index("read_bytes:") + 1])


def _command_ms(bench: Bench, gateway: Gateway, ring: Ring) -> float:
    flags = [f"--admin=http://{gateway.admin}", f"--vehicle={ring.vehicle}", "--json"]
    start = time.monotonic()
    with Child([bench.pmgate, "find", *flags]) as child:
        wait_for(child.name, lambda: child.process.poll() is not None, 120, step=0.001)
        milliseconds = (time.monotonic() - start) * 1000
        require(json.loads(child.finish(1))["blobs"], f"{child.name} found nothing")
    return milliseconds


def _while_accepting(bench: Bench, media: str, ring: Ring, load: Load) -> list[Row]:
    search_ms: list[float] = []

    def turn(gateway: Gateway, with_searches: bool) -> Turn:
        gateway.steer("pause", ring.topic)
        load.warm_up().post(bench.pmgate, gateway.url)
        before = gateway.status()["accepted_records"]
        with load.start(bench.pmgate, gateway.url) as sender:
            # A search before the first blob would have the machine to itself.
            wait_for("a blob", lambda: gateway.status()["accepted_records"] > before, 30, 0.002)
            if with_searches:
                search_ms.append(_mean_search_ms(gateway, ring, sender))
            result = load.result(sender)
        gateway.steer("resume", ring.topic)
        _wait_for_room(gateway)
        gateway.settle()
        return Turn.of(result, None)

    with _running(ring.serve) as gateway:
        turns = bench.take_turns(TURNS, {it: partial(turn, gateway, it) for it in (False, True)})
    work = f"accept {size_name(load.size)} while find runs"
    return [
        Match(work, media, turns[True], "alone", turns[False]).rate(0.9),
        Row("find meanwhile", media, "ms", search_ms, None),
    ]


def _mean_search_ms(gateway: Gateway, ring: Ring, sender: Child) -> float:
    """Searches without a pause until the sender ends. The command's start would take its CPU."""
    times: list[float] = []
    while not times or sender.process.poll() is None:
        start = time.monotonic()
        gateway.find(f"vehicle={ring.vehicle}")
        times.append((time.monotonic() - start) * 1000)
    return mean(times)
