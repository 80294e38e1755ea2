"""Each ratio beside its goal."""

from matplotlib.figure import Figure

from ..results import Row
from .style import FAINT, OURS, THEIRS, WASH, new_figure

WIDEST = 2.5


def draw(rows: list[Row]) -> Figure:
    met = sum(bool(row.met) for row in rows)
    figure = new_figure(11, 1.6 + 0.28 * len(rows), f"{met} of {len(rows)} ratios meet their goals")
    axes = figure.subplots()
    for at, row in enumerate(rows):
        assert row.goal
        assert row.theirs
        least, most = row.goal.least or 0, row.goal.most or WIDEST
        axes.barh(at, most - least, left=least, height=0.7, color=WASH)
        colour, shown = OURS if row.met else THEIRS, min(row.figure, WIDEST)
        turns = [min(a / b, WIDEST) for a, b in zip(row.ours, row.theirs, strict=True)]
        axes.plot(turns, [at] * len(turns), "|", color=colour, alpha=0.5)
        axes.plot(shown, at, "o" if row.met else "X", color=colour, clip_on=False)
        axes.text(WIDEST + 0.05, at, f"{row.figure:.2f}", va="center", color=colour)
    labels = [f"{row.work} ({row.media}): {row.unit}, against {row.against}" for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=8.5)
    axes.set(xlim=(0, WIDEST), ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(1, color=FAINT, linewidth=0.6)
    figure.supxlabel("The band is the goal, the dot the ratio of medians, and each tick one turn.")
    return figure
