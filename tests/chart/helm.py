"""The real Helm, which sees no cluster but the one that it is given."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import ROOT, TIMEOUT

CHART = str(ROOT / "deploy/helm/pmgate")
Values = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: str

    def check(self) -> str:
        assert self.succeeded, self.output
        return self.output

    def error(self) -> str:
        assert not self.succeeded, self.output
        return self.output


@dataclass(frozen=True)
class Helm:
    home: Path
    kubeconfig: Path
    namespace: str = "default"

    def __call__(self, *arguments: str, values: Values | None = None) -> Outcome:
        """The values go in as a file, where Helm reads each number as a float."""
        command = ["helm", "--kubeconfig", str(self.kubeconfig), "--namespace", self.namespace]
        done = subprocess.run(
            [*command, *arguments, *([] if values is None else ["--values", "-"])],
            input=json.dumps(values),
            env={"PATH": os.environ["PATH"], "HOME": str(self.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3 * TIMEOUT,
        )
        return Outcome(done.returncode == 0, done.stdout)


def merged(*layers: Values) -> Values:
    result: Values = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, dict) and key in result
            result[key] = merged(result[key], value) if nested else value
    return result
