"""Accepting by size, connections, media and payload, with Kafka away."""

from functools import partial
from itertools import product
from statistics import median

from ..bench import Bench
from ..load import BLOB, Load, Turn, log_size
from ..results import Findings

CONNECTIONS = [1, 2, 4, 8, 16, 30]
# A cell ends at its count or after this time, whichever is first.
SECONDS = 0.35
COUNTS = {1024: 20_000, 8192: 12_000, BLOB: 1500}


def grid(bench: Bench) -> Findings:
    """Size by connections by media, with random and real payloads"""

    def sweep(media: str, loads: list[Load]) -> list[Turn]:
        with bench.gateway(log_size(*loads), media=media) as gateway:
            return [bench.measure(gateway, load) for load in loads]

    lines = []
    for size, count in COUNTS.items():
        sides = {}
        for media, (name, file) in product((bench.media, "file"), bench.payloads(size).items()):
            loads = [
                Load(bench.count(count), size, it, file, seconds=SECONDS) for it in CONNECTIONS
            ]
            sides[media, name] = partial(sweep, media, loads)
        for (media, name), sweeps in bench.take_turns(1, sides).items():
            cells = list(zip(*sweeps, strict=True))
            figures = {
                figure: [median(getattr(turn, figure) for turn in cell) for cell in cells]
                for figure in ("blobs_per_second", "p99_ms")
            }
            lines.append(
                {
                    "size": size,
                    "media": media,
                    "payload": name,
                    # The name that saved results have for them.
                    "producers": CONNECTIONS,
                    **figures,
                }
            )
    return Findings([], lines)
