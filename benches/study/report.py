"""The results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

from .load import size_name
from .results import Results, Row

EMULATED = "Emulated media runs the DAX code on ordinary memory. It is not persistent memory."
DAX = "The gateway reported dax: those figures are from persistent memory."
QUICK = "A quick run: its figures mean nothing."


def markdown(results: Results) -> str:
    sections = [conditions(results, *results.parts), goals(results.rows())]
    if grid := results.parts.get("grid"):
        sections += ["### Blobs a second, by connections", _grid(grid["data"])]
    if brokers := results.parts.get("brokers"):
        sections += ["### Kafka's own benchmarks", _brokers(brokers["data"])]
    return "\n\n".join(section for section in sections if section) + "\n"


def conditions(results: Results, *names: str) -> str:
    """What a reader must know of those parts' figures."""
    parts = [results.parts[name] for name in names]
    media = {row.media for row in results.rows(*names)}
    media |= {cell["media"] for part in parts for cell in part["data"] or []}
    hosts = " and ".join(sorted({part["host"] for part in parts}))
    quick = [name for name in names if results.parts[name]["quick"]]
    sentences = [
        f"Measured on {hosts}, shared by client, server and broker.",
        "The parts are from different builds."
        if len({it.get("build") for it in parts}) > 1
        else "",
        EMULATED if "emulated" in media else "",
        DAX if "dax" in media else "",
        QUICK if len(quick) == len(names) else f"{', '.join(quick)}: {QUICK}" if quick else "",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def goals(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> list[str]:
        return [
            row.work,
            row.media,
            f"{number(median(row.ours))} {row.unit}",
            f"{row.against}: {number(median(row.theirs))}" if row.theirs else "",
            format(row.figure, ".2f" if row.figure >= 0.1 else ".2g") if row.theirs else "",
            str(row.goal or ""),
            {True: "met", False: "**MISSED**", None: ""}[row.met],
        ]

    return _table(["work", "media", "measured", "against", "ratio", "goal", ""], map(cells, rows))


def _grid(lines: list[dict[str, Any]]) -> str:
    def cells(line: dict[str, Any]) -> list[str]:
        rates = map(number, line["blobs_per_second"])
        return [size_name(line["size"]), line["media"], line["payload"], *rates]

    return _table(["size", "media", "payload", *map(str, lines[0]["producers"])], map(cells, lines))


def _brokers(cases: list[dict[str, Any]]) -> str:
    figures = {
        "accepted": "accepted/s",
        "p99_ms": "ms at p99",
        "delivered": "delivered/s",
        "consumed": "consumed/s",
    }

    def cells(case: dict[str, Any]) -> list[str]:
        path = {"straight": "straight", "gateway": f"gateway on {case['media']}"}[case["path"]]
        values = (number(case[name]) if name in case else "" for name in figures)
        return [case["folders"], case["payload"], case["clients"], path, *values]

    head = ["broker's folders", "payload", "clients", "path", *figures.values()]
    return _table(head, map(cells, cases))


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else ""
