import functools
import json
from dataclasses import astuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from causcf.datasets.feed import Feed, draw_visits
from causcf.datasets.feed.sessions import buying, to_sessions
from causcf.datasets.feed.truth import Truth
from causcf.datasets.feed.visits import mislog
from causcf.evaluation.rdd import LeaveRows, measure
from causcf.evaluation.rdd_items import StudiedItems
from causcf.evaluation.rdd_window import WindowSums
from causcf_core.margin.slots import MAX_SLOTS, Slots
from causcf_core.margin.sums import MarginSums
from causcf_core.records.manifest import Buying
from causcf_core.records.sessions import Sessions
from causcf_core.statistics.jackknife import GROUPS, slope, summarize, user_groups

# A large effect, so that few sessions give the checks their power.
STRONG = Feed(sessions=25_000, users=12_000, slots=24, items=200, depth=8, effect=0.03)


@functools.cache
def draw(feed):
    chunks, truth = list(draw_visits(feed)), Truth(feed)
    for visits in chunks:
        truth.add(visits)
    return chunks, truth.averages()["margin_effect"]


def table(feed=STRONG):
    """One row a pair."""
    frames = []
    for visits in draw(feed)[0]:
        row, slot = np.indices(visits.item.shape).reshape(2, -1)
        sessions = {"session": visits.session, "user": visits.user, "leave": visits.leave_position}
        pairs = {"item": visits.item, "bought": visits.outcome, "before": visits.bought_before}
        pairs["ite"] = visits.p_treated - visits.p_control
        columns = {name: values[row] for name, values in sessions.items()} | {"position": slot + 1}
        frames.append(pd.DataFrame(columns | {name: values.ravel() for name, values in pairs.items()}))
    return pd.concat(frames, ignore_index=True)


def shard(pairs):
    first = np.flatnonzero(~pairs.session.duplicated())
    heads = pairs.iloc[first]
    return Sessions(
        session_id=pa.array(heads.session).cast(pa.string()),
        user_id=pa.array(heads.user).cast(pa.string()),
        time=np.zeros(len(first), np.int64),
        leave_position=heads.leave.to_numpy("i4"),
        user_features=pa.table({}),
        offsets=np.append(first, len(pairs)),
        item_row=pairs["item"].to_numpy("i4"),
        treatment=(pairs.position <= pairs.leave).to_numpy("u1"),
        outcome=pairs.bought.to_numpy("u1"),
        bought_before=pairs.before.to_numpy("u1"),
        seen_elsewhere=(pairs.position > pairs.leave + 10).to_numpy("u1"),
        position=pairs.position.to_numpy("i4"),
    )


def study(pairs, items=0, **options):
    shards = [shard(pairs)] if len(pairs) else []
    studied = StudiedItems([str(item) for item in range(items)], np.arange(items)) if items else None
    return measure(lambda: shards, LeaveRows(Buying(), Buying()), studied, **options)


def margin_sums(pairs, slots):
    sums = MarginSums.empty(slots)
    sums.add(slots.place(shard(pairs)))
    return sums


def jackknife(statistic, pairs):
    """The slow way: drop each group's rows and start again."""
    group = user_groups(pairs.user.astype(str))
    values = [statistic(pairs[group != dropped]) for dropped in range(GROUPS)]
    return statistic(pairs), np.std(values) * (GROUPS - 1) ** 0.5


@pytest.fixture(scope="module")
def pairs():
    return table()


@pytest.fixture(scope="module")
def few(pairs):
    return pairs[(pairs.session < 1200) & (pairs.position <= 12)]


def test_the_papers_estimate_matches_a_slow_reference(few):
    def adjacent(rows):
        rows = rows[rows.leave < 12]
        return (
            rows.bought[rows.position == rows.leave].mean()
            - rows.bought[rows.position == rows.leave + 1].mean()
        )

    assert astuple(study(few).paper)[:2] == pytest.approx(jackknife(adjacent, few))


def test_fixed_effects_match_a_slow_reference(few):
    def regression(rows):
        reach = np.minimum(np.minimum(rows.leave, 12 - rows.leave), 3)
        rows = rows[(rows.position > rows.leave - reach) & (rows.position <= rows.leave + reach)]
        terms = pd.get_dummies(rows.position).assign(seen=rows.position <= rows.leave, bought=rows.bought)
        terms = terms.astype(float)
        within = (terms - terms.groupby(rows.session).transform("mean")).to_numpy()
        return np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=1e-8)[0][-1]

    assert astuple(study(few).fixed_effects)[:2] == pytest.approx(jackknife(regression, few), rel=1e-4)


def test_the_default_matches_a_pair_by_pair_reference(few):
    slots = Slots(np.arange(1, 13))

    def forward(rows):
        margin, total, weights = margin_sums(rows, slots).fit(), 0, 0
        rates = margin.baseline.rates(np.append(margin.scores[0, :12], margin.scores[1, 12])[:, None])[0]
        for position, served in rows.groupby("position"):
            saw, missed = served[served.leave >= position], (served.leave == position - 1).sum()
            weight = missed * len(saw) / (missed + len(saw))
            total += weight * (saw.bought - rates[saw.leave.clip(upper=12), position - 1]).mean()
            weights += weight
        return total / weights

    result, (value, error) = study(few), jackknife(forward, few)
    assert result.effect == pytest.approx(value)
    # The fast replicates keep the depth scores and the slots' rarity of the whole.
    assert result.error == pytest.approx(error, rel=0.05)


