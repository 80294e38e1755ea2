"""The gateway beside each other product."""

from statistics import median

from matplotlib.figure import Figure

from ..report import number
from ..results import Row
from .style import OURS, THEIRS, new_figure

PEERS = ("nginx", "Flume", "Java", "RabbitMQ", "Mosquitto", "libpmemlog")
COLUMNS = 2


def choose(rows: list[Row]) -> list[Row]:
    """Of the rows with a goal, for each peer and unit the one that favours the gateway least."""
    chosen = []
    for peer in PEERS:
        own = [row for row in rows if row.goal and (row.against or "").startswith(peer)]
        for unit in dict.fromkeys(row.unit for row in own):
            worst = min if _is_rate(unit) else max
            chosen.append(worst((it for it in own if it.unit == unit), key=lambda it: it.figure))
    return chosen


def _is_rate(unit: str) -> bool:
    return unit.endswith("/s")


def draw(rows: list[Row]) -> Figure:
    lines = -(-len(rows) // COLUMNS)
    figure = new_figure(11, 1 + 1.35 * lines, "pmgate beside its peers")
    for at, row in enumerate(rows):
        assert row.against
        assert row.theirs
        axes = figure.add_subplot(lines, COLUMNS, at + 1)
        values = [median(row.ours), median(row.theirs)]
        names = ["pmgate", row.against.split(",")[0].replace("Java", "Java producer")]
        bars = axes.barh(names, values, height=0.7, color=[OURS, THEIRS])
        axes.bar_label(bars, map(number, values), padding=3)
        better = "more" if _is_rate(row.unit) else "less"
        axes.set_title(f"{row.work} ({row.media})\n{row.unit}; {better} is better", fontsize=10)
        axes.set_xticks([])
        axes.spines.bottom.set_visible(False)
        axes.margins(x=0.25)
        axes.invert_yaxis()
    figure.supxlabel("Each pair is of medians from one run, with the two sides taking turns.")
    return figure
