"""One model's metrics, from one pass over the records."""

from collections.abc import Callable

from causcf.evaluation.design import HELD_OUT, Design, Scored
from causcf.evaluation.effect_sums import EffectSums
from causcf.evaluation.fit import FitSums
from causcf.evaluation.metrics import ModelMetrics
from causcf.evaluation.predictor import Predict
from causcf.evaluation.quantiles import QuantileSums, quantile_edges
from causcf.evaluation.ranking_verdict import judge_ranking
from causcf.evaluation.top_n import TopNSums
from causcf_core.records.manifest import TRAINING_DAYS


def assess(
    design: Design, predict: Predict, suspect: bool = False, watch: Callable[[Scored], None] = lambda _: None
) -> ModelMetrics:
    """`suspect` is the discontinuity's verdict. `watch` sees each scored shard once."""
    within = EffectSums.empty(design)
    for scored in design.score(predict, TRAINING_DAYS):
        within.add(scored)
        watch(scored)

    held_out, by_quantile = (
        EffectSums.empty(design),
        QuantileSums(design, quantile_edges(design, predict)),
    )
    top_n, fit = TopNSums.empty(), FitSums(design.terms)
    for scored in design.score(predict, HELD_OUT):
        held_out.add(scored)
        by_quantile.add(scored)
        top_n.add(scored, scored.effect)
        fit.add(scored)
        watch(scored)

    return ModelMetrics(
        within_sample=within.averages(),
        out_of_sample=held_out.averages(),
        top_n=top_n.describe(),
        fit=fit.of_purchases(),
        amount_fit=fit.of_amounts(),
        ranking=judge_ranking(by_quantile, suspect, design.terms),
    )
