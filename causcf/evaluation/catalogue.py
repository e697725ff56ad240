"""Figures about items: overlap between the arms, and naive against causal effects."""

import numpy as np

from causcf.evaluation.breakdowns import Tallies
from causcf.evaluation.metrics import ItemComparison, Overlap
from causcf.evaluation.rdd_items import MAX_ITEMS
from causcf.evaluation.rdd_result import Discontinuity
from causcf_core.records.items import Items
from causcf_core.statistics.uplift import arm_difference
from causcf_core.statistics.weights import ratio

MIN_PAIRS = 50  # in each arm; with fewer, an item's naive effect is mostly noise
_OVERSTATED_ITEMS = 10


def describe_overlap(
    items: Items, by_item: Tallies, discontinuity: Discontinuity, caveat: str | None
) -> Overlap:
    item, pairs = items.item_of_row, by_item.pairs.sum(axis=1)
    seen, unseen = np.bincount(item, items.treated) > 0, np.bincount(item, items.control) > 0
    supported = items.supported & (caveat is None)
    return Overlap(
        items=int(np.count_nonzero(pairs)),
        never_treated=int((unseen & ~seen).sum()),
        always_treated=int((seen & ~unseen).sum()),
        new=int(np.count_nonzero(pairs[~seen & ~unseen])),
        supported=int(supported.sum()),
        supported_share=pairs[supported].sum() / pairs.sum(),
        seen_elsewhere_share=discontinuity.seen_elsewhere_share,
    )


def compare_items(
    items: Items, by_item: Tallies, discontinuity: Discontinuity, unit: float
) -> tuple[ItemComparison, ...]:
    """The most served items. If the discontinuity gave an estimate, only those that it gave one for."""
    served = by_item.pairs.sum(axis=1)
    chosen = np.argsort(-by_item.rows.sum(axis=1), kind="stable")
    chosen = chosen[by_item.rows[chosen, :2].min(axis=1) >= MIN_PAIRS][:MAX_ITEMS]
    rows, pairs, bought, squares = (
        sums[chosen, :2] for sums in (by_item.rows, by_item.pairs, by_item.bought, by_item.squares)
    )
    naive = arm_difference(bought, pairs)
    # One more purchase, so that an arm without any does not seem exact.
    typical = ratio(squares.sum(axis=1), bought.sum(axis=1), unit)[:, None]
    rates, mean_squares = (bought + typical) / (pairs + 2), (squares + typical**2) / (pairs + 2)
    from_sampling = rates**2 * (1 / rows - 1 / pairs)
    errors = np.sqrt(((mean_squares - rates**2) / pairs + from_sampling).sum(axis=1))
    measured = {item.item_id: item for item in discontinuity.items if item.effect is not None}
    ids = items.item_id.take(items.current_rows[chosen]).to_pylist()
    return tuple(
        ItemComparison(
            item_id=item_id,
            pairs=round(served[row]),
            naive=difference,
            naive_error=error,
            predicted=by_item.effect[row].sum() / served[row],
            measured=measured[item_id].effect if measured else None,
            unshrunk=measured[item_id].unshrunk_effect if measured else None,
        )
        for item_id, row, difference, error in zip(ids, chosen, naive, errors, strict=True)
        if discontinuity.effect is None or item_id in measured
    )


def most_overstated(items: tuple[ItemComparison, ...]) -> tuple[ItemComparison, ...]:
    """The paper's Table 2. Chosen by the least that each gap could be, or rare items would win by luck."""

    def surely(item: ItemComparison) -> float:
        return item.naive - 3 * item.naive_error - item.causal

    chosen = sorted((item for item in items if surely(item) > 0), key=surely)[-_OVERSTATED_ITEMS:]
    return tuple(sorted(chosen, key=lambda item: item.causal - item.naive))
