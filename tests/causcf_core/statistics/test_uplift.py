import numpy as np
from pytest import approx

from causcf_core.statistics.uplift import item_ranks, user_scores


def test_items_are_ranked_within_each_user_by_their_mean_score():
    user, item = np.array([[1, 1, 1, 1, 0, 0], [4, 2, 4, 9, 7, 3]])
    # User 1: item 2 scores 5, item 4 averages 4, item 9 scores 1. User 0's tie goes to item 3.
    assert item_ranks(user, item, np.array([7, 5, 1, 1, 2, 2.0])).tolist() == [1, 0, 1, 2, 1, 0]


def test_a_worked_example():
    user, seen, bought = np.array([[0, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 1], [1, 0, 1, 0, 0, 1]])
    scores = user_scores(user, seen, bought, weight=np.array([3, 1, 2, 4, 4, 1.0]))
    assert scores.uplift == approx([1 / 2 - 1 / 3, np.nan], nan_ok=True)
    assert scores.snips == approx([3 / 4 - 2 / 10, np.nan], nan_ok=True)
    assert scores.precision == approx([2 / 5, 1])
