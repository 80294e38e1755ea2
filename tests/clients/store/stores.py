"""What the tests ask of an object store, and the one that is a folder."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from support import ROOT

# Nothing listens there.
CLOSED_PORT = "127.0.0.1:1"


class Store(Protocol):
    @property
    def url(self) -> str:
        """The value of `--blob-store`."""

    @property
    def env(self) -> Mapping[str, str]:
        """The variables that lead pmgate to it."""

    def read(self, name: str) -> bytes:
        """The object of this name under the prefix, read without pmgate."""


@dataclass(frozen=True)
class Folder:
    path: Path
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"file://{self.path}"

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()


def tool(name: str) -> Path:
    """Where scripts/store-tools has installed it."""
    return Path(subprocess.check_output([ROOT / "scripts/store-tools", name], text=True).strip())
