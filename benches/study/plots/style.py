"""What the pictures have in common. The colours stay apart for the colour-blind."""

import textwrap
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

OURS, THEIRS, KAFKA = "#0072B2", "#D55E00", "#22303C"
INK, FAINT, WASH = "#22303C", "#66727E", "#E3E7EB"
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,g}")

matplotlib.rcParams.update(
    {
        "font.size": 10,
        "text.color": INK,
        "axes.edgecolor": "#B8C0C8",
        "axes.labelcolor": INK,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.titlelocation": "left",
        "axes.titlesize": 11,
        "grid.color": "#EDF0F2",
        "xtick.color": FAINT,
        "ytick.color": FAINT,
        "legend.frameon": False,
    }
)


def new_figure(width: float, height: float, title: str) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, x=0.008, ha="left", fontsize=14, fontweight="bold")
    return figure


def save(figure: Figure, path: Path, conditions: str) -> None:
    """The footer is the figure's own, if it has one, and then the conditions."""
    text = f"{figure.get_supxlabel()} {conditions}".strip()
    footer = textwrap.fill(text, int(figure.get_figwidth() * 15.5))
    figure.supxlabel(footer, x=0.008, ha="left", fontsize=8.5, color=FAINT, linespacing=1.4)
    figure.savefig(path, dpi=150, facecolor="white", bbox_inches="tight", pad_inches=0.2)
