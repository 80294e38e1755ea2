"""Rows, their goals, and the folder's results.json."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from .load import Turn
from .process import Failure


@dataclass(frozen=True)
class Goal:
    least: float | None = None
    most: float | None = None

    def is_met_by(self, figure: float) -> bool:
        return (self.least or 0) <= figure <= (self.most or math.inf)

    def __str__(self) -> str:
        if self.least and self.most:
            return f"{self.least:g} to {self.most:g}"
        return f"≥ {self.least:g}" if self.least else f"≤ {self.most:g}"


@dataclass(frozen=True)
class Row:
    """The figure is the ratio of the two sides' medians, or with one side its median."""

    work: str
    media: str
    unit: str
    # One value for each turn.
    ours: list[float]
    goal: Goal | None
    against: str | None = None
    theirs: list[float] | None = None

    @property
    def figure(self) -> float:
        return median(self.ours) / (median(self.theirs) if self.theirs else 1)

    @property
    def met(self) -> bool | None:
        return self.goal.is_met_by(self.figure) if self.goal else None


@dataclass(frozen=True)
class Match:
    """The turns of two sides, from which rows are made."""

    work: str
    media: str
    ours: Sequence[Turn]
    against: str
    theirs: Sequence[Turn]

    def rate(self, at_least: float | None = None) -> Row:
        return self._row("blobs/s", "blobs_per_second", Goal(least=at_least) if at_least else None)

    def cpu(self, at_most: float | None = None) -> Row:
        return self._row("µs of CPU a blob", "cpu_us", Goal(most=at_most) if at_most else None)

    def p99(self, at_most: float | None = None) -> Row:
        return self._row("ms at p99", "p99_ms", Goal(most=at_most) if at_most else None)

    def _row(self, unit: str, name: str, goal: Goal | None) -> Row:
        ours, theirs = ([getattr(turn, name) for turn in side] for side in (self.ours, self.theirs))
        return Row(self.work, self.media, unit, ours, goal, self.against, theirs)


@dataclass(frozen=True)
class Findings:
    rows: list[Row]
    # For a part's own table and plot.
    data: Any = None
    # Figures for `pmgate plan --measured`, under the names of its flags.
    rates: dict[str, dict[str, object]] = field(default_factory=dict)


def plan_figure(value: float, media: str, unit: str = "") -> dict[str, object]:
    return {"value": round(value), "unit": unit, "on": f"{media} media"}


def plan_rate(row: Row, scale: float = 1) -> dict[str, object]:
    return plan_figure(median(row.ours) * scale, row.media)


class Results:
    """The latest run of each part."""

    def __init__(self, folder: Path, order: list[str]) -> None:
        self._path, self._order = folder / "results.json", order
        self.parts: dict[str, Any] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self.parts = json.loads(self._path.read_text())["parts"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Failure(f"cannot add to {self._path}: {error!r}") from error

    def record(
        self, name: str, findings: Findings, conditions: dict[str, object], seconds: float
    ) -> None:
        rows = [{**asdict(row), "figure": row.figure, "met": row.met} for row in findings.rows]
        self.parts[name] = {**conditions, "seconds": seconds, **asdict(findings), "rows": rows}
        self._save()

    def forget(self, name: str) -> None:
        """So that an earlier run's figures do not pass for this one's."""
        self.parts.pop(name, None)
        self._save()

    def rows(self, *names: str) -> list[Row]:
        """Of those parts, or of all."""
        rows = []
        for name in names or self.parts:
            for saved in self.parts[name]["rows"]:
                fields = {key: saved[key] for key in saved.keys() - {"figure", "met", "goal"}}
                rows.append(Row(**fields, goal=saved["goal"] and Goal(**saved["goal"])))
        return rows

    def _save(self) -> None:
        self.parts = {name: self.parts[name] for name in self._order if name in self.parts}
        measured = (part for part in self.parts.values() if not part["quick"])
        rates = {name: rate for part in measured for name, rate in part["rates"].items()}
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps({"rates": rates, "parts": self.parts}, indent=1) + "\n")
        draft.replace(self._path)
