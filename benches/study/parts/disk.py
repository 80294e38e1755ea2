"""Accepting on a plain file, against what the disk takes."""

import json

from ..bench import Bench, scratch
from ..load import BLOB, Load, log_size
from ..process import output_of
from ..results import Findings, Goal, Row

# Sixteen blobs.
WRITE = 3840 * 1024


def synced(bench: Bench) -> Findings:
    """240 KiB on `file`, synced before each answer, against fio"""
    load = Load(bench.count(4000))

    def ours() -> float:
        with bench.gateway(log_size(load), media="file") as gateway:
            return bench.measure(gateway, load).blobs_per_second * BLOB / 1e6

    with scratch(bench.disk) as folder:

        def fio() -> float:
            how = "--name=ring --rw=write --ioengine=psync --direct=1 --sync=dsync --overwrite=1"
            size = [f"--bs={WRITE}", f"--size={load.count * BLOB // WRITE * WRITE}"]
            command = ["fio", *how.split(), *size, f"--directory={folder}", "--output-format=json"]
            return float(json.loads(output_of(command))["jobs"][0]["write"]["bw_bytes"]) / 1e6

        # Like a ring, the file is written whole before it is measured.
        fio()
        turns = bench.take_turns(5, {"fio": fio, "ours": ours})
    against, goal = "fio, direct and synchronous, 3.75 MiB", Goal(least=0.6)
    return Findings(
        [Row("accept, synced", "file", "MB/s", turns["ours"], goal, against, turns["fio"])]
    )
