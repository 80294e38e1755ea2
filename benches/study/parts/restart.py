"""The time from starting `serve` after `kill -9` to its first status, on logs of one size."""

import time
from pathlib import Path
from statistics import median

from ..bench import Bench, scratch
from ..load import BLOB, Load, log_size
from ..process import require
from ..results import Findings, Goal, Row

TURNS = 5
# Posted just before each kill, so that each recovery has records to scan.
FRESH = Load(100)


def restart(bench: Bench) -> Findings:
    """A restart after kill -9 with 4 GB of backlog, against one with none"""
    return Findings([row for media in (bench.media, "file") for row in _on(bench, media)])


def _on(bench: Bench, media: str) -> list[Row]:
    backlog = Load(bench.count(16_300))
    size = log_size(backlog, Load(FRESH.count * bench.turns(TURNS)))

    def run(folder: Path, holds: int, then: Load | None) -> tuple[float, float]:
        with bench.serve(folder, media, size) as gateway:
            found = gateway.status()["backlog_records"]
            figures = (time.monotonic() - gateway.started) * 1000, gateway.anonymous_mib()
            require(found >= holds, f"a restart found {found} of {holds} blobs")
            if then:
                then.post(bench.pmgate, gateway.url)
            return figures

    with scratch(bench.folder_for(media)) as empty, scratch(bench.folder_for(media)) as full:
        run(empty, 0, None)
        run(full, 0, backlog)
        sides = {
            "empty": lambda: run(empty, 0, None),
            "full": lambda: run(full, backlog.count, FRESH),
        }
        turns = bench.take_turns(TURNS, sides)

    work = f"restart with {backlog.count * BLOB / 1e9:.1f} GB of backlog"
    times, memory = (list(figures) for figures in zip(*turns["full"], strict=True))
    empty_times = [milliseconds for milliseconds, _ in turns["empty"]]
    goal = Goal(most=1.5 + 100 / median(empty_times))
    return [
        Row(work, media, "ms", times, goal, "empty", empty_times),
        Row(work, media, "anonymous MiB", memory, None, "empty", [it for _, it in turns["empty"]]),
    ]
