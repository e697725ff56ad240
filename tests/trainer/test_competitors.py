"""The property that defines each competitor."""

import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special

import causcf
from causcf_core import exports
from causcf_core.settings import Train, load_job
from tests.trainer.known import Known, fit
from trainer.data import Data
from trainer.inputs import Reader
from trainer.loop import build_model
from trainer.models import MODELS, cevae, cfr, ulrmf, yields_effect
from trainer.pairing import Aligned
from trainer.scoring import Scorer

SMALL = {"towers": (16, 8)}


def first_batch(job):
    data = Data(load_job(job).records)
    return data, Reader(data).whole(data.path(data.train[0]), tf.constant([0, 0], tf.int64))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return first_batch(Known(sessions=1000).write(tmp_path_factory.mktemp("plain")))


@pytest.fixture(scope="module")
def with_everything(tmp_path_factory):
    known = Known(levels=3, sessions=1000, controls_kept=0.5, amounts=True)
    return first_batch(known.write(tmp_path_factory.mktemp("with_everything")))


def shaken(data, name, spread=0.05):
    """A model whose weights have left their start, where many are zero or equal."""
    model, random = build_model(data, Train(model=name, **SMALL)), np.random.default_rng(0)
    for variable in model.trainable_variables:
        variable.assign_add(random.normal(0, spread, variable.shape).astype("f4"))
    return model


def vectors(model, batch):
    return model.user_vectors(batch.users), model.item_vectors(batch.items)


def gradients(model, batch, layers, training=False):
    """The size of the loss's gradient in each layer."""
    with tf.GradientTape() as tape:
        loss = model.compute_loss(batch, training)
    found = tape.gradient(loss, [layer.trainable_variables for layer in layers])
    return [sum(np.abs(tf.convert_to_tensor(part)).sum() for part in parts) for parts in found]


def log_loss(chance, label):
    return -np.asarray(label * np.log(chance) + (1 - label) * np.log1p(-chance))


def test_the_registry_answers_without_tensorflow():
    code = "import sys, trainer.models as m; "
    code += "print(*filter(m.yields_effect, m.MODELS), 'tensorflow' in sys.modules)"
    *names, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(MODELS) - set(names) == {"ncf", "wdl", "ulrmf"} and imported == "False"


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_levels_weights_and_amounts(with_everything, name, monkeypatch):
    monkeypatch.setattr("trainer.weights._SMALL", 0)  # as if every table were large
    data, batch = with_everything
    model = shaken(data, name)
    results = model.results(*vectors(model, batch), batch.pairs)
    if yields_effect(name):
        assert set(results) == {"p_control", "p_treated", "y_control", "y_treated", "ite", "ite_by_level"}
        none, first, second = results["ite_by_level"].numpy().T
        assert not none.any() and (first == results["ite"]).numpy().all() and (first != second).any()
    else:
        assert set(results) == {"score"}

    unbought = tf.where(batch.outcome == 0)[:, 0]
    twice = batch.take(tf.concat([tf.range(len(batch.outcome), dtype=tf.int64), unbought], axis=0))
    doubled = batch.reweighted(2 - batch.outcome)
    assert float(model.compute_loss(doubled)) == pytest.approx(float(model.compute_loss(twice)), rel=1e-4)

    # A step survives a batch with no purchase and no treated pair, and keeps tables' updates sparse.
    with tf.GradientTape() as tape:
        loss = model.compute_loss(batch.only((batch.outcome == 0) & (batch.treatment == 0)), training=True)
    variables = model.trainable_variables
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        assert np.isfinite(tf.convert_to_tensor(gradient)).all()
        assert isinstance(gradient, tf.IndexedSlices) or not variable.name.endswith("table:0")


@pytest.mark.parametrize("name", ["ncf", "wdl"])
def test_purchase_models_are_blind_to_treatment(plain, name):
    data, batch = plain
    model = shaken(data, name)
    chance = model.results(*vectors(model, batch), batch.pairs)["score"]
    for treatment in batch.treatment, 1 - batch.treatment:
        loss = model.compute_loss(batch._replace(treatment=treatment))
        assert float(loss) == pytest.approx(log_loss(chance, batch.outcome).sum(), rel=1e-4)


def test_the_wide_part_is_a_weight_for_each_value_and_each_crossing(trained):
    data, batch = first_batch(trained)
    model = shaken(data, "wdl")
    model.head.flat.assign(0 * model.head.flat)
    logits = model.logit(*vectors(model, batch), batch.pairs).numpy()
    linear = [side.numpy()[:, model.width] for side in vectors(model, batch)]
    table = model.item_tower.crossings.pace * model.item_tower.crossings.table.numpy()
    rows = [np.hstack([side.rows, *side.lists]) for side in (batch.users, batch.items)]
    for pair in range(0, 500, 50):
        user, item = (int(side[pair]) for side in batch.pairs.rows)
        crossed = sum(
            np.mean([table[i, u % table.shape[1]] for i in rows[1][item] if i]) for u in rows[0][user] if u
        )
        assert logits[pair] == pytest.approx(
            data.base_logit + linear[0][user] + linear[1][item] + crossed, abs=1e-4
        )


