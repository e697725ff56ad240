"""Weights, more than two levels, and amounts."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import causcf
from causcf_core import exports
from causcf_core.records.items import read_items, write_items
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import load_job
from tests.trainer.known import Known, fit


@pytest.mark.parametrize("settings", [{"model": "causcf"}, {"model": "causcf-paper", "towers": (32, 8)}])
def test_sampled_controls_give_calibrated_chances_and_the_full_effect(tmp_path, settings):
    known = Known(controls_kept=0.2, sessions=20_000)
    results = known.results(*fit(known.write(tmp_path), epochs=3, **settings))
    chances = [results[name].mean() for name in ("p_control", "p_treated")]
    np.testing.assert_allclose(chances, known.chance.mean(axis=(0, 1)), rtol=0.04)
    assert results["ite"].mean() == pytest.approx(known.effect[..., 1].mean(), rel=0.1)


def test_levels_and_amounts_reach_the_export_and_the_scores(tmp_path):
    known = Known(levels=3, amounts=True)
    job = known.write(tmp_path, "epochs = 3")
    records = load_job(job).records
    items = read_items(records, manifest := read_manifest(records))
    items.by_level[0, 1] = items.by_level[1, 0] = 4  # too few pairs, at one level each
    write_items(f"{records}/{manifest.items}", items)
    export = causcf.train(job)
    ids = [known.users["user_id"].to_pylist(), known.items["item_id"].to_pylist()]
    scores = causcf.score(
        job, pd.MultiIndex.from_product(ids, names=["user_id", "item_id"]).to_frame(index=False)
    )

    truth = {
        "p_control": known.chance[..., 0],
        "p_treated": known.chance[..., 1],
        "ite": known.effect[..., 1],
        "y_control": known.expected[..., 0],
        "y_treated": known.expected[..., 1],
        "ite_banner": known.effect[..., 1],
        "ite_=coupon": known.effect[..., 2],
    }
    assert list(scores) == [
        "user_id",
        "item_id",
        *truth,
        "supported",
        "supported_banner",
        "supported_=coupon",
    ]
    support = scores.groupby("item_id").first().filter(like="supported").loc[items.item_id.to_pylist()[:3]]
    assert support.to_numpy().tolist() == [[True, True, False], [False, False, True], [True] * 3]
    for name, values in truth.items():
        assert scores[name].mean() == pytest.approx(values.mean(), rel=0.1), name
        assert np.corrcoef(scores[name], values.ravel())[0, 1] > 0.9, name
    np.testing.assert_allclose(scores["ite"], scores["y_treated"] - scores["y_control"], atol=1e-4)

    top = causcf.score(job, top=1).drop(columns="rank")
    best = scores.loc[scores.groupby("user_id")["ite"].idxmax()].reset_index(drop=True)
    pd.testing.assert_frame_equal(top, best, rtol=1e-4)

    user = {name: tf.constant(values) for name, values in known.users[:1].to_pydict().items()}
    loaded = tf.saved_model.load(export)
    served = loaded.signatures["rank"](**user, item_id=tf.constant(ids[1]))["ite_by_level"]
    expected = scores[: len(ids[1])].assign(none=0)[["none", "ite_banner", "ite_=coupon"]]
    np.testing.assert_allclose(served, expected, rtol=1e-3)
    card = exports.read_card(exports.latest_export(load_job(job), "causcf"))
    assert (card.levels, card.outcome, card.format_version) == (("none", "banner", "=coupon"), "amount", 2)
