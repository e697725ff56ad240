import os

import numpy as np
import pandas as pd
import pytest

from causcf_core.statistics import instrumental


def real(name):
    if "CAUSCF_TEST_DATA" not in os.environ:
        pytest.skip("CAUSCF_TEST_DATA is unset")
    return pd.read_csv(os.path.join(os.environ["CAUSCF_TEST_DATA"], f"{name}.csv.gz"))


def estimate(table, z, a, y, controls=()):
    columns = (table[name].to_numpy() for name in (z, a, y))
    return instrumental.two_stage(instrumental.reduced_form(*columns, table[list(controls)].to_numpy(float)))


def test_wald_and_two_stage_match_the_published_jtpa_figures():
    people = real("jtpa")
    wald = estimate(people, "assignmt", "training", "earnings")
    assert (wald.value, wald.error) == pytest.approx((1848.83, 526.30), abs=0.01)
    controls = ["hsorged", "black", "hispanic", "married", "wkless13", "class_tr", "ojt_jsa", "f2sms"]
    controls += [name for name in people if name.startswith("age") and name[3:].isdigit()]
    men = estimate(people[people.sex == 1], "assignmt", "training", "earnings", controls)
    assert men.value == pytest.approx(1593, abs=0.5)


def test_wald_matches_job_corps():
    wald = estimate(real("jobcorps"), "assignment", "trainy1", "earny4")
    assert (wald.value, wald.error) == pytest.approx((47.19, 12.02), abs=0.01)


def trial(random, size, uptake, trend=0.0):
    z, score, hidden = random.integers(2, size=size), random.normal(size=size), random.normal(size=size)
    a = (hidden + uptake * z > 0.5).astype(float)
    return z, a, (2 + trend * score) * a + 3 * hidden + score + 0.3 * random.normal(size=size), score


def test_two_stage_matches_the_textbook_matrices_and_ignores_useless_controls():
    z, a, y, score = trial(np.random.default_rng(0), 400, 1.0)
    instruments, regressors = (np.column_stack([first, np.ones(400), score]) for first in (z, a))
    bread = np.linalg.inv(instruments.T @ regressors)
    slopes = bread @ instruments.T @ y
    meat = (instruments.T * (y - regressors @ slopes) ** 2) @ instruments
    controls = np.column_stack([score, 2 * score, np.full(400, 0.1)])
    found = instrumental.two_stage(instrumental.reduced_form(z, a, y, controls))
    assert (found.value, found.error) == pytest.approx((slopes[0], np.sqrt(bread[0] @ meat @ bread[0])))


def covers(pieces, value):
    return any((low is None or low <= value) and (high is None or value <= high) for low, high in pieces)


def test_anderson_rubin_is_the_set_that_its_test_accepts_and_covers_with_a_weak_instrument():
    random, covered, shapes = np.random.default_rng(1), [], set()
    for _ in range(300):
        z, a, y, _ = trial(random, 300, 0.15)
        pieces = instrumental.anderson_rubin(instrumental.reduced_form(z, a, y))
        guess = random.normal(2, 10)
        left = instrumental.reduced_form(z, a, y - guess * a).on_outcome()
        assert covers(pieces, guess) == (left.low <= 0 <= left.high)
        covered.append(covers(pieces, 2))
        shapes.add((len(pieces), pieces[0][0] is None))
    assert 0.92 < np.mean(covered) < 0.98 and len(shapes) == 3


def test_an_instrument_that_moves_nobody_gives_no_estimate():
    z, _, y, _ = trial(np.random.default_rng(2), 100, 0)
    form = instrumental.reduced_form(z, np.zeros(100), y)
    assert instrumental.two_stage(form) is None and instrumental.first_stage_f(form) == 0
    assert instrumental.anderson_rubin(form) == [(None, None)]


@pytest.mark.parametrize(
    ("uptake", "trend", "sign"), [(1.5, 3, 1), (1.5, -3, -1), (-1.5, 3, 1), (1.5, 0, 0), (0, 3, 0)]
)
def test_the_trend_has_the_sign_of_the_treatments_and_needs_an_instrument(uptake, trend, sign):
    z, a, y, score = trial(np.random.default_rng(3), 5000, uptake, trend)
    form = instrumental.reduced_form(np.column_stack([z, (z - 0.5) * score]), a, y, score[:, None])
    found = instrumental.effect_trend(form)
    assert np.sign(found) * (abs(found) > 2.5) == sign
