"""Each metric against pandas, on records in several shards."""

import zlib

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx

from causcf.evaluation.predictor import Predictor
from causcf_core.errors import RunError
from causcf_core.margin.sums import margin_effect
from tests.causcf.evaluation.stand_ins import FEED, by_item, item_truth, simulated_pairs, write_records

PLANS = np.array(["free", "paid", "paid", None])[np.arange(FEED.users) % 4]
USERS = pa.table({"age": np.arange(FEED.users, dtype="f4") % 50, "plan": pa.array(PLANS, pa.string())})
ITEMS = pa.table({"tags": [["odd", "any", "odd"] if item % 2 else ["any"] for item in range(FEED.items)]})


def gap(pairs, weight=None):
    seen, unseen = (
        np.average(arm.outcome, weights=arm[weight] if weight else None)
        for arm in (pairs[pairs.seen], pairs[~pairs.seen])
    )
    return seen - unseen


def with_weights(pairs, stratum):
    training = pairs[~pairs.held_out]
    overall = (training.seen.sum() + 0.5) / (len(training) + 1)
    shares = training.groupby(stratum).seen.agg(lambda seen: (seen.sum() + 2 * overall) / (len(seen) + 2))
    chance = pairs[stratum].map(shares).fillna(overall)
    clipped = chance.clip(0.02, 0.98)
    return pairs.assign(weight=1 / clipped.where(pairs.seen, 1 - clipped), clipped=chance != clipped)


@pytest.fixture(scope="module")
def pairs():
    pairs = simulated_pairs()
    base, effect = item_truth(pairs)
    # Paying users gain twice as much from item 3.
    effect = effect[pairs.item] * np.where((PLANS[pairs.user] == "paid") & (pairs.item == 3), 2, 1)
    return with_weights(pairs.assign(base=base[pairs.item], effect=effect), "position")


@pytest.fixture(scope="module")
def model(pairs):
    base, effect = item_truth(pairs)

    def predict(sessions):
        item = sessions.item_row
        paid = (np.array(sessions.user_features["plan"].to_pylist()) == "paid")[sessions.session_of_pair]
        return base[item], base[item] + effect[item] * np.where(paid & (item == 3), 2, 1)

    return Predictor(predict)


@pytest.fixture(scope="module")
def records(tmp_path_factory, pairs):
    return write_records(tmp_path_factory.mktemp("feed"), pairs, shards=3, users=USERS, items=ITEMS)


@pytest.fixture(scope="module")
def metrics(records, model):
    return records.measure(model)


@pytest.mark.parametrize("held_out", [False, True])
def test_averages(pairs, records, metrics, held_out):
    own, found = (
        pairs[pairs.held_out == held_out],
        metrics.out_of_sample if held_out else metrics.within_sample,
    )
    measured = margin_effect(records.job.records, records.manifest, ["test" if held_out else "train"])
    assert (found.pairs, found.purchases) == (len(own), own.outcome.sum())
    assert found.model.value == approx(own.effect.mean())
    assert found.naive.value == approx(gap(own))
    assert found.weighted.value == approx(gap(own, "weight"))
    assert found.clipped_share == approx(own.clipped.mean())
    assert vars(found.rdd) == approx(vars(measured))
    assert found.absolute_error == approx(abs(measured.value - own.effect.mean()))
    assert found.error_at_margin.value == approx(found.model_at_margin.value - measured.value)
    assert abs(found.error_at_margin.value) < 3 * found.error_at_margin.error


def test_the_headline_figures(pairs, metrics):
    assert metrics.model_effect == approx(pairs[pairs.held_out].effect.mean())
    assert metrics.naive_effect == approx(gap(pairs))
    assert f"{metrics.naive_effect / metrics.rdd.effect:.1f} times the effect" in metrics.summary
    assert "given every other impression" in metrics.summary


def test_errors_are_clustered_by_user(pairs, metrics):
    own = pairs[pairs.held_out]
    group = own.user.map(lambda user: zlib.crc32(f"u{user}".encode()) % 50)
    without = [gap(own[group != left_out]) for left_out in range(50)]
    assert metrics.out_of_sample.naive.error == approx(np.std(without) * 49**0.5)


def test_top_n(tmp_path, pairs, model):
    own = with_weights(pairs[pairs.user < 250], "position")
    found = write_records(tmp_path, own, users=USERS).measure(model).top_n
    assert [row.n for row in found] == [10, 30, 50, None]
    users = [
        (served, served.groupby("item").effect.mean().nlargest(99).index)
        for _, served in own[own.held_out].groupby("user")
    ]
    for row in found:
        tops = [served[served.item.isin(ranked[: row.n])] for served, ranked in users]
        both = [top for top in tops if top.seen.nunique() == 2]
        assert row.users == len(tops)
        assert row.uplift.value == approx(np.mean([gap(top) for top in both]))
        assert row.uplift_snips.value == approx(np.mean([gap(top, "weight") for top in both]))
        assert row.precision.value == approx(np.mean([top.outcome.mean() for top in tops]))
        assert row.skipped_share == approx(1 - len(both) / len(tops))
        assert row.unranked_share == approx(np.mean([len(ranked) <= (row.n or 99) for _, ranked in users]))
        assert row.clipped_share == approx(sum(top.clipped.sum() for top in tops) / sum(map(len, tops)))


