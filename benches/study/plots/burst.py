"""A burst over time: without the gateway on the left, with it on the right."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ..load import BLOB
from .style import FAINT, KAFKA, OURS, PLAIN_NUMBERS, THEIRS, WASH, new_figure

Run = dict[str, Any]


def draw(run: Run) -> Figure:
    without, through = (_duration(max(run[side]["p99_ms"])) for side in ("without", "with"))
    title = f"In a burst, a vehicle waits up to {without} for Kafka, or {through} for pmgate"
    figure = new_figure(11, 7.4, title)
    layout = {"height_ratios": [1.35, 1, 1], "wspace": 0.05, "hspace": 0.06}
    panels = figure.subplots(3, 2, sharex=True, sharey="row", gridspec_kw=layout)
    sides = [
        ("without", THEIRS, "Straight into Kafka"),
        ("with", OURS, f"Through pmgate, on {run['media']} media"),
    ]
    for (rates, backlog, latency), (side, colour, name) in zip(panels.T, sides, strict=True):
        rates.set_title(f"\n{name}", color=colour, fontsize=12, fontweight="bold", pad=8)
        _rates(rates, run, run[side], colour)
        _backlog(backlog, run, run[side], colour)
        _latency(latency, run[side], colour)
        latency.set(xlabel="seconds", xlim=(0, len(run[side]["offered"])))
    labels = ["blobs a second", "backlog, MB", "wait, p99"]
    for axes, label in zip(panels[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    for axes in panels.flat:
        axes.grid(axis="y")
    figure.align_ylabels()
    figure.supxlabel(
        f"Blobs of 240 KiB ({run['payload']} payload), {run['factor']} times the usual rate for "
        f"{run['length']} s. On both sides, a quota holds one Kafka broker to an average of "
        f"{run['limit'] * BLOB / 1e6:.0f} MB/s. A wait is from a blob's due time to its answer."
    )
    return figure


def _rates(axes: Axes, run: Run, side: Run, colour: str) -> None:
    edges, peak = range(len(side["offered"]) + 1), max(side["offered"])
    axes.stairs(side["offered"], edges, fill=True, color=WASH, label="offered by vehicles")
    axes.stairs(
        side["accepted"], edges, baseline=None, color=colour, linewidth=2.6, label="accepted"
    )
    axes.stairs(
        side["delivered"],
        edges,
        baseline=None,
        color=KAFKA,
        linewidth=1,
        label="delivered to Kafka",
    )
    axes.axhline(run["limit"], color=FAINT, linewidth=0.8, linestyle=(0, (2, 3)), zorder=0.9)
    _note(axes, "broker's\nquota", (edges[-1], run["limit"]), (0, 4), FAINT, "right")
    axes.set_ylim(0, 1.45 * peak)
    axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
    axes.legend(loc="upper right", borderaxespad=0.2)


def _backlog(axes: Axes, run: Run, side: Run, colour: str) -> None:
    samples = side["bytes_in_log"] or list(enumerate(side["bytes_in_vehicles"]))
    seconds, held = [at for at, _ in samples], [size / 1e6 for _, size in samples]
    axes.fill_between(seconds, held, color=colour, alpha=0.16, linewidth=0)
    axes.plot(seconds, held, color=colour, linewidth=2)
    end, planned = run["start"] + run["length"], run["planned"]
    where = "in the gateway's log" if side["bytes_in_log"] else "stuck in the vehicles"
    _note(axes, where, (end + 1.5, 0), (0, 8), colour, "center")
    top = planned["backlog_bytes"] / 1e6
    if side["bytes_in_log"]:
        corners = [run["start"], end, end + planned["drain_seconds"]], [0, top, 0]
        axes.plot(*corners, "--", color=KAFKA, linewidth=1, label="as pmgate plan predicts")
        axes.legend(loc="upper right", borderaxespad=0.2)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.12 * max(top, *held)))
    axes.yaxis.set_major_formatter(PLAIN_NUMBERS)


def _latency(axes: Axes, side: Run, colour: str) -> None:
    # A second in which nothing was answered has no percentile.
    points = [(second + 0.5, ms) for second, ms in enumerate(side["p99_ms"]) if ms]
    axes.plot(*zip(*points, strict=True), "o-", color=colour, linewidth=2, markersize=3)
    worst = max(points, key=lambda point: point[1])
    align = ["left", "center", "right"][int(3 * worst[0] / len(side["p99_ms"]))]
    _note(axes, f"at worst {_duration(worst[1])}", worst, (0, 7), colour, align)
    axes.set(yscale="log", ylim=(0.2, 100_000), yticks=[1, 10, 100, 1000, 10_000])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ms, _: _duration(ms)))
    axes.minorticks_off()


def _note(
    axes: Axes, text: str, at: tuple[float, float], shift: tuple[int, int], colour: str, align: str
) -> None:
    axes.annotate(text, at, shift, textcoords="offset points", color=colour, ha=align, va="bottom")


def _duration(ms: float) -> str:
    value, unit = (ms / 1000, "s") if ms >= 1000 else (ms, "ms")
    return f"{value:.0f} {unit}" if value >= 10 else f"{value:.2g} {unit}"