def test_ulrmf_has_the_loss_of_drawing_classes_and_labels(tmp_path):
    data, batch = first_batch(Known(sessions=30_000).write(tmp_path))
    model, random = shaken(data, "ulrmf"), np.random.default_rng(0)
    score, losses = model.results(*vectors(model, batch), batch.pairs)["score"].numpy(), []
    draws = 2 * (random.random(40_000) < 0.5) + (random.random(40_000) < 0.2)
    kind = 2 * batch.treatment.numpy() + batch.outcome.numpy()
    for drawn, positive in enumerate([ulrmf.ALPHA, 0, 0, 1]):
        pairs = random.choice(np.flatnonzero(kind == drawn), np.sum(draws == drawn))
        losses += list(log_loss(score[pairs], random.random(len(pairs)) < positive))
    assert float(model.compute_loss(batch)) / len(score) == pytest.approx(np.mean(losses), rel=0.02)


@pytest.mark.parametrize(
    ("name", "varies"), [("causcf-u", [1, 0]), ("causcf-i", [0, 1]), ("causcf-paper", [1, 1])]
)
def test_the_shift_in_log_odds_varies_only_with_the_sides_that_have_a_term(plain, name, varies):
    data, batch = plain
    model = shaken(data, name)
    users, items = vectors(model, batch)
    shifts = [
        np.subtract(*model.logits(*sides, Aligned())) for sides in ((users, items[:1]), (users[:1], items))
    ]
    assert [shift.std() > 1e-4 for shift in shifts] == varies


def test_tarnet_weighs_both_arms_alike_and_gives_each_a_head(plain):
    data, batch = plain
    model = shaken(data, "tarnet")
    control, treated = model.probabilities(*vectors(model, batch), batch.pairs)
    t, u = batch.treatment.numpy(), sum(shard.treated for shard in data.train) / data.pairs
    expected = (t / (2 * u) + (1 - t) / (2 * (1 - u))) @ log_loss(
        np.where(t, treated, control), batch.outcome
    )
    assert float(model.compute_loss(batch)) == pytest.approx(expected, rel=1e-3)
    own, other, shared = gradients(model, batch.only(t == 0), [*model.heads, model.user_tower])
    assert own > 0 and shared > 0 and other == 0


def test_mmd_against_its_definition():
    random = np.random.default_rng(0)
    first, second, weight = (
        np.float32(random.normal(size=(9, 3))),
        np.float32(random.normal(1, 2, (5, 3))),
        np.arange(9),
    )
    spread = np.vstack([first, second]).var(axis=0).sum()

    def kernel(rows, others):
        return np.mean([np.exp(-np.sum((a - b) ** 2) / (2 * spread)) for a in rows for b in others])

    repeated = first.repeat(weight, axis=0)
    expected = kernel(repeated, repeated) + kernel(second, second) - 2 * kernel(repeated, second)
    assert float(cfr.squared_mmd(first, np.float32(weight), second, tf.ones(5))) == pytest.approx(
        expected, rel=1e-4
    )


def test_the_gradient_of_the_mmd_is_that_of_its_values():
    first, second, direction = tf.random.stateless_normal([3, 6, 2], [0, 0], dtype=tf.float32)

    def mmd(step):
        return cfr.squared_mmd(first + step * direction, tf.range(6.0), second + 1, tf.ones(6))

    with tf.GradientTape() as tape:
        value = mmd(step := tf.Variable(0.0))
    assert float(tape.gradient(value, step)) == pytest.approx(float(mmd(0.01) - mmd(-0.01)) / 0.02, rel=0.01)


def test_a_steps_sample_keeps_every_purchase_and_stands_for_the_rest(with_everything):
    _, batch = with_everything
    samples = [batch.thinned(0.25, [seed, 0]) for seed in range(20)]
    assert {np.sum(sample.weights * sample.outcome) for sample in samples} == {np.sum(batch.outcome)}
    assert max(len(sample.outcome) for sample in samples) < len(batch.outcome) / 2
    assert np.mean([np.sum(sample.weights) for sample in samples]) == pytest.approx(
        np.sum(batch.weights), rel=0.03
    )


def test_cfr_is_tarnet_with_a_penalty_on_a_bounded_sample_of_both_arms(plain, monkeypatch):
    data, batch = plain
    models = shaken(data, "cfr-mmd"), shaken(data, "tarnet")

    def penalty(batch):
        return np.subtract(*(model.compute_loss(batch, training=True) for model in models))

    assert penalty(batch.only(batch.treatment == 1)) == 0
    assert penalty(batch) > 0
    sizes = []
    monkeypatch.setattr(cfr, "squared_mmd", lambda *parts: sizes.extend(map(len, parts)) or 0.0)
    assert penalty(batch) == 0 and sizes == [512] * 4


