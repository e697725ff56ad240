"""The terms that a smooth model can add to its linear ones, and the search for those worth adding."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causcf.split_treatment.models.base import Array, Stored

GRID = 256
_SPLINE_PARTS = 8
_MOST_CURVES = 12
_STEP_WIDTHS = 0.12, 0.3  # in the column's standard deviations
_SHARP_HANDICAP = 3
_MOST_PAIRS = 12
_COMPONENTS = 28  # of a kernel


@dataclass(frozen=True)
class Misfit:
    """What a fit has left unexplained, in the baseline or in the effect: a gradient and curvature a row."""

    gradient: np.ndarray
    curvature: np.ndarray


class Curve(Stored, frozen=True):
    """Functions of one column, tabulated on an even grid: the parts of a spline, then perhaps a step."""

    column: int
    low: float
    high: float
    table: Array  # [GRID, functions]
    has_step: bool

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.table.astype(np.float32).take(_cells(x[:, self.column], self.low, self.high), axis=0)


class Kernel(Stored, frozen=True):
    """What a Gaussian kernel over a few columns adds to their own lines and curves (Nyström)."""

    columns: tuple[int, ...]
    width: float
    centres: Array
    own_terms: tuple[int, ...]  # those columns' places among the additive terms
    rotation: Array  # [centres and then own terms, components]
    means: Array

    def values(self, additive: np.ndarray) -> np.ndarray:
        bumps = _bumps(additive.take(self.columns, axis=1), self.centres, self.width)
        inputs = np.hstack([bumps, additive.take(self.own_terms, axis=1)])
        return inputs @ self.rotation.astype(np.float32) - self.means.astype(np.float32)


def _cells(column: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((column - np.float32(low)) * np.float32(GRID / (high - low))).clip(0, GRID - 1).astype(np.intp)


def _bumps(points: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    points, centres = (points.clip(-4, 4) / width).astype(np.float32), (centres / width).astype(np.float32)
    exponent = points @ centres.T
    exponent -= (points**2).sum(axis=1, keepdims=True) / 2
    exponent -= (centres**2).sum(axis=1) / 2
    return np.exp(exponent, out=exponent)


def find_curves(x: np.ndarray, misfits: list[Misfit], strength: np.ndarray) -> tuple[list[Curve], int]:
    """Curves for the columns that bend or matter most, and the number of columns passed over."""
    found = []
    squares = [misfit.gradient**2 for misfit in misfits]
    for column in range(x.shape[1]):
        values = np.ascontiguousarray(x[:, column])
        low, high = max(float(values.min()), -6), min(float(values.max()), 6)
        if (
            high <= low
            or np.count_nonzero(counts := np.bincount(cells := _cells(values, low, high), None, GRID)) < 3
        ):
            continue
        table, bend, sums = _spline(counts), 0.0, []
        for misfit, square in zip(misfits, squares, strict=True):
            gradient, curvature = (
                np.bincount(cells, part, GRID) for part in (misfit.gradient, misfit.curvature)
            )
            noise = square.sum() / misfit.curvature.sum() + 1e-300
            # The larger of the two variances: one allows for uneven noise, the other for thin tails.
            variance = np.maximum(np.bincount(cells, square, GRID), noise * curvature)
            bends = _less_line(table[:, :4], curvature)
            bend = max(bend, ((gradient @ bends) ** 2 / (variance @ bends**2 + 1e-300)).sum())
            sums.append((gradient / np.sqrt(noise), curvature))
        found.append((bend + 8 * min(strength[column] / 16, 1) ** 2, column, low, high, counts, table, sums))

    curves = []
    for merit, column, low, high, counts, table, sums in sorted(found, key=lambda one: -one[0])[
        :_MOST_CURVES
    ]:
        if merit > 11:
            jump, step = _best_step(counts, sums)
            if has_step := jump > 7:
                table = np.column_stack([table, step])
            curves.append(Curve(column=column, low=low, high=high, table=table, has_step=has_step))
    return curves, len(found) - len(curves)


def _line(weights: np.ndarray) -> np.ndarray:
    """[GRID, 2]: a constant and a slope, orthonormal under `weights`."""
    slope = np.arange(GRID) - weights @ np.arange(GRID) / weights.sum()
    line = np.column_stack([np.ones(GRID), slope])
    return line / np.sqrt(weights @ line**2 + 1e-300)


def _less_line(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    line = _line(weights)
    return table - line @ ((line.T * weights) @ table)


def _spline(counts: np.ndarray) -> np.ndarray:
    """The principal components of a line that may bend anywhere, smoothest and largest first."""
    shares = counts / counts.sum()
    levels = np.concatenate([[0.005, 0.02], np.linspace(0.05, 0.95, 15), [0.98, 0.995]])
    knots = np.unique(np.searchsorted(shares.cumsum(), levels))
    hinges = _less_line(np.maximum(np.arange(GRID)[:, None] - knots, 0.0), shares)
    sizes, directions = np.linalg.eigh((hinges.T * shares) @ hinges)
    sizes, directions = sizes[::-1][:_SPLINE_PARTS], directions[:, ::-1][:, :_SPLINE_PARTS]
    kept = sizes > 1e-7 * max(sizes[0], 1)
    return hinges @ directions[:, kept] / np.sqrt(sizes[kept]) * (sizes[kept] / max(sizes[0], 1e-9)) ** 0.4


def _best_step(counts: np.ndarray, sums: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, np.ndarray]:
    """The squared z-score of the best rise beside a line, sharp or gradual, and its values on the grid."""
    below, grid = counts.cumsum() / counts.sum(), np.arange(GRID)
    cuts = np.flatnonzero((below > 0.01) & (below < 0.99) & (counts > 0))
    if not len(cuts):
        return 0.0, grid
    spread = np.sqrt(np.cov(grid, fweights=counts))
    shapes = [
        grid[:, None] > cuts,
        *(special.expit((grid[:, None] - cuts[::4]) / (width * spread)) for width in _STEP_WIDTHS),
    ]
    steps, merits = 2.0 * np.hstack(shapes), []
    for gradient, curvature in sums:
        rises = _less_line(steps, curvature)
        merits.append((gradient @ rises) ** 2 / (curvature @ rises**2 + 1e-3 * curvature.sum()))
    # There are more sharp steps to be lucky with, and a wrong one ranks worse than a wrong gradual one.
    merit = np.max(merits, axis=0) - _SHARP_HANDICAP * (np.arange(steps.shape[1]) < len(cuts))
    step = steps[:, merit.argmax()]
    return float(merit.max()), step - counts @ step / counts.sum()


def pair_scores(factors: np.ndarray, misfits: list[Misfit]) -> np.ndarray:
    """[factors, factors]: each product's squared z-score, the larger of the baseline's and the effect's."""
    squares, best = factors * factors, np.zeros((factors.shape[1],) * 2)
    for misfit in misfits:
        gradient = (misfit.gradient / (misfit.gradient.std() + 1e-300)).astype(np.float32)[:, None]
        score, variance = (factors * gradient).T @ factors, (squares * gradient**2).T @ squares
        best = np.maximum(best, score**2 / (variance + 1))
    return best


