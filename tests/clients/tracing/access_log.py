"""The file of `--access-log`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import wait_for

Line = dict[str, Any]


def parse(raw: bytes) -> list[Line]:
    """Leaves out a last line that is still being written."""
    return [json.loads(line) for line in raw.split(b"\n")[:-1]]


def having(lines: list[Line], **fields: object) -> list[Line]:
    return [line for line in lines if fields.items() <= line.items()]


@dataclass(frozen=True)
class AccessLog:
    path: Path

    @property
    def flag(self) -> str:
        return f"--access-log={self.path}"

    def lines(self, **fields: object) -> list[Line]:
        return having(parse(self.path.read_bytes()), **fields)

    def wait_for(self, **fields: object) -> Line:
        """The only line that has these fields."""
        [line] = wait_for(f"a line with {fields}", lambda: self.lines(**fields))
        return line
