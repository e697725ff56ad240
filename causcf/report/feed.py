"""`report.html` for a feed. It shows nothing that `metrics.json` and `comparison.json` lack."""

from typing import Any

from causcf.comparison.results import Comparison, current_comparison
from causcf.comparison.tables import tables
from causcf.evaluation import advantages, catalogue, outputs
from causcf.evaluation.answer import answer, main_averages
from causcf.evaluation.metrics import Metrics
from causcf.evaluation.ranking_verdict import USEFUL_SLOPE
from causcf.report import feed_charts, page
from causcf_core import files
from causcf_core.settings import Job


def write_report(job: Job, metrics: Metrics | None) -> None:
    """With the last comparison, while it is up to date."""
    files.write_atomic(outputs.report_path(job), feed_report(metrics, current_comparison(job)))


def feed_report(metrics: Metrics | None, comparison: Comparison | None = None) -> str:
    compared: dict[str, Any] = {
        "comparison": comparison,
        "comparison_tables": tables(comparison) if comparison else [],
    }
    if not metrics:
        return page.render("comparison.html", **compared)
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
        **compared,
    )
