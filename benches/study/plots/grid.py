"""Rate and latency by connections, for each size."""

from typing import Any

from matplotlib.figure import Figure

from ..load import size_name
from .style import OURS, PLAIN_NUMBERS, THEIRS, new_figure


def draw(lines: list[dict[str, Any]]) -> Figure:
    sizes = sorted({line["size"] for line in lines})
    figure = new_figure(11, 6, "Accepting, by size, connections and media\n")
    rates, latencies = figure.subplots(2, len(sizes), sharex=True, squeeze=False)
    for line in lines:
        column = sizes.index(line["size"])
        for axes, name in ((rates[column], "blobs_per_second"), (latencies[column], "p99_ms")):
            axes.plot(
                line["producers"],
                line[name],
                "o-" if line["payload"] == "random" else "s--",
                markersize=3.5,
                color=THEIRS if line["media"] == "file" else OURS,
                label=f"{line['media']}, {line['payload']} payload",
            )
    for size, top, bottom in zip(sizes, rates, latencies, strict=True):
        top.set_title(size_name(size))
        top.set_ylim(bottom=0)
        bottom.set(xscale="log", xlabel="connections", yscale="log")
        bottom.set_xticks(lines[0]["producers"], map(str, lines[0]["producers"]))
        for axes in (top, bottom):
            axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
            axes.minorticks_off()
            axes.grid(axis="y")
    rates[0].set_ylabel("blobs a second")
    latencies[0].set_ylabel("p99 of the answer, ms")
    figure.legend(*rates[0].get_legend_handles_labels(), loc="upper right", ncols=2, fontsize=8)
    figure.supxlabel("Each connection has one request under way. Kafka is away.")
    return figure
