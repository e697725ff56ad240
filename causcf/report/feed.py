"""`report.html` for a feed. It is drawn from `Metrics` alone, so it shows nothing that the JSON lacks."""

from causcf.evaluation import advantages, catalogue
from causcf.evaluation.answer import answer, main_averages
from causcf.evaluation.metrics import Metrics
from causcf.evaluation.ranking_verdict import USEFUL_SLOPE
from causcf.report import feed_charts, page


def feed_report(metrics: Metrics) -> str:
    return page.render(
        "feed.html",
        number=metrics.terms.number,
        terms=metrics.terms,
        metrics=metrics,
        rdd=metrics.rdd,
        averages=main_averages(metrics),
        answer=answer(metrics, metrics.rdd, metrics.has_positions, metrics.terms),
        charts=feed_charts,
        useful_slope=USEFUL_SLOPE,
        least_item_pairs=catalogue.MIN_PAIRS,
        least_group_pairs=advantages.MIN_PAIRS,
    )
