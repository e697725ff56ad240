"""Levels, amounts and sampled controls, through real records and models that need no training."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from causcf.datasets import feed, store
from causcf.datasets.feed.sessions import buying, to_sessions
from causcf.datasets.feed.truth import Truth
from causcf.evaluation.predictor import Predictions, Predictor
from causcf.evaluation.rdd import LeaveRows, measure
from causcf.evaluation.terms import Terms
from causcf_core.records.items import read_items
from causcf_core.records.shards import read_shards
from causcf_core.settings import load_job
from pipelines.prepare import prepare
from tests.causcf.evaluation.stand_ins import Records
from tests.causcf.report.test_feed_report import Page

SIZE = {"users": 1500, "items": 120, "days": 3, "base_rate": 0.04, "effect": 0.05}


def by_row(terms, rows):
    """Arbitrary predictions for each item row, in the form that an export gives for such a job."""
    random = np.random.default_rng(1)
    chance = (
        0.02 + 0.05 * random.random((rows, 1)) + 0.1 * random.random((rows, 1)) * np.arange(len(terms.levels))
    )
    mean = chance * (1 + 30 * random.random((rows, 1))) if terms.has_amounts else chance

    def predict(sessions):
        p, y = chance[sessions.item_row], mean[sessions.item_row]
        amounts = (y[:, 0], y[:, 1]) if terms.has_amounts else (None, None)
        return Predictions(p[:, 0], p[:, 1], *amounts, y - y[:, :1] if len(terms.levels) > 2 else None)

    return Predictor(predict), chance, mean


def evaluate(job_file):
    """The metrics, and a row for each held-out pair."""
    job = load_job(job_file)
    manifest = prepare(job)
    items = read_items(job.records, manifest)
    predictor, chance, mean = by_row(Terms.of(manifest), len(items))
    frames = []
    for shard, sessions in read_shards(job.records, manifest):
        row, level = sessions.item_row, sessions.treatment
        columns = {
            "item": row,
            "level": level,
            "bought": sessions.outcome,
            "value": sessions.value.astype(float),
        }
        columns |= {"weight": 1.0 if sessions.weight is None else sessions.weight.astype(float)}
        columns |= {"chance": chance[row, level], "mean": mean[row, level], "held_out": shard.split == "test"}
        columns |= {f"effect{at}": mean[row, at] - mean[row, 0] for at in range(1, mean.shape[1])}
        frames.append(pd.DataFrame(columns))
    return Records(job, manifest, items).measure(predictor), pd.concat(frames)


def average(pairs, column, weight="weight"):
    return np.average(pairs[column], weights=pairs[weight])


def contrast(pairs, level, weight="weight"):
    return average(pairs[pairs.level == level], "value", weight) - average(
        pairs[pairs.level == 0], "value", weight
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_every_mean_is_weighted_and_in_amounts_for_each_level(tmp_path):
    kind = {
        "treatment": "count",
        "daily_sessions": 3,
        "shown_share": 0.05,
        "seen_only": True,
        "outcome": "amount",
    }
    metrics, everything = evaluate(store.simulate(tmp_path, store.Store(**SIZE | kind | {"items": 300})))
    pairs, averages = everything[everything.held_out].copy(), metrics.out_of_sample
    assert pairs.weight.max() > 2
    assert (averages.pairs, metrics.pairs) == approx((pairs.weight.sum(), everything.weight.sum()), abs=1)
    assert metrics.model_effect == approx(average(pairs, "effect1"))
    assert averages.model_on_treated.value == approx(average(pairs[pairs.level == 1], "effect1"))
    assert metrics.naive_effect == metrics.rdd.naive_effect == approx(contrast(everything, 1))
    assert [row.level for row in averages.levels] == ["1", "2", "3+"]
    for level, row in enumerate(averages.levels, 1):
        assert row.model_effect == approx(average(pairs, f"effect{level}"))
        assert row.naive.value == approx(contrast(pairs, level))

    assert metrics.amount_fit.overall.predicted == approx(average(pairs, "mean"))
    assert metrics.amount_fit.overall.observed == approx(average(pairs, "value"))
    low = pairs[pairs.level <= 1].assign(
        loss=lambda low: -np.log(np.where(low.bought, low.chance, 1 - low.chance))
    )
    assert metrics.fit.log_loss == approx(average(low, "loss"))
    assert metrics.fit.seen.observed == approx(average(low[low.level == 1], "bought"))
    for breakdown in metrics.breakdowns:
        if "tags" not in breakdown.column:
            sizes, effects = zip(*((part.pairs, part.predicted) for part in breakdown.segments), strict=True)
            assert np.average(effects, weights=sizes) == approx(average(everything, "effect1"), rel=1e-4)

    page = Page(metrics)
    assert "points" not in " ".join([page.text, metrics.summary, *page.charts])
    for words in "once in a day", "amount spent", "3+ views, +", "whole catalogue", "list only what was seen":
        assert words in page.text
        assert words in metrics.summary


def test_sampled_controls_give_the_figures_of_the_full_logs(tmp_path):
    kind = SIZE | {"daily_sessions": 2, "shown_share": 0.04}
    full, sampled = (
        evaluate(store.simulate(tmp_path / str(seen_only), store.Store(**kind, seen_only=seen_only)))[0]
        for seen_only in (False, True)
    )
    assert sampled.counts.pairs < 0.4 * full.counts.pairs

    def figures(metrics):
        held_out, fit = metrics.out_of_sample, metrics.fit
        effects = metrics.naive_effect, metrics.model_effect, held_out.naive.value, held_out.weighted.value
        return (
            *effects,
            fit.log_loss,
            fit.unseen.observed,
            fit.unseen.predicted,
            metrics.rdd.seen_elsewhere_share,
        )

    assert figures(sampled) == approx(figures(full), rel=0.05)
    naive = {item.item_id: item.naive for item in full.items}
    assert np.mean([abs(item.naive - naive[item.item_id]) for item in sampled.items]) < 0.005
    # A user's list is one part seen and five parts unseen, however many unseen purchases the records hold.
    one_to_five = (full.fit.seen.observed + 5 * full.fit.unseen.observed) / 6
    assert sampled.top_n[-1].precision.value == approx(one_to_five, rel=0.1)
    assert sampled.counts.purchased / sampled.counts.pairs > 2 * one_to_five


def test_named_treatments_stay_text(tmp_path):
    job = store.simulate(
        tmp_path, store.Store(**SIZE | {"users": 500}, treatment="named", outcome="quantity")
    )
    exposures = pd.read_parquet(tmp_path / "exposures.parquet")
    exposures.replace({"treatment": {"banner": "<script>"}}).to_parquet(tmp_path / "exposures.parquet")
    (tmp_path / "job.toml").write_text((tmp_path / "job.toml").read_text().replace("banner", "<script>"))
    text = Page(evaluate(job)[0]).text
    assert "giving an item “<script>” in place of “none” adds" in text
    assert "units to the quantity" in text


FEED = feed.Feed(sessions=40_000, users=10_000, slots=20, items=200, depth=7, effect=0.03, outcome="amount")


def test_the_discontinuity_in_amounts_is_near_the_truth_in_any_currency():
    chunks, truth = list(feed.draw_visits(FEED)), Truth(FEED)
    for visits in chunks:
        truth.add(visits)
    shards, leave_rows = (
        list(map(to_sessions, chunks)),
        LeaveRows(buying(chunks, True), buying(chunks, False)),
    )
    amounts = np.concatenate([sessions.amount for sessions in shards]).astype(float)

    def in_units_of(size):
        scaled = [type(part)(**vars(part) | {"amount": part.amount * size}) for part in shards]
        terms = Terms(outcome="amount", typical_amount=size * (amounts @ amounts) / amounts.sum())
        return measure(lambda: scaled, leave_rows, terms=terms)

    result, in_cents = in_units_of(1), in_units_of(128)
    assert result.effect == approx(truth.averages()["margin_effect"], rel=0.2)
    assert result.naive_effect == approx(truth.averages()["naive_effect"])
    assert result.purchase_effect.value == approx(0.03, rel=0.25)
    assert result.verdict == in_cents.verdict != "suspect"
    for name in "effect", "error", "paper_effect", "unseen_rate", "detectable_effect":
        assert getattr(in_cents, name) == approx(128 * getattr(result, name))
    assert "changes the amount spent on it by" in result.summary


def test_a_feeds_report_in_amounts(tmp_path):
    small = FEED.model_copy(
        update={"sessions": 12_000, "users": 3000, "items": 40, "effect": 0.06, "days": 3}
    )
    metrics, _ = evaluate(feed.simulate(tmp_path, small))
    assert metrics.within_sample.rdd.value == approx(metrics.rdd.effect, rel=0.3)
    truth = pd.read_parquet(tmp_path / "truth.parquet").groupby("item_id").ite.mean()
    items = [item for item in metrics.rdd.items if item.effect is not None]
    assert np.mean([item.low < truth[item.item_id] < item.high for item in items]) > 0.8
    page = Page(metrics)
    assert "to the amount spent on it" in page.text
    assert "points" not in " ".join(page.charts)
