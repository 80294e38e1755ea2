"""Kafka's own benchmarks beside the gateway."""

from typing import Any

from matplotlib.figure import Figure

from ..report import number
from .style import FAINT, OURS, PLAIN_NUMBERS, THEIRS, new_figure

TITLES = {"producers": "Producers alone", "mixed": "Mixed", "consumers": "Consumers alone"}


def draw(cells: list[dict[str, Any]]) -> Figure:
    cases = list(dict.fromkeys((cell["folders"], cell["payload"]) for cell in cells))
    through = "through the gateway"
    written = [
        ("straight", "delivered", THEIRS, "Kafka's producer benchmark"),
        ("gateway", "delivered", "#7FB8D8", f"delivered {through}"),
        ("gateway", "accepted", OURS, f"accepted {through}"),
    ]
    read = [("straight", "consumed", FAINT, "Kafka's consumer benchmark")]
    figure = new_figure(11, 2.2 + 0.85 * len(cases), "Blobs of 240 KiB a second, with one broker")
    panels = figure.subplots(1, len(TITLES), sharex=True, sharey=True)
    legend = {}
    for axes, (clients, title) in zip(panels, TITLES.items(), strict=True):
        bars = read if clients == "consumers" else written
        for at, (path, name, colour, label) in enumerate(bars):
            values = [it[name] for it in cells if (it["clients"], it["path"]) == (clients, path)]
            places = [case + (at - (len(bars) - 1) / 2) * 0.26 for case in range(len(cases))]
            legend[label] = axes.barh(places, values, height=0.24, color=colour)
            axes.bar_label(legend[label], map(number, values), padding=3, fontsize=8.5)
        axes.set_title(title)
        axes.margins(x=0.2)
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter(PLAIN_NUMBERS)
    panels[0].set_yticks(range(len(cases)), [f"{folders}\n{it}" for folders, it in cases])
    panels[0].set_ylabel("the broker's folders, and the payload")
    panels[0].invert_yaxis()
    panels[1].legend(
        legend.values(), legend, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2
    ).set_in_layout(False)
    panels[1].set_xlabel("\n\n\n")
    figure.supxlabel(
        "Mixed has a consumer following the topic. Unsynced, a disk is its page cache. "
        f"The gateway is on {cells[-1]['media']} media, and for the synced case on file."
    )
    return figure
