"""Small blobs with idempotency keys on a disk, where each key changes a random block."""

import time
from dataclasses import dataclass
from pathlib import Path

from ..bench import Bench, scratch
from ..load import Load
from ..process import require
from ..results import Findings, Goal, Row
from ..servers import Gateway

LOG_SIZE = 8 << 30
BLOB = 200


@dataclass(frozen=True)
class Side:
    blobs_per_second: float
    restart_ms: float


def keyed(bench: Bench) -> Findings:
    """200-byte blobs with keys for a minute on `file`, 8 GiB, against the same without"""
    seconds, log_size = (3, LOG_SIZE // 20) if bench.options.quick else (60, LOG_SIZE)

    def side(*flags: str) -> Side:
        load = Load(10**9, size=BLOB, seconds=seconds, flags=flags)
        with scratch(bench.disk) as folder:
            with bench.serve(folder, "file", log_size) as gateway:
                rate = _rate_while_ready(bench, gateway, load)
            return Side(rate, _restart_ms(bench, folder, log_size))

    turns = bench.take_turns(3, {"without": side, "with": lambda: side("--idempotency-keys")})
    rates, restarts = (
        {name: [getattr(turn, figure) for turn in turns[name]] for name in turns}
        for figure in ("blobs_per_second", "restart_ms")
    )
    accept, restart = f"accept {BLOB} B with idempotency keys", "restart after that load and a kill"
    return Findings(
        [
            Row(accept, "file", "blobs/s", rates["with"], Goal(0.8), "without", rates["without"]),
            Row(restart, "file", "ms", restarts["with"], None, "without", restarts["without"]),
        ]
    )


def _rate_while_ready(bench: Bench, gateway: Gateway, load: Load) -> float:
    with load.start(bench.pmgate, gateway.url) as child:
        while child.process.poll() is None:
            not_ready = gateway.status()["not_ready"]
            require(not_ready is None, f"the gateway was not ready: {not_ready}")
            time.sleep(0.25)
        result = load.result(child, strict=False)
    require(result["last_error"] is None, f"a blob was not accepted: {result['last_error']}")
    return float(result["blobs_per_second"])


def _restart_ms(bench: Bench, folder: Path, log_size: int) -> float:
    with bench.serve(folder, "file", log_size) as gateway:
        gateway.status()
        return (time.monotonic() - gateway.started) * 1000