def test_algorithm_1_matches_a_slow_reference(pairs):
    pairs = pairs.assign(item=pairs["item"] % 20)
    vectors = np.random.default_rng(0).normal(size=(STRONG.sessions, 3))
    result = study(pairs, items=21, user_vectors=lambda sessions: vectors)
    near = pairs[(pairs.position - pairs.leave).isin([0, 1]) & (pairs.leave < 24)]
    for item, rows in near.groupby("item"):
        weights, effects = [], []
        for cutoff, cell in rows.groupby("leave"):
            arms = cell[cell.position == cutoff], cell[cell.position > cutoff]
            saw, missed = (vectors[arm.session] for arm in arms)
            if min(len(saw), len(missed)) > 1:
                spread = np.sqrt((saw.var(axis=0, ddof=1) + missed.var(axis=0, ddof=1)) / 2)
                if np.mean(np.abs(saw.mean(axis=0) - missed.mean(axis=0)) / spread) < 0.1:
                    weights.append(len(cell))
                    effects.append(arms[0].bought.mean() - arms[1].bought.mean())
        expected = pytest.approx(np.average(effects, weights=weights)) if weights else "not estimable"
        assert result.items[item].paper_effect == expected
    assert (result.items[20].paper_effect, result.items[20].effect) == ("not estimable", None)


def test_balance_shows_users_who_differ_at_one_position(pairs):
    leave = pairs.groupby("session").leave.first().to_numpy()
    vectors = np.random.default_rng(0).normal(size=(len(leave), 8)) + (leave >= 6)[:, None]
    balance = study(pairs, items=200, user_vectors=lambda sessions: vectors).balance
    assert [point.position for point in balance if point.difference > 3 * point.by_chance] == [6]


def test_item_effects_are_shrunk_and_cover_the_truth(pairs):
    items = pd.DataFrame([item.model_dump() for item in study(pairs, items=200).items])
    seen = pairs.position <= pairs.leave
    truth = pairs[seen].groupby("item").ite.mean()
    assert (items.effect - truth).std() < min((items.unshrunk_effect - truth).std(), truth.std())
    assert truth.between(items.low, items.high).mean() > 0.85
    rates = pairs.groupby([seen, "item"]).bought.mean()
    np.testing.assert_allclose(items.naive_effect, rates[True] - rates[False])


def test_sums_add_across_shards_that_split_users(few):
    slots, parts = Slots(np.arange(1, 13)), [few, few[few.session % 3 == 0], few[few.session % 3 > 0]]
    for kind in MarginSums, WindowSums:
        whole, first, second = sums = [kind.empty(slots) for _ in parts]
        for total, part in zip(sums, parts, strict=True):
            total.add(slots.place(shard(part)))
        for name, added in vars(first + second).items():
            if name != "slots":
                np.testing.assert_allclose(added, getattr(whole, name), atol=1e-9)


def test_labels_give_each_subsets_effect_and_mean_value(pairs):
    slots, label = (
        Slots(np.arange(1, 25)),
        pd.qcut(pairs.groupby("item").ite.transform("mean"), 4, labels=False),
    )
    sums = MarginSums.empty(slots, labels=4, values=2)
    values = np.column_stack([pairs.ite, np.ones(len(pairs))])
    sums.add(slots.place(shard(pairs)), labels=label.replace(1, -1).to_numpy(), values=values)
    effects, means = sums.replicates()
    assert summarize(effects[:, 1]) is None
    for kept in 0, 2, 3:
        error = summarize(effects[:, kept] - means[:, kept, 0])
        assert abs(error.value) < 3 * error.error
        np.testing.assert_allclose(means[:, kept, 1], 1)
    trend = summarize(slope(effects, means[:, :, 0]))
    assert 0.5 < trend.low < 1 < trend.high


def test_the_true_margin_effect_is_the_mean_on_the_estimates_weights(pairs):
    slots = Slots(np.arange(1, 25))
    sums = MarginSums.empty(slots, values=1)
    sums.add(slots.place(shard(pairs)), values=pairs[["ite"]].to_numpy())
    assert sums.replicates()[1][0, 0, 0] == pytest.approx(draw(STRONG)[1])


def test_a_sound_feed_is_trusted(pairs):
    result = study(pairs)
    assert result.verdict == "trusted"
    assert result.low < draw(STRONG)[1] < result.high < result.naive_effect
    assert sum(point.weight for point in result.positions) == pytest.approx(1)
    assert [point.lag for point in result.jump if point.excess.value > 0.015] == list(range(-7, 1))
    unseen = pairs[pairs.position > pairs.leave]
    assert result.seen_elsewhere_share == pytest.approx((unseen.position > unseen.leave + 10).mean())


