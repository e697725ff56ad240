"""Puts how far a session went on a scale that does not depend on the shape of the feed.

A session's *depth* is the number of slots that it saw. Its *score* is the mean of a standard normal variable
over the quantiles that its depth covers. Buying rises smoothly with the score, which lets a fit reach the
sessions that saw everything.
"""

import numpy as np
from scipy import special

from causcf_core.statistics.weights import ratio


def depth_scores(sessions: np.ndarray, paged: bool) -> np.ndarray:
    """Scores, [2, depths], for counts of that shape: sessions that left slots unseen, and those that ran out.

    One that ran out of slots would have gone further, so it takes the mean score of all who did go further
    (by Kaplan and Meier's estimate). In a `paged` feed more would have been served, so it too has left.
    """
    leaving = sessions.sum(axis=0) if paged else sessions[0]
    at_risk = sessions.sum(axis=0)[::-1].cumsum()[::-1]
    beyond = np.cumprod(1 - ratio(leaving, at_risk, 0))
    left = _mean_score(np.append(1, beyond[:-1]), beyond)
    return np.stack([left, left if paged else _mean_score(beyond, np.zeros_like(beyond))])


def is_paged(sessions: np.ndarray, pairs: np.ndarray) -> bool:
    """Whether slots are served only as the user nears them. `pairs` is [2, depths, slots].

    If lists were fixed in advance, the earliest leavers would be served a slot at least as often as sessions
    in general see it.
    """
    by_depth, served = sessions.sum(axis=0), pairs.sum(axis=0)
    early = by_depth.cumsum() - by_depth < by_depth.sum() / 4
    seen = np.tril(served, -1).sum(axis=0)
    on_demand = seen * by_depth[early].sum() > 2 * served[early].sum(axis=0) * by_depth.sum()
    return bool(seen[on_demand].sum() > 0.05 * seen.sum())


def _mean_score(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """The mean of a standard normal variable between two upper-tail probabilities."""
    upper, lower = np.clip([upper, lower], 1e-9, 1 - 1e-9)
    start, end = -special.ndtri(upper), -special.ndtri(lower)
    mass = (np.exp(-(start**2) / 2) - np.exp(-(end**2) / 2)) / np.sqrt(2 * np.pi)
    return np.where(upper - lower > 1e-9, ratio(mass, upper - lower), start)