def test_log_loss_and_calibration(pairs, metrics):
    own, fit = pairs[pairs.held_out], metrics.fit
    predicted = own.base + own.effect * own.seen
    assert fit.log_loss == approx(-np.log(predicted.where(own.outcome, 1 - predicted)).mean())
    assert fit.log_loss < fit.constant_log_loss
    assert fit.seen.predicted == approx(predicted[own.seen].mean())
    assert fit.unseen.observed == approx(own.outcome[~own.seen].mean())
    order = np.split(np.argsort(predicted.to_numpy()), np.cumsum([part.pairs for part in fit.bins])[:-1])
    assert [part.observed for part in fit.bins] == approx([own.outcome.iloc[rows].mean() for rows in order])
    assert [part.predicted for part in fit.bins] == approx([predicted.iloc[rows].mean() for rows in order])


def test_quantiles_measure_their_true_effects(pairs, metrics):
    own, quantiles = pairs[pairs.held_out].sort_values("effect"), metrics.ranking.quantiles
    ends = np.cumsum([quantile.pairs for quantile in quantiles])
    assert ends[-1] == len(own)
    for quantile, truth in zip(
        quantiles, np.split((own.p_treated - own.p_control).to_numpy(), ends[:-1]), strict=True
    ):
        assert abs(quantile.measured.value - truth.mean()) < 3 * quantile.measured.error < 0.04
        assert quantile.predicted == approx(truth.mean(), abs=0.01)


def test_the_ranking_verdict(pairs, records, metrics):
    base, effect = item_truth(pairs)
    assert metrics.ranking.verdict == "holds"
    assert records.measure(by_item(base, effect.max() - effect)).ranking.verdict == "fails"
    assert records.measure(by_item(base, np.arange(len(base)) % 3 * 1e-4)).ranking.slope.error > 1
    flat = records.measure(by_item(base, 0.01)).ranking
    assert flat.verdict == "unknown"
    assert "same effect for every pair" in flat.summary


def test_effects_by_column(pairs, metrics):
    found = {
        (part.column, segment.label): segment for part in metrics.breakdowns for segment in part.segments
    }
    members = {
        ("plan", "paid"): PLANS[pairs.user] == "paid",
        ("plan", "missing"): pairs.user % 4 == 3,
        ("tags", "odd"): pairs.item % 2 == 1,
        ("tags", "any"): pairs.item >= 0,
    }
    for key, member in members.items():
        own, segment = pairs[member], found[key]
        assert (segment.pairs, segment.predicted, segment.naive) == approx(
            (len(own), own.effect.mean(), gap(own))
        )
        assert (
            abs(segment.measured.value - (own.p_treated - own.p_control).mean()) < 3 * segment.measured.error
        )
    assert sum(segment.pairs for (column, _), segment in found.items() if column == "age") == len(pairs)


def test_chosen_columns(records, model):
    metrics = records.measure(model, ["age"])
    assert {part.column for part in metrics.breakdowns + metrics.advantages} == {"age"}


def test_advantage_items(pairs, metrics):
    (group,) = (group for group in metrics.advantages if group.label == "paid")
    own = pairs[pairs.item == 3]
    paid = PLANS[own.user] == "paid"
    assert [item.item_id for item in group.items] == ["i003"]
    assert (group.items[0].in_group, group.items[0].in_rest) == approx(
        (own.effect[paid].mean(), own.effect[~paid].mean())
    )


def test_overstated_items(pairs, metrics):
    measured = {item.item_id: item.effect for item in metrics.rdd.items}
    gaps = [
        gap(pairs[pairs.item == int(item.item_id[1:])]) - measured[item.item_id]
        for item in metrics.most_overstated
    ]
    assert gaps == sorted(gaps, reverse=True) != []
    assert gaps == approx([item.naive - item.causal for item in metrics.most_overstated])


def test_logs_without_positions(tmp_path, pairs, model):
    changed = pairs.assign(seen=(pairs.seen & (pairs.item != 0)) | pairs.item.isin([1, 2]))
    metrics = write_records(tmp_path, changed, positions=False, users=USERS).measure(model)
    held_out = with_weights(changed, "item")[changed.held_out]
    assert metrics.out_of_sample.weighted.value == approx(gap(held_out, "weight"))
    assert metrics.out_of_sample.clipped_share == approx(held_out.clipped.mean())
    assert metrics.out_of_sample.rdd is None
    assert "ignorability" in metrics.summary
    assert "if nothing hidden" in metrics.ranking.summary

    overlap, new = metrics.overlap, FEED.items - FEED.old_items
    assert (overlap.never_treated, overlap.always_treated, overlap.new) == (1, 2, new)
    assert overlap.supported == FEED.old_items - 3
    assert overlap.supported_share == approx(changed.item.between(3, FEED.old_items - 1).mean())


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [
            leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)
        ]
    return [value]


def test_sums_add_across_shards(tmp_path, pairs, model, metrics):
    whole = write_records(tmp_path, pairs, shards=1, users=USERS, items=ITEMS).measure(model)
    assert leaves(whole.model_dump(mode="json", exclude={"rdd"})) == approx(
        leaves(metrics.model_dump(mode="json", exclude={"rdd"}))
    )


def test_predictions_must_be_probabilities(records):
    with pytest.raises(RunError, match="not a probability"):
        records.measure(by_item(np.full(FEED.items, np.nan), 0))
