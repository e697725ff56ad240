"""Whether the model's ranking holds up: does the measured effect rise with the predicted one?"""

import numpy as np

from causcf.evaluation.metrics import Quantile, RankingTest, RankingVerdict
from causcf.evaluation.quantiles import QuantileSums
from causcf.evaluation.terms import Terms
from causcf.evaluation.wording import decimal
from causcf_core.statistics.jackknife import Estimate, slope, summarize

# A ranking with no sign of a trend fails only once a trend this steep is ruled out.
USEFUL_SLOPE = 0.5

_CANNOT_TELL = "These logs cannot tell whether the model's ranking holds up: "


def judge_ranking(sums: QuantileSums, suspect: bool, terms: Terms) -> RankingTest:
    """`suspect` is the discontinuity's verdict."""
    pairs = sums.pairs
    if not pairs.any():
        return RankingTest(verdict="unknown", summary=_CANNOT_TELL + "no day is held out.")
    if len(pairs) == 1:
        summary = _CANNOT_TELL + "it predicts the same effect for every pair."
        return RankingTest(verdict="unknown", summary=summary)

    predicted, measured = sums.replicates()
    quantiles = tuple(
        Quantile(pairs=round(pairs[at]), predicted=predicted[0, at], measured=summarize(measured[:, at]))
        for at in np.flatnonzero(pairs)
    )
    trend = summarize(slope(measured, predicted))
    verdict: RankingVerdict = "unknown"
    if suspect:
        summary = _CANNOT_TELL + "the test would share their fault."
    elif trend is None:
        summary = _CANNOT_TELL + "the held-out days hold too little to measure effects on."
    else:
        verdict = _verdict(trend)
        summary = _in_words(verdict, trend, quantiles, sums.by_weighting, terms)
    return RankingTest(verdict=verdict, summary=summary, quantiles=quantiles, slope=trend)


def _verdict(trend: Estimate) -> RankingVerdict:
    return "holds" if trend.low > 0 else "fails" if trend.high < USEFUL_SLOPE else "unknown"


def _in_words(
    verdict: RankingVerdict,
    trend: Estimate,
    quantiles: tuple[Quantile, ...],
    by_weighting: bool,
    terms: Terms,
) -> str:
    interval = f"{decimal(trend.low)} to {decimal(trend.high)}"
    rise = f"each {'unit' if terms.has_amounts else 'point'} of predicted effect brings {interval} of "
    rise += "measured effect (95% interval)"
    if verdict == "unknown":
        return f"{_CANNOT_TELL}{rise}. Hold out more days with `test_from`."
    words = "The model's ranking " + ("holds up" if verdict == "holds" else "fails")
    words += " on held-out days" + (", if nothing hidden decides what is shown: " if by_weighting else ": ")
    lowest, highest = quantiles[0].measured, quantiles[-1].measured
    if verdict == "holds" and lowest and highest and highest.value > lowest.value:
        cause = terms.level(1) if terms.daily or terms.is_named else "being seen"
        words += (
            f"the pairs it ranks highest gain {terms.spell(highest.value)} from {cause}, and those it "
            f"ranks lowest {terms.number(lowest.value)}."
        )
    else:
        words += f"{rise}."
    if verdict == "holds" and trend.high < 1:
        words += " It exaggerates the differences between pairs."
    return words
