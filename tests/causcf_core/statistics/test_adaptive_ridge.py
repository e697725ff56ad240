import numpy as np
import pytest

from causcf_core.statistics import adaptive_ridge


def solve(x, y):
    design, columns = np.column_stack([np.ones(len(x)), x]), x.shape[1]
    prior = adaptive_ridge.Prior(np.arange(-1, columns), np.zeros(columns, int), np.zeros(1))
    return adaptive_ridge.solve(design.T @ design, design.T @ y, y @ y, len(y), 1.0, prior)


@pytest.mark.parametrize(
    ("active", "size", "most"), [(3, 1.0, 0.3), (40, 0.07, 0.65), (40, 5.0, 1.1), (0, 0, 0.05)]
)
def test_it_adapts_to_sparse_and_to_dense_truths(active, size, most):
    random, ours, plain = np.random.default_rng(0), 0, 0
    for _ in range(20):
        x, truth = random.normal(size=(200, 40)), random.normal(0, size, 40) * (np.arange(40) < active)
        y = 7 + x @ truth + random.normal(size=200)
        ours += ((solve(x, y)[1:] - truth) ** 2).sum()
        plain += ((np.linalg.lstsq(x - x.mean(axis=0), y)[0] - truth) ** 2).sum()
    assert ours < most * plain


def test_twin_empty_and_noiseless_columns():
    x = np.random.default_rng(1).normal(size=(300, 2))
    found = solve(np.column_stack([x, x[:, 0], np.zeros(300)]), 5 + 2 * x[:, 0] - x[:, 1])
    assert [found[0], found[1] + found[3], found[2], found[4]] == pytest.approx([5, 2, -1, 0], abs=1e-3)
    assert solve(x, np.full(300, 3.0)) == pytest.approx([3, 0, 0], abs=1e-6)
