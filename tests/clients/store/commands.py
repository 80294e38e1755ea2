"""The commands of pmgate other than `serve`."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import TIMEOUT
from support.gateway import SETTINGS, Gateway

from .blobs import Blob
from .stores import Store

Argument = str | Path


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    own = {name: it for name, it in os.environ.items() if not name.startswith(SETTINGS)}
    return own | dict(variables)


def source_flags(gateway: Gateway) -> list[str]:
    return ["--brokers", gateway.broker.address, "--topic", gateway.topic]


@dataclass(frozen=True)
class Output:
    text: str
    errors: str

    def json(self) -> Any:
        return json.loads(self.text)

    def lines(self) -> list[Any]:
        return [json.loads(line) for line in self.text.splitlines()]

    def ids(self) -> list[str]:
        return [line["id"] for line in self.lines()]

    def files(self) -> list[Blob]:
        """What is in the files that `consume` says it has written."""
        return [Blob.of_file(it["id"], it["vehicle"], Path(it["file"])) for it in self.lines()]


@dataclass(frozen=True)
class Pmgate:
    binary: Path

    def run(
        self, *arguments: Argument, env: Mapping[str, str] | None = None, exits: int = 0
    ) -> Output:
        done = subprocess.run(
            [self.binary, *arguments],
            env=environment(env or {}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == exits, done.stdout + done.stderr
        return Output(done.stdout, done.stderr)

    @contextmanager
    def running(
        self, *arguments: Argument, env: Mapping[str, str], output: Path
    ) -> Iterator[subprocess.Popen[bytes]]:
        with output.open("wb") as file:
            process = subprocess.Popen([self.binary, *arguments], env=environment(env), stdout=file)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def steer(self, gateway: Gateway, command: str, *arguments: Argument) -> Output:
        return self.run(command, "--admin", f"http://{gateway.admin}", *arguments)

    def log(self, gateway: Gateway, *arguments: Argument, exits: int = 0) -> Output:
        return self.run("log", *arguments, "--state-dir", gateway.state_dir, exits=exits)

    def consume(self, gateway: Gateway, store: Store, *flags: Argument, exits: int = 0) -> Output:
        """Reads the gateway's topic as JSON, once the backlog is empty."""
        gateway.records()
        settings = [*source_flags(gateway), "--blob-store", store.url]
        return self.run("consume", "--json", *settings, *flags, env=store.env, exits=exits)


def kill(gateway: Gateway) -> None:
    gateway.process.kill()
    gateway.process.wait()


def stop(gateway: Gateway) -> None:
    gateway.process.terminate()
    assert gateway.process.wait(TIMEOUT) == 0
