"""The charts of a Split-Treatment report. Candidates appear by their number in its table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from causcf.report.charts import GREY, MEASURED, MODEL, NAIVE, Legend, chart, in_points, intervals, zero_line
from causcf.split_treatment.result import Band, Candidate, Cut, Group, Overlap

_STANDING = ("Selected", MODEL), ("Survived", MEASURED), ("Eliminated", GREY)
_SIDES = ("Low group", NAIVE), ("High group", MEASURED)
_MOST_CANDIDATES = 24


class _Row(NamedTuple):
    number: int
    candidate: Candidate
    colour: str


def _coloured(candidates: Sequence[Candidate], selected: str | None) -> list[_Row]:
    return [
        _Row(number, one, MODEL if one.name == selected else GREY if one.eliminated else MEASURED)
        for number, one in enumerate(candidates, 1)
    ]


def _by_number(axes: Axes, shown: Sequence[_Row]) -> Legend:
    axes.set_xticks(range(len(shown)), [str(row.number) for row in shown], size=10 if len(shown) < 18 else 8)
    axes.set(xlabel="Candidate, by its number in the table", xlim=(-0.6, len(shown) - 0.4))
    return [(label, colour) for label, colour in _STANDING if any(row.colour == colour for row in shown)]


def _in_units(axes: Axes, label: str) -> None:
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda value, _: ticker.Formatter.fix_minus(f"{round(value, 12) + 0:.4g}"))
    axes.set_ylabel(label)


def _by_fifth(axes: Axes) -> None:
    axes.set_xticks(range(5), ["Lowest", "2nd", "3rd", "4th", "Highest"])
    axes.set(xlabel="Fifths of people, by predicted effect", xlim=(-0.5, 4.5))
    zero_line(axes)


@chart
def bands(axes: Axes, fifths: Sequence[Band]) -> Legend:
    axes.plot(np.arange(5) + 0.12, [band.predicted for band in fifths], "D", color=MODEL)
    intervals(axes, [(place, band.measured) for place, band in enumerate(fifths)], MEASURED)
    _by_fifth(axes)
    _in_units(axes, "Effect of the proxy")
    return ("Measured", MEASURED), ("Predicted", MODEL)


@chart
def outcome_error(axes: Axes, candidates: Sequence[Candidate], selected: str | None) -> Legend:
    rows = _coloured(candidates, selected)
    shown = [row for row in rows if row.candidate.outcome_error is not None][:_MOST_CANDIDATES]
    errors = [row.candidate.outcome_error or 0 for row in shown]
    axes.bar(range(len(shown)), errors, 0.6, color=[row.colour for row in shown])
    _in_units(axes, "Root mean squared error")
    return _by_number(axes, shown)


@chart
def stability(axes: Axes, candidates: Sequence[Candidate], selected: str | None) -> Legend:
    shown = _coloured(candidates, selected)[:_MOST_CANDIDATES]
    for place, (_, candidate, colour) in enumerate(shown):
        line = {"color": colour}
        axes.boxplot(
            [run.kept for run in candidate.confounding],
            positions=[place],
            widths=0.6,
            whis=(0, 100),
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": colour + "55", "edgecolor": colour},
            medianprops=line,
            whiskerprops=line,
            capprops=line,
        )
    axes.axhline(0.5, color=GREY, linewidth=1, linestyle="--")
    axes.set_ylim(min(axes.get_ylim()[0], 0.47), 1.02)
    in_points(axes.yaxis, "Top half that stays", "%")
    return _by_number(axes, shown)


@chart
def propensities(axes: Axes, overlap: Overlap) -> Legend:
    for counts, colour in (overlap.untreated, NAIVE), (overlap.treated, MEASURED):
        axes.stairs(np.array(counts) / sum(counts), overlap.edges, fill=True, color=colour, alpha=0.45)
    axes.set_xscale("logit")
    low, high = overlap.edges[0], overlap.edges[-1]
    marks = [mark for mark in (1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999) if low <= mark <= high]
    marks = marks if len(marks) > 2 else [float(f"{edge:.2g}") for edge in overlap.edges[2::8]]
    axes.set_xticks(marks, [f"{100 * mark:g}%" for mark in marks])
    axes.minorticks_off()
    for bound in overlap.bounds:
        axes.axvline(bound, color=GREY, linewidth=1, linestyle="--")
    axes.set(xlabel="Chance of using the proxy", xlim=(low, high))
    in_points(axes.yaxis, "Share of the group", "%")
    return ("Did not use it", NAIVE), ("Used it", MEASURED)


def _sides(cuts: Sequence[Cut]) -> list[tuple[float, Group, str]]:
    return [
        (cut.quantile + shift, group, colour)
        for cut in cuts
        for group, shift, colour in ((cut.low, -0.014, NAIVE), (cut.high, 0.014, MEASURED))
        if group
    ]


def _by_cut(axes: Axes, cuts: Sequence[Cut], label: str) -> Legend:
    axes.set_xticks([cut.quantile for cut in cuts], [f"{cut.quantile:.0%}" for cut in cuts])
    axes.set_xlabel("Quantile of predicted effect at which people are split")
    zero_line(axes)
    _in_units(axes, label)
    return _SIDES


@chart
def low_against_high(axes: Axes, cuts: Sequence[Cut]) -> Legend:
    """A weak instrument's interval can be endless, so the view is set first and such bars run off it."""
    groups = [
        (x, group, group.proxy_effect, colour) for x, group, colour in _sides(cuts) if group.proxy_effect
    ]
    ends = [[effect.low, effect.high] for _, _, effect, _ in groups] or [[-1, 1]]
    firm = [end for (_, group, effect, _) in groups if not group.weak for end in (effect.low, effect.high)]
    view = [0, *firm, np.quantile(np.min(ends, axis=1), 0.25), np.quantile(np.max(ends, axis=1), 0.75)]
    margin = 0.08 * (max(view) - min(view)) or 1
    bottom, top = min(view) - margin, max(view) + margin
    for x, group, effect, colour in groups:
        for low, high in group.interval:
            start, end = bottom if low is None else max(low, bottom), top if high is None else min(high, top)
            if start < end:
                axes.vlines(x, start, end, colour, linewidth=2, alpha=0.4)
        axes.plot(x, effect.value, "o", color=colour, markerfacecolor="white" if group.weak else colour)
    axes.set_ylim(bottom, top)
    return _by_cut(axes, cuts, "Effect of the proxy")


@chart
def intervention(axes: Axes, cuts: Sequence[Cut]) -> Legend:
    for x, group, colour in _sides(cuts):
        intervals(axes, [(x, group.intervention_effect)], colour)
    return _by_cut(axes, cuts, "Effect of the intervention")


@chart
def compliance(axes: Axes, fifths: Sequence[Group | None]) -> Legend:
    intervals(
        axes, [(place, group.compliance if group else None) for place, group in enumerate(fifths)], MEASURED
    )
    _by_fifth(axes)
    in_points(axes.yaxis, "Added use, points")
    return ()
