"""Child processes: running them, ending them, and what /proc says of them."""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

ROOT = Path(__file__).resolve().parents[2]
# Where scripts/bench has put the peers.
CACHE = Path(os.environ.get("STUDY_CACHE", ""))
TICK = 1 / os.sysconf("SC_CLK_TCK")

# Each is given out once, since its server may not have bound it yet.
_UNUSED_PORTS = iter(range(19092, 30000))

Command = Sequence[object]
T = TypeVar("T")


class Failure(Exception):
    """A measurement could not be made, or would not mean what it claims."""


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failure(problem)


def wait_for(what: str, check: Callable[[], T | None], seconds: float, step: float = 0.02) -> T:
    deadline = time.monotonic() + seconds
    while not (found := check()):
        require(time.monotonic() < deadline, f"waited {seconds:.0f} s in vain for {what}")
        time.sleep(step)
    return found


def sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.monotonic()))


def free_ports(count: int) -> list[int]:
    """Consecutive ones, below those that the kernel gives to outgoing connections."""
    while True:
        ports = [next(_UNUSED_PORTS) for _ in range(count)]
        if all(map(_is_free, ports)):
            return ports


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


class Child:
    """A process that is killed at the end of its `with`. Its output goes to files, not pipes,
    so that it never waits for us."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None) -> None:
        words = [str(word) for word in command]
        self.name = shlex.join(words)
        self._output, self._log = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        # The caller's own settings of a gateway are no part of a measurement.
        inherited = {key: text for key, text in os.environ.items() if not key.startswith("PMGATE_")}
        try:
            self.process = subprocess.Popen(
                words,
                stdin=subprocess.PIPE,
                bufsize=0,
                stdout=self._output,
                stderr=self._log,
                env={**inherited, **(env or {})},
            )
        except OSError as error:
            raise Failure(f"cannot start {words[0]}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self._output.close()
        self._log.close()

    def tell(self, line: str) -> None:
        self.require_running()
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def output(self) -> str:
        return _read(self._output.fileno())

    def log(self) -> str:
        return _read(self._log.fileno())

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise self._failure()

    def finish(self, seconds: float) -> str:
        """Waits for its end, and returns what it printed."""
        wait_for(f"the end of {self.name}", lambda: self.process.poll() is not None, seconds, 0.01)
        if self.process.returncode != 0:
            raise self._failure()
        return self.output()

    def _failure(self) -> Failure:
        said = self.output()[-500:] + self.log()[-2000:]
        return Failure(f"{self.name} ended with {self.process.returncode}: {said}")


def _read(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def output_of(command: Command, seconds: float = 120, env: Mapping[str, str] | None = None) -> str:
    with Child(command, env) as child:
        return child.finish(seconds)


def run_aloud(command: Command) -> None:
    """For builds and installs, whose progress the user wants to see."""
    words = [str(word) for word in command]
    try:
        subprocess.run(words, cwd=ROOT, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"{shlex.join(words)}: {error}") from error


class CpuClock:
    """The user and system time of a process since this was made."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}")
        self._start = self._read()

    def seconds(self) -> float:
        exact, coarse = (now - then for now, then in zip(self._read(), self._start, strict=True))
        # schedstat forgets threads that have ended. Ticks do not, but are off by up to two.
        return max(exact, coarse - 2 * TICK)

    def _read(self) -> tuple[float, float]:
        nanoseconds = 0
        for path in self._folder.glob("task/*/schedstat"):
            try:
                nanoseconds += int(path.read_text().split()[0])
            except (FileNotFoundError, ProcessLookupError):
                continue
        try:
            fields = (self._folder / "stat").read_text().rsplit(") ", 1)[1].split()
        except OSError as error:
            raise Failure(f"there is no process {self._folder.name}") from error
        return nanoseconds / 1e9, (int(fields[11]) + int(fields[12])) * TICK


def status_of(pid: int, field: str) -> int:
    """A number of /proc/PID/status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
