import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pydantic
import pytest

from causcf.datasets.feed import PAPER_WIDTHS, Feed, draw_visits, simulate
from causcf.datasets.feed.logs import item_table, user_table
from causcf.datasets.feed.truth import Truth
from causcf_core.errors import InputError
from causcf_core.settings import load_job

SMALL = {"sessions": 1500, "users": 300, "slots": 20, "items": 100, "depth": 7}


def gather(feed, *names):
    chunks = list(draw_visits(feed))
    return [np.concatenate([getattr(visits, name) for visits in chunks]) for name in names]


def averages(feed):
    truth = Truth(feed)
    for visits in draw_visits(feed):
        truth.add(visits)
    return truth.averages()


def test_the_logs_join_back_to_the_draws_and_the_truth(tmp_path):
    feed = Feed(**SMALL, daily_sessions=2, background=3)
    logs = load_job(simulate(tmp_path, feed)).logs
    pairs = pd.read_parquet(logs.exposures).merge(pd.read_parquet(logs.leaves))
    near = pairs.reset_index().merge(
        pd.read_parquet(logs.purchases), on=["user_id", "item_id"], suffixes=("", "_bought")
    )
    days_later = (near.timestamp_bought - near.timestamp) // logs.window
    outcome, before, seen = gather(feed, "outcome", "bought_before", "seen")
    assert (pairs.index.isin(near["index"][days_later == 0]) == outcome.ravel()).all()
    assert (pairs.index.isin(near["index"][days_later == -1]) == before.ravel()).all()
    assert ((pairs.position <= pairs.leave_position) == seen.ravel()).all()
    assert not pairs.duplicated(["session_id", "item_id"]).any()
    assert pairs.timestamp.max() + logs.window <= logs.purchases_until

    pairs = pairs.merge(pd.read_parquet(tmp_path / "truth.parquet"), validate="1:1")
    truth, held_out = json.loads((tmp_path / "truth.json").read_text()), pairs.timestamp >= logs.test_from
    assert Feed(**truth["feed"]) == feed
    assert truth["effect"] == pytest.approx(pairs.ite.mean(), rel=1e-4)
    assert truth["test_effect"] == pytest.approx(pairs.ite[held_out].mean(), rel=1e-4)
    assert truth["naive_effect"] == pytest.approx(outcome[seen].mean() - outcome[~seen].mean())
    assert set(pairs.item_id[held_out]) - set(pairs.item_id[~held_out]) == {"i98", "i99"}
    assert set(pairs.user_id[held_out]) - set(pairs.user_id[~held_out]) & {f"u{n}" for n in range(294, 300)}


@pytest.mark.parametrize("kind", ["added", "log-odds"])
def test_true_chances_match_the_draws_when_windows_overlap(kind):
    crowded = {"sessions": 30_000, "users": 2000, "daily_sessions": 3, "background": 2, "effect": 0.03}
    feed = Feed(**SMALL | crowded, effect_kind=kind)
    seen, p_control, p_treated, outcome = gather(feed, "seen", "p_control", "p_treated", "outcome")
    assert p_control.mean() > 3 * feed.base_rate
    for arm, chance in (seen, p_treated), (~seen, p_control):
        for part in np.array_split(np.argsort(chance[arm]), 4):
            assert outcome[arm][part].mean() == pytest.approx(chance[arm][part].mean(), rel=0.05)


@pytest.mark.parametrize("kind", ["added", "log-odds"])
def test_the_default_feed_is_confounded(kind):
    truth = averages(Feed(sessions=8000, users=2000, effect_kind=kind))
    assert truth["effect"] == pytest.approx(0.006, rel=0.1)
    assert truth["naive_effect"] > 5 * truth["effect"]


def test_effects_can_be_negative_or_absent():
    assert 0.01 < np.mean(np.less(*gather(Feed(**SMALL), "p_treated", "p_control"))) < 0.15
    assert np.array_equal(*gather(Feed(**SMALL, effect=0), "p_treated", "p_control"))


def test_a_find_can_end_the_session_at_once():
    alone = SMALL | {"users": 1_000_000, "background": 0}
    outcome, seen = gather(Feed(**alone, found_exit=1, found_delay=0), "outcome", "seen")
    assert not (outcome[:, :-1] & seen[:, 1:]).any()
    assert (outcome & seen).any(axis=1).mean() > 0.2


def test_leave_rows_can_be_late_or_lost():
    feed = Feed(**SMALL, prefetch=2, leave_error=1, lost_buyer_leaves=0.5)
    true, logged, kept, outcome, seen = gather(
        feed, "leave_position", "logged_leave_position", "has_leave_row", "outcome", "seen"
    )
    buys = (outcome & seen).any(axis=1)
    assert set((logged - true)[true < 15]) == {1, 2, 3}
    assert kept[~buys].all()
    assert kept[buys].mean() == pytest.approx(0.5, abs=0.07)


def test_the_seed_decides_the_draws():
    first, again, other = (gather(Feed(**SMALL, seed=seed), "outcome")[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_papers_widths():
    assert user_table(PAPER_WIDTHS.model_copy(update={"users": 10})).shape == (10, 1 + 62)
    assert item_table(PAPER_WIDTHS).shape == (2767, 1 + 50)


def test_the_smallest_feed_has_no_undefined_figures(tmp_path):
    simulate(tmp_path, Feed(sessions=1, users=1, slots=2, items=2, user_features=0, item_features=0))
    assert "NaN" not in (tmp_path / "truth.json").read_text()


def test_bad_settings_are_refused(tmp_path):
    with pytest.raises(pydantic.ValidationError, match="Raise `items` or lower `slots`"):
        Feed(items=50)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be used as a folder"):
        simulate(tmp_path / "file", Feed(**SMALL))


def test_importing_it_is_light():
    check = "import sys, causcf.datasets.feed; assert not {'pandas', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("outcome", ["quantity", "amount"])
def test_true_amounts_match_the_draws_and_leave_the_purchases_as_they_were(outcome):
    crowded = SMALL | {
        "sessions": 20_000,
        "users": 1500,
        "daily_sessions": 2,
        "background": 2,
        "effect": 0.03,
    }
    names = "seen", "y_control", "y_treated", "value", "outcome"
    seen, y_control, y_treated, value, bought = gather(Feed(**crowded, outcome=outcome), *names)
    assert (bought == gather(Feed(**crowded), "outcome")[0]).all()
    assert (bought == (value > 0)).all()
    assert value[seen].mean() == pytest.approx(y_treated[seen].mean(), rel=0.04)
    assert value[~seen].mean() == pytest.approx(y_control[~seen].mean(), rel=0.04)
