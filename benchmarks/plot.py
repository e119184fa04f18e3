"""One plot of every result that has a goal."""

from itertools import groupby
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.table import Row

MET, MISSED = "#2a7ab9", "#d9822b"
# A bar ends here, so that one far beyond its goal does not flatten the rest.
LONGEST = 3


def save_plot(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if row.goal]
    figure = Figure(figsize=(9, 0.9 + 0.23 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [MET if row.is_met else MISSED for row in rows]
    bars = axes.barh(range(len(rows)), [min(row.margin, LONGEST) for row in rows], color=colours)
    labels, backing = [f"{r.result} ({r.target})" for r in rows], {"color": "white", "pad": 0.5}
    axes.bar_label(bars, labels, padding=4, fontsize=8, bbox=backing)
    names = [f"{row.section}: {row.name}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    end = 0
    for _, section in groupby(rows, key=lambda row: row.section):
        end += len(list(section))
        axes.axhline(end - 0.5, color="#ddd", linewidth=0.8)
    axes.axvline(1, color="#444", linewidth=0.8, zorder=0)
    axes.set_xticks([0, 1, 2, LONGEST], ["0", "the goal", "twice as good", f"{LONGEST}× or more"])
    axes.set(xlim=(0, LONGEST * 1.3), ylim=(len(rows) - 0.5, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
