"""The races' ratios as one chart of bars, for the README."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

AHEAD, BEHIND = "#2a6fb0", "#c8502d"
TICKS = 0.5, 1, 2, 4, 8


def draw_bars(axes: Axes, title: str, ratios: dict[str, float]) -> None:
    """Bars start at 1 on a logarithmic axis, so a loss is as plain to see as a lead."""
    colors = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios.values()]
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colors)
    for row, ratio in enumerate(ratios.values()):
        axes.text(1.04 * max(ratio, 1), row, f"{ratio:.2f}", va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
    axes.set_xlim(0.9 * min(1, *ratios.values()), 1.4 * max(2, *ratios.values()))
    axes.set_ylim(len(ratios) - 0.4, -0.6)
    axes.minorticks_off()
    axes.set_title(title, loc="left", fontsize=10)
    axes.tick_params(labelsize=8.5, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw(path: Path, panels: dict[str, dict[str, float]]) -> None:
    rows = max(map(len, panels.values()))
    figure = Figure(figsize=(9, 1.1 + 0.17 * rows), layout="constrained")
    for axes, (title, ratios) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        draw_bars(axes, title, ratios)
    figure.supxlabel("The fastest peer's time over jitnet's: above 1, jitnet is faster", fontsize=9)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jitnet"}):
        figure.savefig(path, metadata={"Date": None})
