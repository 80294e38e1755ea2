"""Accepting on a plain file, against what the disk takes.

A block's first write costs more than its later ones, since the file system, and under it perhaps a
virtual disk, must note that it is in use. So a ring's first lap is held against a new file, and
the laps after it against a file that is overwritten.
"""

import json
from functools import partial

from ..bench import Bench, scratch
from ..load import BLOB, Load, log_size
from ..process import output_of
from ..results import Findings, Goal, Row

# Sixteen blobs.
WRITE = 3840 * 1024


def synced(bench: Bench) -> Findings:
    """240 KiB on `file`, synced before each answer, against fio"""
    load = Load(bench.count(4000))
    rows = []
    for work, is_new, goal in [
        ("accept, synced", False, Goal(least=0.85)),
        ("the same on a new log's first lap", True, None),
    ]:
        sides = {side: partial(side, bench, load, is_new) for side in (_fio, _gateway)}
        turns = bench.take_turns(7, sides)
        against = "fio on a new file" if is_new else "fio, direct and synchronous, 3.75 MiB"
        rows.append(Row(work, "file", "MB/s", turns[_gateway], goal, against, turns[_fio]))
    return Findings(rows)


def _gateway(bench: Bench, load: Load, is_new: bool) -> float:
    size = log_size(load)
    with scratch(bench.disk) as folder:
        log = folder / "log"
        output_of([bench.pmgate, "log", "format", f"--log={log}", f"--log-size={size}"])
        if not is_new:
            in_place = ["bs=4M", "conv=notrunc,fsync", "iflag=direct", "oflag=direct"]
            output_of(["dd", f"if={log}", f"of={log}", *in_place])
        with bench.serve(folder, "file", size) as gateway:
            gateway.settle()
            return bench.measure(gateway, load).blobs_per_second * BLOB / 1e6


def _fio(bench: Bench, load: Load, is_new: bool) -> float:
    """With `overwrite`, it first writes the file whole, and does not time that."""
    how = "--name=ring --rw=write --ioengine=psync --direct=1 --sync=dsync"
    how += " --overwrite=0" if is_new else " --overwrite=1"
    size = [f"--bs={WRITE}", f"--size={load.count * BLOB // WRITE * WRITE}"]
    with scratch(bench.disk) as folder:
        command = ["fio", *how.split(), *size, f"--directory={folder}", "--output-format=json"]
        return float(json.loads(output_of(command))["jobs"][0]["write"]["bw_bytes"]) / 1e6
