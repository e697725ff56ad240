"""Whether the model's ranking holds up: does the measured effect rise with the predicted one?"""

import numpy as np

from causcf.evaluation.design import HELD_OUT, Design
from causcf.evaluation.effect_sums import EffectSums
from causcf.evaluation.metrics import Quantile, RankingTest, RankingVerdict
from causcf.evaluation.predictor import Predict
from causcf.evaluation.wording import points
from causcf_core.statistics.bands import band_edges
from causcf_core.statistics.jackknife import Estimate, slope, summarize

# A ranking with no sign of a trend fails only once a trend this steep is ruled out.
USEFUL_SLOPE = 0.5
_SAMPLE_PAIRS = 200_000
_PURCHASES_PER_QUANTILE = 4000  # each quantile fits a baseline of its own
_ROUNDING = 1e-7  # predictions closer than this differ by float32 arithmetic alone

_CANNOT_TELL = "Whether the model's ranking holds up cannot be told: "


def quantile_edges(design: Design, predict: Predict) -> np.ndarray:
    """From the first held-out shards, which hold a random sample of users. No outcome moves an edge."""
    sample: list[np.ndarray] = []
    for scored in design.score(predict, HELD_OUT):
        sample.append(scored.effect)
        if sum(map(len, sample)) >= _SAMPLE_PAIRS:
            break
    if not sample or np.ptp(effects := np.concatenate(sample)) < _ROUNDING:
        return np.empty(0)
    purchases = sum(shard.purchased for shard in design.manifest.shards_of(HELD_OUT))
    return band_edges(effects, min(max(purchases // _PURCHASES_PER_QUANTILE, 3), 10))


def judge_ranking(sums: EffectSums, suspect: bool) -> RankingTest:
    """`sums` are of the held-out days, labelled by quantile. `suspect` is the discontinuity's verdict."""
    pairs = sums.arms.pairs.sum(axis=(0, 2))
    if not pairs.any():
        return RankingTest(verdict="unknown", summary=_CANNOT_TELL + "no day is held out.")
    if len(pairs) == 1:
        summary = _CANNOT_TELL + "it predicts the same effect for every pair."
        return RankingTest(verdict="unknown", summary=summary)

    effects = sums.effects()
    measured = effects.measured if sums.margin else effects.weighted
    predicted = np.where(np.isfinite(effects.measured), effects.predicted_at_margin, effects.predicted)
    quantiles = tuple(
        Quantile(pairs=int(pairs[at]), predicted=predicted[0, at], measured=summarize(measured[:, at]))
        for at in np.flatnonzero(pairs)
    )
    trend = summarize(slope(measured, predicted))
    verdict: RankingVerdict = "unknown"
    if suspect:
        summary = _CANNOT_TELL + "the test rests on the same suspect logs."
    elif trend is None:
        summary = _CANNOT_TELL + "the held-out days hold too little to measure effects on."
    else:
        verdict = _verdict(trend)
        summary = _in_words(verdict, trend, quantiles, by_weighting=sums.margin is None)
    return RankingTest(verdict=verdict, summary=summary, quantiles=quantiles, slope=trend)


def _verdict(trend: Estimate) -> RankingVerdict:
    return "holds" if trend.low > 0 else "fails" if trend.high < USEFUL_SLOPE else "unknown"


def _in_words(
    verdict: RankingVerdict, trend: Estimate, quantiles: tuple[Quantile, ...], by_weighting: bool
) -> str:
    rise = (
        f"for each point more of predicted effect, the measured effect changes by {trend.value:+.2f} "
        f"(95% interval {trend.low:+.2f} to {trend.high:+.2f})"
    )
    if verdict == "unknown":
        return f"{_CANNOT_TELL}{rise}. Hold out more days with `test_from`."
    words = "The model's ranking " + ("holds up" if verdict == "holds" else "fails")
    words += " on held-out days" + (", if nothing hidden decides what is shown: " if by_weighting else ": ")
    lowest, highest = quantiles[0].measured, quantiles[-1].measured
    if verdict == "holds" and lowest and highest:
        words += (
            f"the pairs it ranks highest gain {points(highest.value)} points from being seen, and those it "
            f"ranks lowest {points(lowest.value)}."
        )
    else:
        words += f"{rise}."
    if verdict == "holds" and trend.high < 1:
        words += " It exaggerates the differences between pairs."
    return words
