"""The producers that a drain is measured against. Each stays up for all its turns."""

import json
from dataclasses import dataclass
from pathlib import Path

from .bench import Bench
from .kafka import SCRIPT
from .load import LONGEST_DRAIN, Load, Turn
from .process import Child, wait_for


class Producer(Child):
    """It reads a turn's number of blobs, and prints what delivering them cost."""

    def deliver(self, blobs: int) -> Turn:
        earlier = self.output().count("\n")
        self.tell(str(blobs))

        def new_lines() -> list[str]:
            self.require_running()
            return self.output().split("\n")[earlier:-1]

        line = wait_for(f"a turn of {self.name}", new_lines, LONGEST_DRAIN, step=0.01)[0]
        return Turn(p99_ms=0, **json.loads(line))


@dataclass(frozen=True)
class Work:
    """What both sides of a match deliver, and where to."""

    bench: Bench
    load: Load
    address: str
    topic: str
    partitions: int

    def bare(self) -> Producer:
        where = [f"--broker={self.address}", f"--topic={self.topic}"]
        shape = [f"--partitions={self.partitions}", f"--size={self.load.size}"]
        mapping = [f"--blobs={self.load.count}", f"--folder={self.bench.memory}"]
        return Producer([self.bench.baseline_binary, "bare", *where, *shape, *mapping])

    def java(self) -> Producer:
        # With the optimising compiler, and a heap that holds its buffer with room to spare.
        java = [SCRIPT, "run", "-XX:TieredStopAtLevel=4", "-Xms768m", "-Xmx768m"]
        program = Path(__file__).with_name("JavaProducer.java")
        arguments = [self.address, self.topic, self.load.size, self.load.vehicles]
        return Producer([*java, program, *arguments])

    def plain(self, *flags: str) -> Producer:
        where = [f"--brokers={self.address}", f"--topic={self.topic}"]
        shape = [f"--size={self.load.size}", f"--vehicles={self.load.vehicles}"]
        return Producer([self.bench.baseline_binary, "plain", *where, *shape, *flags])

    def transactional(self, commit_bytes: int = 64 << 20) -> Producer:
        # Two producers with one id would fence each other.
        name = f"plain-{self.topic}-{commit_bytes}"
        return self.plain(f"--transactional-id={name}", f"--commit-bytes={commit_bytes}")