def best_pairs(scores: np.ndarray) -> list[tuple[int, int]]:
    first, second = np.nonzero(np.triu(scores, 1) > 9)
    order = np.argsort(-scores[first, second])[:_MOST_PAIRS]
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def make_kernel(
    additive: np.ndarray, sources: np.ndarray, columns: list[int], width: float, random: np.random.Generator
) -> Kernel:
    """`sources` gives each additive term's column. Left in, their part would be fitted twice, and noisily."""
    rows = additive[random.choice(len(additive), min(len(additive), 1500), replace=False)]
    points, own_terms = rows[:, columns].clip(-4, 4), np.flatnonzero(np.isin(sources, columns))
    centres = np.unique(points[: 2 * _COMPONENTS], axis=0)
    sizes, directions = np.linalg.eigh(_bumps(centres, centres, width).astype(np.float64))
    kept = sizes > 1e-4 * sizes[-1]
    whitening = directions[:, kept] / np.sqrt(sizes[kept])

    features, own = _bumps(points, centres, width) @ whitening, rows[:, own_terms].astype(np.float64)
    centred = own - own.mean(axis=0)
    explained = np.linalg.solve(centred.T @ centred + 0.1 * np.eye(len(own_terms)), centred.T @ features)
    features -= own @ explained
    means = features.mean(axis=0)
    leading = np.linalg.eigh((features - means).T @ (features - means))[1][:, -_COMPONENTS:]
    return Kernel(
        columns=tuple(columns),
        width=width,
        centres=centres,
        own_terms=tuple(own_terms.tolist()),
        rotation=np.vstack([whitening, -explained]) @ leading,
        means=means @ leading,
    )
