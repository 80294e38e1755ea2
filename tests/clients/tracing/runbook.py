"""Runs the blocks of a case in docs/runbook.md as they are written there."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from store.commands import environment
from support import ROOT, TIMEOUT, wait_for
from support.gateway import Gateway

RUNBOOK = (ROOT / "docs/runbook.md").read_text()
CASES = RUNBOOK.split("\n## Support cases\n")[1].split("\n## ")[0]

# The commands that the runbook expects on the path. All but `consume` ask the admin port.
PRELUDE = """
pmgate() {{
  if [ "$1" = consume ]; then {binary} "$@"; else {binary} "$@" --admin {admin}; fi
}}
kafka-topics.sh() {{ {kafka} run org.apache.kafka.tools.TopicCommand "$@"; }}
"""


def titles() -> list[str]:
    return re.findall(r"^### (.+)$", CASES, re.MULTILINE)


def steps(title: str) -> list[tuple[str, str]]:
    """Each line of shell and each block of settings, with its language."""
    section = CASES.split(f"\n### {title}\n")[1].split("\n### ")[0]
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    return [
        (language, step)
        for language, block in blocks
        for step in (block.splitlines() if language == "sh" else [block])
    ]


class SupportCase:
    """`folder` has the gateway's `pmgate.toml` and `access.log`, and is where commands run."""

    def __init__(
        self, title: str, binary: Path, gateway: Gateway, folder: Path, examples: Mapping[str, str]
    ) -> None:
        self._steps, self._gateway, self._folder = steps(title), gateway, folder
        self._examples = {
            "/etc/pmgate/": f"{folder}/",
            "/var/log/pmgate/": f"{folder}/",
            "127.0.0.1:8081": gateway.admin,
            "kafka-1:9092": gateway.broker.address,
            "vehicle-telemetry": gateway.topic,
            **examples,
        }
        paths = {"binary": binary.resolve(), "kafka": ROOT / "scripts/kafka"}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        self._prelude = PRELUDE.format(admin=gateway.admin, **quoted)

    @property
    def is_done(self) -> bool:
        return not self._steps

    def _take(self, language: str, start: str) -> str:
        found, step = self._steps.pop(0)
        assert (found, step[: len(start)]) == (language, start), "the runbook has another step"
        for example, value in self._examples.items():
            step = step.replace(example, value)
        return step

    def run(self, start: str) -> str:
        """Runs the next step, which must start so and succeed, and returns what it prints."""
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", self._prelude + self._take("sh", start)],
            cwd=self._folder,
            env=environment({}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)
        return done.stdout

    def configure(self) -> None:
        """Adds the next step to the settings file, and waits for the gateway to notice."""
        settings, new = self._folder / "pmgate.toml", self._folder / "new.toml"
        before = self._gateway.status()["reloaded_at"]
        new.write_text(settings.read_text() + self._take("toml", ""))
        os.replace(new, settings)
        wait_for("a reload", lambda: self._gateway.status()["reloaded_at"] != before)
        status = self._gateway.status()
        assert (status["reload_error"], status["restart_needed"]) == (None, [])
