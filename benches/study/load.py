"""`pmgate load`, and what one turn of it costs a server."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .process import Child, CpuClock, require

BLOB = 240 * 1024
# A turn ends by its count long before this, unless something is wrong.
LONGEST_TURN = 60
LONGEST_DRAIN = 300
RESUME = "--resume-sessions"


@dataclass(frozen=True)
class Load:
    count: int
    size: int = BLOB
    connections: int = 32
    # Of `size` bytes. With none, the blobs are random.
    payload: Path | None = None
    rate: float | None = None
    seconds: float = LONGEST_TURN
    flags: tuple[str, ...] = ()
    vehicles: int = 1000

    def warm_up(self) -> "Load":
        """Enough for a server to have warmed its allocator."""
        return replace(self, count=4 * self.connections, rate=None)

    def start(self, pmgate: Path, url: str) -> Child:
        flags = [
            f"--count={self.count}",
            f"--connections={self.connections}",
            f"--vehicles={self.vehicles}",
            f"--duration={self.seconds * 1000:.0f}ms",
            f"--payload={self.payload}" if self.payload else f"--size={self.size}",
            *([f"--rate={self.rate}"] if self.rate else []),
        ]
        return Child([pmgate, "load", "--json", f"--url={url}", *flags, *self.flags])

    def result(self, child: Child, strict: bool = True) -> dict[str, Any]:
        """If `strict`, each blob must have been accepted at its first attempt."""
        result: dict[str, Any] = json.loads(child.finish(self.seconds + 60))
        whole = result["accepted"] == self.count or self.seconds < LONGEST_TURN
        require(
            not strict or (whole and result["last_error"] is None),
            f"{result['accepted']} of {self.count} blobs were accepted, and the last error was "
            f"{result['last_error']}: {child.name}",
        )
        if strict and "--visits" in self.flags:
            resumed = self.count - self.connections if RESUME in self.flags else 0
            made = (result["connections"], result["resumed_sessions"])
            require(made == (self.count, resumed), f"these were other visits than asked: {result}")
        return result

    def post(self, pmgate: Path, url: str, strict: bool = True) -> dict[str, Any]:
        with self.start(pmgate, url) as child:
            return self.result(child, strict)


@dataclass(frozen=True)
class Turn:
    blobs_per_second: float
    p99_ms: float
    # The server's microseconds a blob.
    cpu_us: float

    @staticmethod
    def of(result: dict[str, Any], clock: CpuClock | None, further_seconds: float = 0) -> "Turn":
        return Turn(
            blobs_per_second=result["accepted"] / (result["seconds"] + further_seconds),
            p99_ms=result["latency_ms"]["p99"],
            cpu_us=clock.seconds() * 1e6 / result["accepted"] if clock else 0,
        )


def log_size(*loads: Load) -> int:
    """A log that holds these loads and a warm-up for each, in whole MiB."""
    stored = sum((load.count + load.warm_up().count) * (load.size + 512) for load in loads)
    return (int(stored * 1.04) // 2**20 + 16) * 2**20


def size_name(size: int) -> str:
    return f"{size // 1024} KiB" if size % 1024 == 0 else f"{size} B"
