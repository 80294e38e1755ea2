"""`pmgate config check`, which opens no socket, so a sample may name any host."""

import subprocess
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from store.commands import environment
from support import TIMEOUT


@dataclass(frozen=True)
class Checked:
    exit_status: int
    printed: str
    # Warnings and errors.
    messages: str

    def settings(self) -> dict[str, Any]:
        assert self.exit_status == 0, self.messages
        return tomllib.loads(self.printed)

    def refusal(self) -> str:
        assert self.exit_status == 2, self.printed + self.messages
        return self.messages

    def warnings(self) -> list[str]:
        assert self.exit_status == 0, self.messages
        return [line for line in self.messages.splitlines() if " WARN " in line]

    def shows(self, text: str) -> bool:
        return text in self.printed + self.messages


def config_check(
    binary: Path, *flags: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Checked:
    done = subprocess.run(
        [binary.resolve(), "config", "check", *flags],
        env=environment(env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    return Checked(done.returncode, done.stdout, done.stderr)
