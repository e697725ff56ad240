"""Each group's advantage items, as in the paper's Figure 6: those that gain more from it than from others."""

import numpy as np
from scipy import sparse

from causcf.evaluation.design import Design
from causcf.evaluation.levels import Levels
from causcf.evaluation.metrics import Advantage, GroupAdvantages
from causcf.evaluation.predictor import Predict, Predictions
from causcf.evaluation.rdd_items import StudiedItems
from causcf_core.records.manifest import SPLITS
from causcf_core.statistics.weights import ratio

MIN_PAIRS = 30  # of an item, both in a group and outside it
_ITEMS_PER_GROUP = 10
_ENOUGH_PAIRS = 2_000_000  # means of predictions settle long before means of purchases


def find_advantages(design: Design, predict: Predict, levels: Levels) -> tuple[GroupAdvantages, ...]:
    """Over served pairs only, since a model extrapolates elsewhere. Reads the held-out days first."""
    if not levels.columns:
        return ()
    studied = StudiedItems.choose(design.items)
    sums = np.zeros(
        (3, len(studied.ids), len(levels.levels) + 1)
    )  # rows, pairs, effects; all users come last
    for sessions in (sessions for split in reversed(SPLITS) for sessions in design.read([split])):
        effect = Predictions.of(predict, sessions).effect
        size = 1.0 if sessions.weight is None else sessions.weight
        item = studied.of_row[sessions.item_row]
        member = levels.membership(sessions.user_features, len(sessions)).toarray().T
        member = np.column_stack([member, np.ones(len(sessions))])
        for total, term in zip(sums, (1.0, size, size * effect), strict=True):
            entries = np.where(item >= 0, term, 0), item.clip(0), sessions.offsets
            total += sparse.csc_array(entries, (len(studied.ids), len(sessions))) @ member
        if sums[0, :, -1].sum() >= _ENOUGH_PAIRS:
            break

    inside, outside = sums[..., :-1], sums[..., -1:] - sums[..., :-1]
    in_group, in_rest = ratio(inside[2], inside[1]), ratio(outside[2], outside[1])
    gain = np.where(np.minimum(inside[0], outside[0]) >= MIN_PAIRS, in_group - in_rest, -np.inf)
    groups = []
    for at, level in enumerate(levels.levels):
        best = np.argsort(-gain[:, at], kind="stable")[:_ITEMS_PER_GROUP]
        items = tuple(
            Advantage(item_id=studied.ids[row], in_group=in_group[row, at], in_rest=in_rest[row, at])
            for row in best[gain[best, at] > 1e-9 * design.terms.typical_amount]
        )
        if np.isfinite(gain[:, at]).any():
            groups.append(GroupAdvantages(**level._asdict(), items=items))
    return tuple(groups)
