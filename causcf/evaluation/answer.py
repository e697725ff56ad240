"""The answer in words, which opens the report and is `Metrics.summary`."""

from dataclasses import dataclass
from typing import Literal

from causcf.evaluation.metrics import Averages, ModelMetrics
from causcf.evaluation.rdd_result import Discontinuity
from causcf.evaluation.wording import percent, points

Standing = Literal["trusted", "suspect", "underpowered", "assumed"]

MEANING = (
    "The effect is what one more impression adds to that item's purchases, given every other impression, for "
    "pairs that the ranker would serve. It does not add up to the feed's total worth, and it is not extra "
    "orders, since a switch between brands counts."
)


@dataclass(frozen=True)
class Answer:
    standing: Standing
    headline: str
    certainty: str
    naive: str
    model: str
    ranking: str

    def __str__(self) -> str:
        parts = self.headline, self.certainty, self.naive, self.model, self.ranking, MEANING
        return " ".join(filter(None, parts))


def main_averages(model: ModelMetrics) -> Averages:
    averages = model.out_of_sample or model.within_sample
    assert averages, "records hold at least one pair"
    return averages


def answer(model: ModelMetrics, discontinuity: Discontinuity, has_positions: bool) -> Answer:
    if not has_positions:
        return _without_positions(model, discontinuity.naive_effect)
    headline, certainty = _measured(discontinuity)
    return Answer(
        standing=discontinuity.verdict,
        headline=headline,
        certainty=certainty,
        naive=_naive_against_measured(discontinuity),
        model=_model_against_measured(model, discontinuity),
        ranking=model.ranking.summary,
    )


def _change(effect: float) -> str:
    size = f"{points(abs(effect), signed=False)} percentage points"
    return f"adds {size} to" if effect >= 0 else f"takes {size} from"


def _measured(result: Discontinuity) -> tuple[str, str]:
    if result.effect is None or result.low is None or result.high is None:
        return "These logs cannot tell what showing an item adds to its purchases.", result.summary
    interval = f"95% interval {points(result.low)} to {points(result.high)}"
    if result.verdict == "suspect":
        faults = " ".join(check.message for check in result.checks if check.status == "failed")
        return (
            "Do not rely on these figures: the logs fail a check.",
            f"{faults} Taken as they are, the logs give an effect of {points(result.effect)} percentage "
            f"points ({interval}), and the model learns from the same fault.",
        )

    trusted = result.verdict == "trusted"
    checks = (
        "Every check of the logs passed."
        if trusted
        else "No check failed, but logs of this size can only confirm an effect well above "
        f"{points(result.detectable_effect, signed=False)} points."
    )
    if result.low <= 0 <= result.high:
        return (
            "Showing an item makes no measurable difference to its purchases."
            if trusted
            else "These logs are too small to tell whether showing an item changes its purchases.",
            f"The estimate is {points(result.effect)} percentage points ({interval}). {checks}",
        )
    hedge = "" if trusted else "probably "
    return (
        f"Showing an item {hedge}{_change(result.effect)} its chance of being bought.",
        f"That is about one purchase {'more' if result.effect > 0 else 'fewer'} in every "
        f"{1 / abs(result.effect):,.0f} impressions ({interval} points). It is measured where users leave "
        f"the feed, and {percent(result.unseen_rate)} of the items there are bought anyway. {checks}",
    )


def _naive(naive: float | None) -> str:
    if naive is None:
        return "There is no naive figure, since served items were either all seen or all unseen."
    return f"The naive figure, seen items against unseen ones, is {points(naive)} points"


def _naive_against_measured(result: Discontinuity) -> str:
    naive, effect, low, high = result.naive_effect, result.effect, result.low, result.high
    words = _naive(naive)
    if naive is None:
        return words
    if effect is None or low is None or high is None or result.verdict == "suspect":
        return f"{words}. It includes what would have sold anyway, by an amount that these logs cannot tell."
    if naive < low:
        return f"{words}, which understates the effect by {points(effect - naive, signed=False)}."
    if naive <= high:
        return f"{words}, which is within that interval."
    if low > 0:
        return f"{words}: {naive / effect:.1f} times the effect. The rest would have sold anyway."
    return f"{words}, which overstates the effect by at least {points(naive - high, signed=False)}."


def _model_against_measured(model: ModelMetrics, result: Discontinuity) -> str:
    averages = main_averages(model)
    days = "held-out days" if model.out_of_sample else "the days it was trained on"
    words = f"The model's average effect on {days} is {points(averages.model_effect)} points."
    if result.verdict == "suspect":
        return words
    if (error := averages.error_at_margin) is None:
        return f"{words} There is no measurement on those days to check it against."
    interval = f"95% interval {points(error.low)} to {points(error.high)}"
    if error.low <= 0 <= error.high:
        return f"{words} Like for like, its error is within noise ({interval})."
    size, side = points(abs(error.value), signed=False), "high" if error.value > 0 else "low"
    return f"{words} Like for like, it is {size} points too {side} ({interval})."


def _without_positions(model: ModelMetrics, naive: float | None) -> Answer:
    averages = main_averages(model)
    effect, weighted = averages.model_effect, averages.weighted
    days = "the held-out days" if model.out_of_sample else "the training days"
    certainty = (
        "These logs have no leave positions, so there is no discontinuity to measure. Any estimate rests on "
        "ignorability: that the features explain everything that decides both what is shown and what is "
        "bought. The logs cannot test that, and no interval here allows for it."
    )
    if weighted is None:
        headline = "These logs cannot tell what showing an item adds to its purchases."
        check = (
            f"The model's average effect is {points(effect)} points, but {days} hold too few users or "
            "purchases, seen and unseen, to check it."
        )
    else:
        headline = f"By the model's estimate, showing an item {_change(effect)} its chance of being bought."
        check = (
            f"Weighting {days} by how often each item is shown gives {points(weighted.value)} points "
            f"(95% interval {points(weighted.low)} to {points(weighted.high)}), with no model."
        )
    comparison = _naive(naive)
    if naive is not None:
        comparable = weighted and effect > 0 and naive > 0
        comparison += f": {naive / effect:.1f} times the model's." if comparable else "."
    standing: Standing = "assumed" if weighted else "underpowered"
    return Answer(standing, headline, certainty, comparison, check, model.ranking.summary)
