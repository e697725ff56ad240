"""The answer in words, which opens the report and is `Metrics.summary`."""

from dataclasses import dataclass
from typing import Literal

from causcf.evaluation.metrics import Averages, ModelMetrics
from causcf.evaluation.rdd_result import Discontinuity
from causcf.evaluation.terms import Terms
from causcf.evaluation.wording import percent

Standing = Literal["trusted", "suspect", "underpowered", "assumed"]


@dataclass(frozen=True)
class Answer:
    standing: Standing
    headline: str
    certainty: str
    naive: str
    model: str
    ranking: str
    meaning: str
    levels: str = ""

    def __str__(self) -> str:
        parts = self.headline, self.levels, self.certainty, self.naive, self.model, self.ranking, self.meaning
        return " ".join(filter(None, parts))


def main_averages(model: ModelMetrics) -> Averages:
    averages = model.out_of_sample or model.within_sample
    assert averages, "records hold at least one pair"
    return averages


def answer(model: ModelMetrics, discontinuity: Discontinuity, has_positions: bool, terms: Terms) -> Answer:
    if not has_positions:
        return _without_positions(model, discontinuity.naive_effect, terms)
    headline, certainty = _measured(discontinuity, terms)
    return Answer(
        standing=discontinuity.verdict,
        headline=headline,
        certainty=certainty,
        naive=_naive_against_measured(discontinuity, terms),
        model=_model_against_measured(model, discontinuity, terms),
        ranking=model.ranking.summary,
        meaning=terms.meaning,
    )


def _change(effect: float, terms: Terms) -> str:
    size, target = terms.spell(abs(effect), signed=False, long=True), terms.words.target
    return f"adds {size} to {target}" if effect >= 0 else f"takes {size} from {target}"


def _interval(low: float, high: float, terms: Terms) -> str:
    return f"95% interval {terms.number(low)} to {terms.number(high)}"


def _cannot_tell(terms: Terms) -> str:
    return f"These logs cannot tell what {terms.action} adds to its purchases."


def _measured(result: Discontinuity, terms: Terms) -> tuple[str, str]:
    if result.effect is None or result.low is None or result.high is None:
        return _cannot_tell(terms), result.summary
    interval = _interval(result.low, result.high, terms)
    effect = terms.spell(result.effect, long=not terms.has_amounts)
    if result.verdict == "suspect":
        faults = " ".join(check.message for check in result.checks if check.status == "failed")
        return (
            "Do not rely on these figures: the logs fail a check.",
            f"{faults} Taken as they are, the logs give an effect of {effect} ({interval}), and the model "
            "learns from the same fault.",
        )

    trusted = result.verdict == "trusted"
    checks = (
        "Every check of the logs passed."
        if trusted
        else "No check failed, but logs of this size can only confirm an effect well above "
        f"{terms.spell(result.detectable_effect, signed=False)}."
    )
    if result.low <= 0 <= result.high:
        target = terms.words.target if terms.has_amounts else "its purchases"
        return (
            f"Showing an item makes no measurable difference to {target}."
            if trusted
            else f"These logs are too small to tell whether showing an item changes {target}.",
            f"The estimate is {effect} ({interval}). {checks}",
        )
    if terms.has_amounts:
        size = f"for each impression ({interval})"
        anyway = f"an item there sells {terms.rate(result.unseen_rate)} anyway"
    else:
        size = f"about one purchase {'more' if result.effect > 0 else 'fewer'} in every "
        size += f"{1 / abs(result.effect):,.0f} impressions ({interval} points)"
        anyway = f"{percent(result.unseen_rate)} of the items there are bought anyway"
    return (
        f"Showing an item {'' if trusted else 'probably '}{_change(result.effect, terms)}.",
        f"That is {size}. It is measured where users leave the feed, and {anyway}. {checks}",
    )


def _naive(naive: float | None, terms: Terms) -> str:
    if naive is None:
        return "There is no naive figure, since served items were either all seen or all unseen."
    return f"The naive figure, {terms.contrast}, is {terms.spell(naive)}"


def _naive_against_measured(result: Discontinuity, terms: Terms) -> str:
    naive, effect, low, high = result.naive_effect, result.effect, result.low, result.high
    words = _naive(naive, terms)
    if naive is None:
        return words
    if effect is None or low is None or high is None or result.verdict == "suspect":
        return f"{words}. It includes what would have sold anyway, by an amount that these logs cannot tell."
    if naive < low:
        return f"{words}, which understates the effect by {terms.number(effect - naive, signed=False)}."
    if naive <= high:
        return f"{words}, which is within that interval."
    if low > 0:
        return f"{words}: {naive / effect:.1f} times the effect. The rest would have sold anyway."
    return f"{words}, which overstates the effect by at least {terms.number(naive - high, signed=False)}."


def _model_against_measured(model: ModelMetrics, result: Discontinuity, terms: Terms) -> str:
    averages = main_averages(model)
    days = "held-out days" if model.out_of_sample else "the days it was trained on"
    words = f"The model's average effect on {days} is {terms.spell(averages.model_effect)}."
    if model.caveat:
        words += f" No item is supported, because on the training days {model.caveat}"
    if result.verdict == "suspect":
        return words
    if (error := averages.error_at_margin) is None:
        return f"{words} There is no measurement on those days to check it against."
    interval = _interval(error.low, error.high, terms)
    if error.low <= 0 <= error.high:
        return f"{words} Like for like, its error is within noise ({interval})."
    size, side = terms.spell(abs(error.value), signed=False), "high" if error.value > 0 else "low"
    return f"{words} Like for like, it is {size} too {side} ({interval})."


def _without_positions(model: ModelMetrics, naive: float | None, terms: Terms) -> Answer:
    averages = main_averages(model)
    effect, weighted = averages.model_effect, averages.weighted
    days = "the held-out days" if model.out_of_sample else "the training days"
    certainty = (
        f"{terms.why_no_discontinuity} Any estimate rests on ignorability: that the features explain "
        "everything that decides both what is shown and what is bought. The logs cannot test that, and no "
        "interval here allows for it."
    )
    if weighted is None:
        headline = _cannot_tell(terms)
        check = (
            f"The model's average effect is {terms.spell(effect)}, but {days} hold too few users or "
            "purchases, seen and unseen, to check it."
        )
    else:
        headline = f"By the model's estimate, {terms.action} {_change(effect, terms)}."
        check = (
            f"Weighting {days} by how often each item is shown gives {terms.spell(weighted.value)} "
            f"({_interval(weighted.low, weighted.high, terms)}), with no model."
        )
    if terms.weighted and averages.model_on_treated:
        on_treated = terms.spell(averages.model_on_treated.value)
        check += f" The model's effect on the pairs that were treated is {on_treated}."
    comparison = _naive(naive, terms)
    if naive is not None:
        comparable = weighted and effect > 0 and naive > 0
        comparison += f": {naive / effect:.1f} times the model's." if comparable else "."
    each = (
        f"{terms.level(at)}, {terms.spell(level.model_effect)}" for at, level in enumerate(averages.levels, 1)
    )
    levels = f"The model's effects against {terms.level(0)}: {'; '.join(each)}." if averages.levels else ""
    standing: Standing = "assumed" if weighted else "underpowered"
    return Answer(
        standing, headline, certainty, comparison, check, model.ranking.summary, terms.meaning, levels
    )