@pytest.mark.parametrize("name", ["cause", "cause-i"])
def test_cause_trains_a_network_for_each_arm_and_ties_them(plain, name):
    data, batch = plain
    start = build_model(data, Train(model=name, **SMALL))
    assert not start.results(*vectors(start, batch), batch.pairs)["ite"].numpy().any()

    model, controls = shaken(data, name), batch.only(batch.treatment == 0)
    users = model.user_tower.copies[1] if name == "cause" else model.user_tower
    reached = gradients(model, controls, [model.item_tower.copies[1], model.heads[1], users])
    assert [size > 0 for size in reached] == [False, False, name == "cause-i"]

    def penalty_with_copy_times(sign):
        """Either sign gives the same squares, so only the tie can tell them apart."""
        for first, second in model.item_tower.copies, model.heads:
            for ours, theirs in zip(second.trainable_variables, first.trainable_variables, strict=True):
                ours.assign(sign * theirs)
        no_pairs = batch.take(tf.range(0))
        return np.array([model.compute_loss(no_pairs, training=True), model.head_squares()])

    assert (penalty_with_copy_times(-1) > 1.01 * penalty_with_copy_times(1)).all()


def test_cevae_serves_by_summing_over_treatments_and_outcomes_at_fixed_draws(plain):
    data, batch = plain
    model, batch = shaken(data, "cevae", 0.2), batch.take(tf.range(5))
    sides = vectors(model, batch)
    x = model.describe(*sides, batch.pairs)
    treatment, outcome = (part.numpy() for part in model._guess(x))
    expected = 0
    for t, y in np.ndindex(2, 2):
        share = special.softmax(treatment, axis=1)[:, t] * special.expit((2 * y - 1) * outcome[:, t])
        mean, log_spread = model._encode(x, tf.fill([5], 2 * t + y))
        assert mean.shape[1] == cevae.LATENT == 20
        draws = [special.expit(model._decode_y(mean + np.exp(log_spread) * draw)) for draw in model._draws]
        expected += share[:, None] * np.mean(draws, axis=0)
    for _ in range(2):
        np.testing.assert_allclose(
            np.transpose(model.probabilities(*sides, batch.pairs)), expected, rtol=1e-4
        )


@pytest.fixture(scope="module")
def confounded(tmp_path_factory):
    known = Known()
    return known, known.write(tmp_path_factory.mktemp("confounded"))


@pytest.mark.parametrize("name", ["tarnet", "cfr-mmd", "cevae"])
def test_the_effect_is_recovered_when_the_features_explain_who_is_treated(confounded, name):
    known, job = confounded
    model, data = fit(job, model=name, epochs=3, towers=(32, 16))
    truth, effects = known.effect[..., 1], known.results(model, data)["ite"]
    assert np.diff(data.level_rates) > 1.5 * truth.mean()
    assert effects.mean() == pytest.approx(truth.mean(), rel=0.12)
    assert np.corrcoef(effects.ravel(), truth.ravel())[0, 1] > 0.3


def test_a_model_that_only_ranks_exports_a_score(tmp_path):
    known = Known(sessions=4000)
    job = known.write(tmp_path, 'model = "wdl"\nepochs = 2\ntowers = [16]')
    scorer = Scorer(causcf.train(job))
    assert not exports.read_card(exports.latest_export(load_job(job), "wdl")).yields_effect
    signatures = scorer._loaded.signatures
    assert all(list(signatures[name].structured_outputs) == ["score"] for name in ("serving_default", "rank"))

    score = functools.partial(causcf.score, job)
    ids = [known.users["user_id"].to_pylist(), known.items["item_id"].to_pylist()]
    pairs = pd.MultiIndex.from_product(ids, names=["user_id", "item_id"]).to_frame(index=False)
    scores = score(pairs)
    assert list(scores) == ["user_id", "item_id", "score", "supported"]
    assert np.corrcoef(scores["score"], (known.chance * known.propensity).sum(axis=2).ravel())[0, 1] > 0.8
    best = scores.loc[scores.groupby("user_id")["score"].idxmax()].reset_index(drop=True).assign(rank=1)
    for top in score(top=1), score(top=1, candidates=pairs):
        pd.testing.assert_frame_equal(top, best, rtol=1e-4)

    users = scorer.user_vectors(known.users["user_id"], known.users.select([1]))
    items, _ = scorer.item_vectors(known.items["item_id"], known.items.select([1]))
    request = users, items, np.array([0, 1]), np.array([3, 0])
    np.testing.assert_allclose(scorer.results(*request).score, scores["score"][[3, len(items)]], rtol=1e-5)
    assert scorer.results(*request)._fields == ("score",)
