import shutil

import numpy as np
import pandas as pd
import pytest

import causcf
from tests.trainer.shop import ITEMS, write_shop

COLUMNS = ["user_id", "item_id", "p_control", "p_treated", "ite", "supported"]
USERS = sorted(f"u{number}" for number in range(310))  # the last ten are in the logs but not the users table


@pytest.fixture(scope="module")
def everything(shop):
    pairs = pd.MultiIndex.from_product([USERS, sorted(ITEMS)], names=["user_id", "item_id"]).to_frame(
        index=False
    )
    return causcf.score(shop, pairs)


def best(scores, count):
    ranked = scores.sort_values(["user_id", "ite"], ascending=[True, False], kind="stable")
    ranked = ranked.assign(rank=ranked.groupby("user_id").cumcount() + 1)
    return ranked[ranked["rank"] <= count].reset_index(drop=True)


def test_pairs_come_back_in_order_with_repeats(shop, everything):
    expected = everything.sample(500, replace=True, random_state=0).reset_index(drop=True)
    scores = causcf.score(shop, expected[["user_id", "item_id"]])
    assert list(scores) == COLUMNS
    pd.testing.assert_frame_equal(scores, expected, atol=1e-6)
    np.testing.assert_allclose(scores["ite"], scores["p_treated"] - scores["p_control"], atol=1e-7)


def test_ids_are_text_and_only_items_seen_in_both_arms_are_supported(shop):
    scores = causcf.score(
        shop, pd.DataFrame({"user_id": "u1", "item_id": [7, "7", "007", "never shown", "new"]})
    )
    assert scores["ite"][0] == scores["ite"][1] != scores["ite"][2]
    assert scores["supported"].tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("count", [3, 100])
def test_top_is_the_best_of_every_pair(shop, everything, count):
    pd.testing.assert_frame_equal(causcf.score(shop, top=count), best(everything, count), atol=1e-6)


def test_top_among_candidates_for_all_or_for_each(shop, everything):
    shared = causcf.score(shop, top=2, candidates=pd.DataFrame({"item_id": ITEMS[4:9] * 2}))
    pd.testing.assert_frame_equal(
        shared, best(everything[everything["item_id"].isin(ITEMS[4:9])], 2), atol=1e-6
    )
    listed = everything.sample(900, random_state=0)
    own = causcf.score(shop, top=2, candidates=pd.concat([listed, listed])[["user_id", "item_id"]])
    pd.testing.assert_frame_equal(own, best(listed, 2), atol=1e-6)


def test_files_in_and_out(shop, everything, tmp_path):
    (tmp_path / "pairs.csv").write_text("User_ID;Item_ID\nu1;007\n\nu2;=needs showing\n-aB3_x;-2+3\n")
    for name in "scores.csv", "scores.parquet":
        causcf.score(shop, tmp_path / "pairs.csv", out=tmp_path / name)
    text, exact = (
        pd.read_csv(tmp_path / "scores.csv", dtype=str),
        pd.read_parquet(tmp_path / "scores.parquet"),
    )
    assert exact["item_id"].tolist() == ["007", "=needs showing", "-2+3"]
    assert text["item_id"].tolist() == ["007", "'=needs showing", "'-2+3"] and text["user_id"][2] == "-aB3_x"
    assert (text["ite"].astype("f4") == exact["ite"]).all()
    assert exact["ite"][0] == pytest.approx(
        everything.query("user_id == 'u1' & item_id == '007'")["ite"].item(), abs=1e-6
    )


def test_features_are_those_in_force_at_the_pairs_time(shop, everything, tmp_path):
    shutil.copytree(shop.parent, tmp_path, dirs_exist_ok=True)
    users = pd.read_parquet(tmp_path / "users.parquet").assign(valid_from=pd.Timestamp("2020-01-01"))
    older = users.assign(**{"Age (years)": 90.0, "valid_from": pd.Timestamp("2026-06-01")})
    pd.concat([older, users]).to_parquet(tmp_path / "users.parquet", index=False)
    pairs = pd.DataFrame({"user_id": "u0", "item_id": "7", "timestamp": ["2026-05-31", "2026-06-01"]})

    before, after = causcf.score(tmp_path / "job.toml", pairs)["p_control"]
    latest = causcf.score(tmp_path / "job.toml", pairs[["user_id", "item_id"]])["p_control"][0]
    original = everything.query("user_id == 'u0' & item_id == '7'")["p_control"].item()
    assert before == pytest.approx(original, rel=1e-5) and after == pytest.approx(latest, rel=1e-5)
    assert abs(after - before) > 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either --pairs"),
        ({"top": 0}, "at least 1"),
        ({"top": 1, "out": "scores.xlsx"}, r"\.parquet or \.csv"),
        ({"top": 1, "model": "causcf-paper"}, "causcf train --model causcf-paper"),
        ({"pairs": pd.DataFrame({"user_id": ["u1"]})}, "item_id"),
        ({"pairs": pd.DataFrame({"user_id": ["u1", None], "item_id": "7"})}, "user_id"),
        ({"pairs": "absent.csv"}, "absent.csv"),
    ],
)
def test_bad_requests_name_the_cause(shop, arguments, message):
    with pytest.raises(causcf.InputError, match=message):
        causcf.score(shop, **arguments)


def test_an_input_is_never_overwritten(shop):
    with pytest.raises(causcf.InputError, match="also an input"):
        causcf.score(shop, top=1, out=shop.with_name("users.parquet"))


def test_with_item_level_an_item_is_scored_as_its_level(tmp_path):
    job = write_shop(tmp_path, sessions=700, train='model = "causcf-paper"\ntowers = [4]\nepochs = 1\n')
    job.write_text(job.read_text().replace("[train]", 'item_level = "brand"\n[train]'))
    causcf.prepare(job)
    causcf.train(job)
    scores = causcf.score(job, pd.DataFrame({"user_id": "u1", "item_id": ["x", "y", "7", "007"]}))
    assert scores["ite"][0] != scores["ite"][1]
    assert scores["ite"][2:].tolist() == scores["ite"][:2].tolist()
    top = causcf.score(job, top=3, candidates=pd.DataFrame({"item_id": ["7", "007", "item 0"]}))
    assert sorted(top.query("user_id == 'u1'")["item_id"]) == ["007", "7", "item 0"]


def test_a_frames_index_names_its_users(shop, everything):
    listed = everything.sample(50, random_state=0)
    own = causcf.score(shop, top=1, candidates=listed.set_index("user_id")[["item_id"]])
    pd.testing.assert_frame_equal(own, best(listed, 1), atol=1e-6)


def test_many_batches_of_users_and_of_items_give_the_same_top(shop, everything, monkeypatch):
    monkeypatch.setattr("causcf.scoring.effects._USERS_PER_BATCH", 7)
    monkeypatch.setattr("trainer.scoring._ITEMS_PER_TILE", len(ITEMS) // 2 - 1)
    pd.testing.assert_frame_equal(causcf.score(shop, top=3), best(everything, 3), atol=1e-6)


@pytest.mark.parametrize("beam_flags", [None, []])
@pytest.mark.parametrize(
    "out", ["file://{}/purchases.parquet", "{}/out/records/a.csv", "{}/out/models/a.csv"]
)
def test_inputs_and_results_are_spared_under_any_spelling(shop, out, beam_flags):
    with pytest.raises(causcf.InputError, match="another name for --out"):
        causcf.score(shop, top=1, out=out.format(shop.parent), beam_flags=beam_flags)
