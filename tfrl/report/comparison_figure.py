"""A comparison as a figure for papers and slides."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfrl.report.comparison import Comparison
from tfrl.report.pages import printable
from tfrl.stats.pictures import style
from tfrl.stats.pictures.figures import save_figure

_AXES = {"steps": "environment steps", "time": "seconds of training"}


def draw_comparison(comparison: Comparison, path: Path) -> None:
    """Draws the groups' curves against steps and time, in the format of the path's suffix."""
    groups = comparison.groups
    figure = Figure(figsize=(10, 3.9 + 0.22 * len(groups)), dpi=130, layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    colours = [style.SERIES[number % len(style.SERIES)] for number in range(len(groups))]
    for axes, (axis, label) in zip(panels, _AXES.items(), strict=True):
        for group, colour in zip(groups, colours, strict=True):
            if axis in group.bands:
                x, (centre, low, high) = group.bands[axis]
                axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
                axes.plot(x, centre, color=colour, marker="o" if len(x) == 1 else "")
        axes.set_xlabel(label, color=style.MUTED)
        axes.set_xlim(left=0)
        axes.grid(color=style.FAINT, linewidth=0.6)
        style.tidy(axes, 9)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    source = "validation" if comparison.measure == "rating" else "training"
    panels[0].set_ylabel(f"{source} {comparison.measure}", color=style.MUTED)
    title = "Interquartile mean over seeds, with 95% bootstrap intervals"
    panels[0].set_title(title, loc="left", color=style.INK, size=11)
    legend = figure.legend(
        [Line2D([], [], color=colour) for colour in colours],
        [f"{textwrap.fill(printable(each.label), 110)} (n={len(each.runs)})" for each in groups],
        loc="outside lower left",
        frameon=False,
        fontsize=9,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    save_figure(figure, path)
