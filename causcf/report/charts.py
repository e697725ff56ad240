"""The look of a chart, and its way onto a page.

Legends are left to the page, so no name from the logs reaches Matplotlib, its mathtext or its fonts.
"""

import base64
import functools
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from causcf_core.statistics.jackknife import Estimate

# The first three keep their meaning on every chart and in `style.css`.
MEASURED, NAIVE, MODEL, GREY = "#0b7a75", "#d9772b", "#5b52c7", "#8a94a0"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "causcf",  # the same figures give the same bytes
    "text.parse_math": False,
    "font.sans-serif": ["Inter", "Segoe UI", "Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c5ccd3",
    "axes.labelcolor": "#56616d",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.color": "#56616d",
    "ytick.color": "#56616d",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "lines.markersize": 4.5,
}

Legend = Sequence[tuple[str, str]]  # labels and their colours
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Chart:
    image: str  # a data URI
    legend: Legend


def chart(draw: Callable[Concatenate[Axes, Arguments], Legend]) -> Callable[Arguments, Chart]:
    """Turns a function that draws on axes, and returns its legend, into one that returns a `Chart`."""

    @functools.wraps(draw)
    def drawn(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Chart:
        svg = io.BytesIO()
        with style.context("default"), mpl.rc_context(_STYLE):
            # Fixed margins: a fitted layout draws twice, and measures fonts that the browser may not use.
            figure = Figure((4.8, 3))
            axes = figure.add_axes((0.135, 0.16, 0.845, 0.81))
            legend = draw(axes, *arguments, **keywords)
            figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
        return Chart("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), legend)

    return drawn


def in_points(axis: Axis, label: str, suffix: str = "", scale: int = 100) -> None:
    """For an axis of probabilities, or with `scale` 1 of amounts."""
    axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(
        lambda value, _: ticker.Formatter.fix_minus(f"{round(scale * value, 9) + 0:g}{suffix}")
    )
    axis.set_label_text(label)


def in_whole_numbers(axis: Axis, label: str) -> None:
    axis.set_major_locator(ticker.MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axis.set_label_text(label)


def intervals(axes: Axes, points: Sequence[tuple[float, Estimate | None]], colour: str) -> None:
    """A dot and a bar for each estimate that exists."""
    known = np.array([(x, y.value, y.low, y.high) for x, y in points if y]).reshape(-1, 4)
    axes.vlines(known[:, 0], known[:, 2], known[:, 3], colour, linewidth=2, alpha=0.4)
    axes.plot(known[:, 0], known[:, 1], "o", color=colour)


def zero_line(axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=0.9)


def diagonal(axes: Axes) -> None:
    """The line of equality, without moving the view."""
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
