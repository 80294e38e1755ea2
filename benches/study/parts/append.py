"""The log alone, by benches/append.rs."""

import json

from ..bench import Bench, scratch
from ..load import BLOB, size_name
from ..process import ROOT, Command, output_of, require, run_aloud
from ..results import Findings, Goal, Row


def append(bench: Bench) -> Findings:
    """One thread's appends, alone and in batches, against pmem2_memcpy and libpmemlog"""
    command: Command = [bench.options.append_bench]
    if not bench.options.append_bench:
        cargo = [
            "cargo",
            "bench",
            "--locked",
            f"--manifest-path={ROOT}/Cargo.toml",
            "--bench=append",
        ]
        run_aloud([*cargo, "--no-run"])
        command = [*cargo, "--"]
    with scratch(bench.memory) as folder:
        place = {"PMGATE_BENCH_DIR": str(folder), "PMGATE_BENCH_MEDIA": bench.media}
        output = output_of([*command, "--ratios"], 600, place)
    lines = [line for line in output.splitlines() if line.startswith("{")]
    require(lines, f"the benchmark printed no ratios: {output}")

    rows = []
    for row in json.loads(lines[-1])["rows"]:
        size, batch, against = row["size"], row["batch"], row["against"]
        goal = None
        if against == "pmem2_memcpy" and size == BLOB:
            goal = Goal(least=0.85)
        elif against == "libpmemlog" and batch > 1:
            goal = Goal(least=2)
        ours, theirs = ([1e9 / ns for ns in row[side]] for side in ("append_ns", "against_ns"))
        manner = f" in batches of {batch}" if batch > 1 else ""
        work = f"append {size_name(size)}{manner}, checksum included"
        rows.append(Row(work, bench.media, "appends/s", ours, goal, against, theirs))
    return Findings(rows)
