"""What the parts share: binaries, scratch folders, the broker, and the taking of turns."""

import hashlib
import os
import platform
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .kafka import Broker
from .load import Load, Turn
from .options import TARGET, Options
from .process import ROOT, Command, CpuClock, output_of, require, run_aloud, say
from .servers import Gateway, Server

T = TypeVar("T")
K = TypeVar("K")


class Bench:
    def __init__(self, options: Options, cleanup: ExitStack) -> None:
        self.options, self._cleanup = options, cleanup
        options.disk.mkdir(parents=True, exist_ok=True)
        self.disk = cleanup.enter_context(scratch(options.disk))
        self.memory = cleanup.enter_context(scratch(options.pmem or Path("/dev/shm")))
        # It takes connections and never answers, so the whole of a turn stays in the ring.
        self._silence = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

        builds = [] if options.pmgate and options.baseline else ["build"]
        run_aloud([ROOT / "scripts/bench", "--install-for", *builds, *options.parts])
        self.pmgate = self._binary(options.pmgate, "pmgate")
        is_dax = options.pmem and self._status_in(self.memory)["media"] == "dax"
        self.media = "dax" if is_dax else "emulated"
        if options.pmem and self.media != "dax":
            say(f"The gateway finds no DAX in {options.pmem}, so these figures are emulated too")

    def _binary(self, given: Path | None, name: str) -> Path:
        if not given:
            packages = ["--package=pmgate", "--package=pmgate-baseline"]
            run_aloud(["cargo", "build", "--locked", "--release", *packages])
        # A copy, so that a build in mid-run changes nothing.
        return Path(shutil.copy(given or TARGET / "release" / name, self.disk / name))

    @cached_property
    def baseline_binary(self) -> Path:
        return self._binary(self.options.baseline, "pmgate-baseline")

    def _status_in(self, parent: Path) -> dict[str, Any]:
        with scratch(parent) as folder, self.serve(folder, "auto", 16 << 20) as gateway:
            return gateway.status()

    @cached_property
    def _has_a_disk(self) -> bool:
        return bool(self._status_in(self.disk)["durable"])

    def conditions(self) -> dict[str, object]:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
        return {
            "host": f"{cores()} cores of {next(models, platform.machine())}",
            "kernel": platform.release(),
            "version": output_of([self.pmgate, "--version"]).strip(),
            "build": hashlib.sha256(self.pmgate.read_bytes()).hexdigest()[:12],
            "date": time.strftime("%Y-%m-%d"),
            "quick": self.options.quick,
        }

    def count(self, blobs: int) -> int:
        return blobs // 20 if self.options.quick else blobs

    def turns(self, usual: int) -> int:
        return self.options.turns or (1 if self.options.quick else usual)

    def take_turns(self, usual: int, sides: Mapping[K, Callable[[], T]]) -> dict[K, list[T]]:
        """The order flips each turn, so that a drift of the machine favours no side."""
        taken: dict[K, list[T]] = {name: [] for name in sides}
        for turn in range(self.turns(usual)):
            for name in list(sides)[:: -1 if turn % 2 else 1]:
                taken[name].append(sides[name]())
        return taken

    def payloads(self, size: int) -> dict[str, Path | None]:
        """Random bytes, which need no file, and real ones if any were given."""
        if not self.options.payload:
            return {"random": None}
        content = b"".join(path.read_bytes() for path in self.options.payload)
        require(len(content) >= size, f"--payload has less than one blob of {size} bytes")
        path = self.disk / f"real-{size}"
        path.write_bytes(content[:size])
        return {"random": None, "real": path}

    def folder_for(self, media: str) -> Path:
        return self.disk if media == "file" else self.memory

    def serve(
        self,
        folder: Path,
        media: str,
        log_size: int,
        flags: Command = (),
        brokers: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Gateway:
        require(
            media != "file" or self._has_a_disk,
            f"{self.options.disk} is not on a disk: name a folder that is with --disk",
        )
        brokers = brokers or f"127.0.0.1:{self._silence.getsockname()[1]}"
        log = [f"--state-dir={folder}", f"--media={media}", f"--log-size={log_size}"]
        return Gateway(self.pmgate, [*log, f"--brokers={brokers}", *flags], env)

    @contextmanager
    def gateway(
        self,
        log_size: int,
        flags: Command = (),
        media: str | None = None,
        brokers: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Iterator[Gateway]:
        """A gateway on a new log. Without `brokers`, Kafka is away."""
        media = media or self.media
        with (
            scratch(self.folder_for(media)) as folder,
            self.serve(folder, media, log_size, flags, brokers, env) as gateway,
        ):
            gateway.settle()
            yield gateway

    def baseline(self, arguments: Command, env: Mapping[str, str] | None = None) -> Server:
        return Server([self.baseline_binary, *arguments, "--listen=127.0.0.1:0"], env)

    @contextmanager
    def link(self, delay_ms: int) -> Iterator[str]:
        """An address of the broker with that round trip. There can be one far link at a time."""
        broker = self.broker
        if not delay_ms:
            yield broker.address
            return
        ends = [f"--listen={broker.relay_address}", f"--to={broker.behind_relay}"]
        with Server([self.baseline_binary, "relay", *ends, f"--delay-ms={delay_ms}"]) as relay:
            yield broker.relay_address
            relay.require_running()

    def measure(self, server: Server, load: Load, url: str | None = None) -> Turn:
        """`url` is for another port of the server than its usual one."""
        url = url or server.url
        load.warm_up().post(self.pmgate, url)
        clock = CpuClock(server.pid)
        return Turn.of(load.post(self.pmgate, url), clock)

    @cached_property
    def broker(self) -> Broker:
        """Warm, with its folders beside the rings. It runs until the last part is done."""
        return self._cleanup.enter_context(self.new_broker(self.memory))

    @contextmanager
    def new_broker(self, parent: Path) -> Iterator[Broker]:
        with scratch(parent) as folder, Broker(folder) as broker:
            broker.warm_up(seconds=1 if self.options.quick else 15)
            yield broker


def cores() -> int:
    return len(os.sched_getaffinity(0))


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="pmgate-bench-", dir=parent) as folder:
        yield Path(folder)
