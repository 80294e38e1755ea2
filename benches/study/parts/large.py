"""Blobs that go through staging: how fast they are accepted, and what they cost other vehicles."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..bench import Bench, scratch
from ..load import Load, Turn, log_size
from ..process import output_of, require, wait_for
from ..results import Findings, Goal, Match, Row, plan_rate
from ..servers import Gateway
from .forward import BRIEF

LARGE = 50_000_000
# It divides a large blob, so that fio's files have exactly that size.
WRITE = 1_000_000
LARGE_BLOBS_A_SECOND = 2
SMALL_BLOBS_A_SECOND = 500


def large(bench: Bench) -> Findings:
    """50 MB blobs against fio, and other vehicles' p99 while they arrive"""
    alone, together = (_against_fio(bench, streams) for streams in (1, 4))
    rows = [alone, together, *_beside_small_blobs(bench)]
    return Findings(rows, rates={"staging-rate": plan_rate(together, 1e6)})


@contextmanager
def _gateway(bench: Bench, media: str, size: int, forwards: bool = False) -> Iterator[Gateway]:
    """A new gateway whose state directory and store are on the disk, wherever its log is."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch(bench.disk))
        log = stack.enter_context(scratch(bench.folder_for(media))) / "log"
        topic = stack.enter_context(bench.broker.topic(BRIEF)) if forwards else "paused"
        flags = [f"--log={log}", f"--blob-store=file://{folder}/store", f"--topic={topic}"]
        brokers = bench.broker.address if forwards else None
        gateway = stack.enter_context(bench.serve(folder / "state", media, size, flags, brokers))
        if not forwards:
            gateway.steer("pause", topic)
        # Or the first sync of a turn would pay for deleting the files of the turn before.
        os.sync()
        gateway.settle()
        yield gateway


def _against_fio(bench: Bench, streams: int) -> Row:
    load = Load(streams if bench.options.quick else 20, LARGE, connections=streams)

    def ours() -> float:
        with _gateway(bench, "file", 16 << 20) as gateway:
            result = load.post(bench.pmgate, gateway.url)
            status = gateway.status()
        require(status["staged_bytes"] == load.count * LARGE, "the blobs are not all in staging")
        require(status["stored_records"] == 0, "uploads to the store shared the disk")
        return Turn.of(result, None).blobs_per_second * LARGE / 1e6

    def fio() -> float:
        with scratch(bench.disk) as folder:
            os.sync()
            return _fio(folder, streams, load.count // streams)

    turns = bench.take_turns(5, {"fio": fio, "ours": ours})
    work = f"accept 50 MB, {streams} at once"
    against = "fio, new files, each synced"
    return Row(work, "file", "MB/s", turns["ours"], Goal(least=0.7), against, turns["fio"])


def _fio(folder: Path, streams: int, files_each: int) -> float:
    """The MB/s of streams that each make, write and sync one file after another."""
    how = [
        "--name=staging --rw=write --ioengine=psync --group_reporting --output-format=json",
        "--create_on_open=1 --fallocate=none --fsync_on_close=1 --end_fsync=1",
        "--file_service_type=sequential --openfiles=1 --invalidate=0 --fadvise_hint=0",
        f"--bs={WRITE} --filesize={LARGE} --nrfiles={files_each} --numjobs={streams}",
    ]
    report = json.loads(output_of(["fio", *" ".join(how).split(), f"--directory={folder}"]))
    written = report["jobs"][0]["write"]
    require(written["io_bytes"] == streams * files_each * LARGE, "fio wrote other files than ours")
    return float(written["bw_bytes"]) / 1e6


def _beside_small_blobs(bench: Bench) -> list[Row]:
    small = Load(bench.count(2500), rate=SMALL_BLOBS_A_SECOND)
    # Two more, so that the large blobs outlast the small ones.
    count = math.ceil(small.count / SMALL_BLOBS_A_SECOND * LARGE_BLOBS_A_SECOND) + 2
    big = Load(count, LARGE, connections=2, rate=LARGE_BLOBS_A_SECOND)

    def turn(with_large: bool, forwards: bool) -> Turn:
        with _gateway(bench, bench.media, log_size(small), forwards) as gateway:
            small.warm_up().post(bench.pmgate, gateway.url)
            if forwards:
                gateway.wait_until_drained()
            if not with_large:
                return Turn.of(small.post(bench.pmgate, gateway.url), None)
            with big.start(bench.pmgate, f"{gateway.url}/v1/vehicles/log-{{vehicle}}") as sender:
                wait_for("a large blob", lambda: gateway.status()["staging_disk_bytes"], 30)
                result = small.post(bench.pmgate, gateway.url)
                meanwhile = gateway.status()["stored_records" if forwards else "staged_records"]
                big.result(sender)
            require(
                bench.options.quick or meanwhile >= count / 2,
                f"only {meanwhile} of {count} large blobs got through beside the small ones",
            )
            if forwards:
                gateway.wait_until_drained()
                require(gateway.status()["stored_records"] == count, "the store lacks large blobs")
            return Turn.of(result, None)

    def match(how: str, forwards: bool) -> Match:
        turns = bench.take_turns(7, {it: partial(turn, it, forwards) for it in (False, True)})
        work = f"{small.rate} blobs/s of 240 KiB while 50 MB blobs {how}"
        return Match(work, bench.media, turns[True], "usual", turns[False])

    # The second has no goal: the store's and the broker's work is on the gateway's cores and disk.
    return [match("arrive", False).p99(2), match("arrive and are stored", True).p99()]
