"""The charts of the feed's report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from causcf.evaluation.metrics import CalibrationBin, ItemComparison, Quantile
from causcf.evaluation.rdd_result import Balance, Discontinuity, JumpPoint
from causcf.evaluation.terms import Terms
from causcf.report.charts import (
    GREY,
    MEASURED,
    MODEL,
    NAIVE,
    Legend,
    chart,
    diagonal,
    in_points,
    in_whole_numbers,
    intervals,
    zero_line,
)
from causcf_core.statistics.homogeneity import BALANCED_BELOW

_ITEMS_IN_SCATTER = 600
_ITEM_COLOURS = "#2b6cb0", "#b83280", "#8a6d0b"


def _in_effect(axis: Axis, label: str, terms: Terms) -> None:
    in_points(axis, f"{label}, {terms.words.unit}", scale=terms.scale)


def _in_outcome(axis: Axis, label: str, terms: Terms) -> None:
    in_points(axis, label, "" if terms.has_amounts else "%", terms.scale)


@chart
def jump(axes: Axes, points: Sequence[JumpPoint], terms: Terms) -> Legend:
    lag, rate, baseline = np.array([(point.lag, point.rate, point.baseline) for point in points]).T
    for side in lag <= 0, lag > 0:
        axes.plot(lag[side], baseline[side], "--", color=GREY)
        axes.plot(lag[side], rate[side], "o-", color=MEASURED)
    axes.vlines(lag[lag == 0], baseline[lag == 0], rate[lag == 0], MEASURED, linewidth=7, alpha=0.3)
    axes.axvline(0.5, color=GREY, linewidth=0.9)
    for words, side, shift in ("seen", "right", -8), ("not seen", "left", 8):
        axes.annotate(words, (0.5, 1), (shift, -12), ("data", "axes fraction"), "offset points", ha=side)
    axes.margins(y=0.12)
    in_whole_numbers(axes.xaxis, "Slots past the last one seen")
    _in_outcome(axes.yaxis, terms.words.per_pair, terms)
    return ("Observed", MEASURED), ("Expected if not seen", GREY)


@chart
def effect_by_position(axes: Axes, result: Discontinuity, terms: Terms) -> Legend:
    intervals(axes, [(point.position, point.effect) for point in result.positions], MEASURED)
    axes.axhline(result.effect or 0, color=MEASURED, linewidth=1, linestyle="--")
    zero_line(axes)
    in_whole_numbers(axes.xaxis, "Position")
    _in_effect(axes.yaxis, "Effect", terms)
    return ()


def _frame_balance(axes: Axes) -> None:
    axes.axhline(BALANCED_BELOW, color=NAIVE, linewidth=1)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1.3 * BALANCED_BELOW))
    axes.set_ylabel("Standardised difference")
    in_whole_numbers(axes.xaxis, "Leave position")


def _plot_balance(axes: Axes, points: Sequence[Balance], colour: str, chance_colour: str) -> None:
    position = [point.position for point in points]
    axes.plot(position, [point.by_chance for point in points], "--", color=chance_colour, linewidth=1)
    axes.plot(position, [point.difference for point in points], ".-", color=colour, linewidth=1.3)


@chart
def balance(axes: Axes, points: Sequence[Balance]) -> Legend:
    _plot_balance(axes, points, MEASURED, GREY)
    _frame_balance(axes)
    return ("Observed", MEASURED), ("By chance alone", GREY), (f"The {BALANCED_BELOW} gate", NAIVE)


@chart
def item_balance(axes: Axes, by_item: Mapping[str, Sequence[Balance]]) -> Legend:
    legend = list(zip(by_item, _ITEM_COLOURS, strict=False))
    for item, colour in legend:
        _plot_balance(axes, by_item[item], colour, colour)
    _frame_balance(axes)
    return legend


def _naive_and_causal(items: Sequence[ItemComparison]) -> np.ndarray:
    """Measured effects come unshrunk, as the naive ones do, so that both show their noise."""
    return np.array(
        [(item.naive, item.causal if item.unshrunk is None else item.unshrunk) for item in items]
    ).T


def _causal_series(items: Sequence[ItemComparison]) -> tuple[str, str]:
    return ("Model", MODEL) if items[0].measured is None else ("Measured", MEASURED)


@chart
def effect_distributions(axes: Axes, items: Sequence[ItemComparison], terms: Terms) -> Legend:
    effects = _naive_and_causal(items)
    legend = ("Naive", NAIVE), _causal_series(items)
    low, high = np.quantile(effects, [0.005, 0.995])
    for values, (_, colour) in zip(effects, legend, strict=True):
        counts, edges = np.histogram(values.clip(low, high), 40, (min(low, 0), max(high, low + 1e-6)))
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.7)
    _in_effect(axes.xaxis, "Effect", terms)
    in_whole_numbers(axes.yaxis, "Items")
    return legend


@chart
def naive_against_causal(axes: Axes, items: Sequence[ItemComparison], terms: Terms) -> Legend:
    label, colour = _causal_series(items)
    naive, causal = _naive_and_causal(items[:_ITEMS_IN_SCATTER])
    axes.plot(naive, causal, "o", color=colour, alpha=0.45, markersize=4, markeredgewidth=0)
    axes.plot([0, np.median(naive)], [0, np.median(naive)], linestyle="none")  # keeps the diagonal in view
    zero_line(axes)
    diagonal(axes)
    _in_effect(axes.xaxis, "Naive effect", terms)
    _in_effect(axes.yaxis, f"{label} effect", terms)
    return ()


@chart
def quantiles(axes: Axes, groups: Sequence[Quantile], terms: Terms) -> Legend:
    places = range(1, len(groups) + 1)
    axes.plot(places, [group.predicted for group in groups], "D--", color=MODEL, linewidth=1)
    intervals(axes, [(at + 0.06, group.measured) for at, group in enumerate(groups, 1)], MEASURED)
    zero_line(axes)
    axes.set(
        xticks=places, xlim=(0.5, len(groups) + 0.5), xlabel="Quantile of predicted effect, lowest first"
    )
    _in_effect(axes.yaxis, "Effect", terms)
    return ("Measured", MEASURED), ("Predicted", MODEL)


@chart
def calibration(axes: Axes, bins: Sequence[CalibrationBin], terms: Terms) -> Legend:
    axes.plot(
        [part.predicted for part in bins], [part.observed for part in bins], "o-", color=MODEL, linewidth=1
    )
    intervals(axes, [(part.predicted, part.interval) for part in bins], MODEL)
    reach = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.set(xlim=(0, reach), ylim=(0, reach))
    diagonal(axes)
    _in_outcome(
        axes.xaxis, f"Predicted {terms.outcome if terms.has_amounts else 'chance of a purchase'}", terms
    )
    _in_outcome(axes.yaxis, terms.words.per_pair, terms)
    return ()
