"""Draws whatever the results hold. Each picture carries the conditions of its figures."""

from pathlib import Path

from ..report import conditions
from ..results import Results
from . import brokers, burst, goals, grid, peers
from .style import save


def draw(results: Results, folder: Path) -> None:
    figures = {}
    if rows := [row for row in results.rows() if row.goal and row.theirs]:
        figures["goals"] = goals.draw(rows), list(results.parts)
    if rows := peers.choose(results.rows()):
        shown = [name for name in results.parts if any(it in rows for it in results.rows(name))]
        figures["peers"] = peers.draw(rows), shown
    if part := results.parts.get("grid"):
        figures["grid"] = grid.draw(part["data"]), ["grid"]
    if part := results.parts.get("brokers"):
        figures["brokers"] = brokers.draw(part["data"]), ["brokers"]
    for run in results.parts.get("burst", {}).get("data", []):
        name = "burst" if run["payload"] == "random" else "burst-real"
        figures[name] = burst.draw(run), ["burst"]

    for name in ("goals", "peers", "grid", "brokers", "burst", "burst-real"):
        path = folder / f"{name}.png"
        if name in figures:
            figure, parts = figures[name]
            save(figure, path, conditions(results, *parts))
        else:
            path.unlink(missing_ok=True)