@pytest.mark.parametrize("delay", [0, 3])
def test_exits_after_a_find_fool_only_the_backward_estimates(delay):
    feed = STRONG.model_copy(update={"found_exit": 0.3, "found_delay": delay})
    result, truth = study(table(feed)), draw(feed)[1]
    assert result.verdict == "trusted"
    assert abs(result.effect - truth) < 3 * result.error
    assert min(result.paper_effect, result.fixed_effects.value) > 1.5 * truth
    assert "leave after finding" in result.summary


@pytest.mark.parametrize(
    ("fault", "check", "offset"),
    [
        ({"leave_error": 1}, "leave_position", -1),
        ({"leave_error": 3}, "leave_position", -3),
        ({"leave_error": -1}, "leave_position", 1),
        ({"prefetch": 4}, "leave_position", pytest.approx(-2, abs=1)),
        ({"leave_error": -2}, "placebo_cutoffs", 2),
        ({"lost_buyer_leaves": 0.15}, "lost_leave_rows", None),
        ({"lost_leaves": 0.15}, None, None),
    ],
    ids=str,
)
def test_faulty_leave_rows_are_named(fault, check, offset):
    chunks = [mislog(visits, STRONG.model_copy(update=fault)) for visits in draw(STRONG)[0]]
    result = measure(lambda: map(to_sessions, chunks), LeaveRows(buying(chunks, True), buying(chunks, False)))
    assert result.verdict == ("suspect" if check else "trusted")
    assert not check or check in [found.name for found in result.checks if found.status == "failed"]
    assert result.suggested_leave_offset == offset


def test_a_jump_in_earlier_purchases_is_suspect(pairs):
    result = study(pairs.assign(before=pairs.bought))
    assert [check.name for check in result.checks if check.status == "failed"] == ["earlier_purchases"]


@pytest.mark.parametrize(("scale", "shift", "slack"), [(1, -1, 0), (10, 0, 7), (1, 1000, 0)])
def test_the_numbering_of_positions_does_not_matter(few, scale, shift, slack):
    renumbered = few.assign(position=few.position * scale + shift, leave=few.leave * scale + shift + slack)
    result, expected = study(renumbered), study(few)
    for name in "effect", "error", "paper_effect":
        assert getattr(result, name) == pytest.approx(getattr(expected, name))
    assert result.fixed_effects.value == pytest.approx(expected.fixed_effects.value)


SHAPES = {
    "random gaps": lambda pairs: pairs.sample(frac=0.6, random_state=0).sort_index(),
    "different lengths": lambda pairs: pairs[pairs.position <= 5 + pairs.session % 20],
    "pages": lambda pairs: pairs[pairs.position <= np.ceil(pairs.leave / 8) * 8],
    "leaves past the end": lambda pairs: pairs.assign(leave=pairs.leave.replace(24, 2**31 - 1)),
    # The first position is never logged, so those who left there saw nothing that was.
    "leaves before the start": lambda pairs: pairs[pairs.position > 1],
    "a grid of two columns": lambda pairs: pd.concat([pairs, pairs]).sort_index(kind="stable").reset_index(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_feeds_of_other_shapes(pairs, shape):
    result = study(SHAPES[shape](pairs), items=200)
    assert result.verdict != "suspect"
    assert abs(result.effect - draw(STRONG)[1]) < 2.5 * result.error < 0.03


def test_very_long_sessions_share_slots():
    feed = Feed(seed=1, sessions=6000, users=3000, slots=400, depth=60, effect=0.03)
    result = study(table(feed), items=1000)
    assert len(result.positions) <= MAX_SLOTS
    assert result.verdict != "suspect"
    assert abs(result.effect - draw(feed)[1]) < 2.5 * result.error < 0.03


DEGENERATE = {
    "no served item was seen": lambda pairs: pairs.assign(leave=-5),
    "every session saw all": lambda pairs: pairs.assign(leave=99),
    "leave positions hardly vary": lambda pairs: pairs.assign(leave=np.where(pairs.session % 2, 5, 99)),
    "too few users": lambda pairs: pairs[pairs.session < 2],
    "too few purchases": lambda pairs: pairs.assign(bought=False),
    "cannot be measured": lambda pairs: pairs[:0],
}


@pytest.mark.parametrize("reason", DEGENERATE)
def test_logs_that_cannot_tell_say_why(few, reason):
    result = study(DEGENERATE[reason](few), items=200)
    assert (result.verdict, result.effect, result.low, result.high) == ("underpowered", None, None, None)
    assert reason in result.summary


@pytest.mark.parametrize("sessions", [150, 300, 1200])
@pytest.mark.parametrize("buys_everything", [False, True])
def test_small_logs_give_finite_figures_and_no_false_trust(few, sessions, buys_everything):
    small = few[few.session < sessions]
    result = study(small.assign(bought=small.bought | buys_everything), items=200)
    json.dumps(result.model_dump(), allow_nan=False)
    if buys_everything:
        assert result.effect is None or abs(result.effect) < 1e-3
    else:
        assert result.verdict != "trusted"
