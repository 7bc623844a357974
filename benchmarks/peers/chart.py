"""Draws every row's speed-up, a line for each loss."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from targets import Row, in_mean, mean_speedup

# The widths below a limit: their name, colour and marker, and their offset from the loss's line.
WIDTHS = {
    16: ("width 1 to 10", "#0072b2", "o", 0.2),
    512: ("width 64 or 104", "#e69f00", "s", 0.0),
    10**9: ("width 512 or more", "#009e73", "^", -0.2),
}
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "xloss", "font.size": 9}


def draw_chart(all_rows: list[Row], path: Path) -> None:
    rows = [row for row in all_rows if not row.case.small]
    by_loss = {row.case.loss: [other for other in rows if other.case.loss == row.case.loss] for row in rows}
    losses = sorted(by_loss, key=lambda loss: mean_speedup(by_loss[loss]))
    mean = mean_speedup(in_mean(rows))

    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(9, 9.5), layout="constrained")
        axes = figure.subplots()
        for row in rows:
            _, colour, marker, offset = next(WIDTHS[limit] for limit in WIDTHS if row.case.width < limit)
            fill = "white" if row.at_floor else colour
            axes.plot(row.speedup, losses.index(row.case.loss) + offset, marker, color=colour, mfc=fill, ms=5)
        axes.axvline(1, color="black", lw=0.8, zorder=1)
        lines = [
            axes.axvline(2, color="#d55e00", lw=1, zorder=1, label="twice as fast"),
            axes.axvline(mean, color="grey", lw=1, ls="--", zorder=1, label=f"geometric mean, {mean:.1f}x"),
        ]
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("Speed-up over the fastest of PyTorch eager, torch.compile and JAX")
        axes.set_yticks(range(len(losses)), losses)
        axes.set_ylim(-0.7, len(losses) - 0.3)
        axes.tick_params(length=0)
        axes.grid(color="#e6e6e6")
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)

        keys = [Line2D([], [], ls="", color=c, marker=m, label=name) for name, c, m, _ in WIDTHS.values()]
        hollow = Line2D([], [], ls="", color="grey", marker="o", mfc="white", label="at the streaming floor")
        figure.legend(handles=[*keys, hollow, *lines], loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
