"""Uplift@N, its SNIPS form and Precision@N. They add across shards since a split keeps a user in one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc

from causcf.evaluation.design import Scored
from causcf.evaluation.effect_sums import mean_replicates
from causcf.evaluation.metrics import TopN
from causcf_core.margin.slots import Additive
from causcf_core.margin.sums import MIN_PURCHASES
from causcf_core.records.sessions import Sessions
from causcf_core.statistics.jackknife import GROUPS, summarize
from causcf_core.statistics.uplift import item_ranks, user_scores

CUTOFFS = (10, 30, 50, None)


@dataclass(frozen=True)
class TopNSums(Additive):
    totals: np.ndarray  # [groups, cutoffs, uplift, SNIPS and precision]
    users: np.ndarray  # the same shape: those for whom each is defined
    counts: np.ndarray  # [cutoffs, pairs, clipped pairs, purchases and users with nothing left out]

    @classmethod
    def empty(cls) -> Self:
        totals, users = np.zeros((2, GROUPS, len(CUTOFFS), 3))
        return cls(totals, users, np.zeros((len(CUTOFFS), 4)))

    def add(self, scored: Scored, score: np.ndarray) -> None:
        """Ranks by `score`, which need not be an effect."""
        sessions = scored.sessions
        session_user = pc.dictionary_encode(sessions.user_id).indices.to_numpy()
        group = np.zeros(session_user.max() + 1, np.int64)
        group[session_user] = scored.session_group
        user = session_user[scored.session]
        share = _share_of_a_place(sessions, scored.session)
        ranks = item_ranks(user, scored.item, score, share)
        for index, cutoff in enumerate(CUTOFFS):
            top = ranks < (cutoff or np.inf)
            bought, part = sessions.value[top], None if share is None else share[top]
            scores = np.column_stack(
                user_scores(user[top], sessions.treatment[top], bought, scored.weight[top], part)
            )
            np.add.at(self.totals[:, index], group, np.nan_to_num(scores))
            np.add.at(self.users[:, index], group, np.isfinite(scores))
            unranked = len(group) - np.count_nonzero(np.bincount(user[~top]))
            self.counts[index] += len(bought), scored.clipped[top].sum(), np.count_nonzero(bought), unranked

    def describe(self) -> tuple[TopN, ...]:
        if not self.users.any():
            return ()
        means, rows = mean_replicates(self.totals, self.users), []
        for index, cutoff in enumerate(CUTOFFS):
            pairs, clipped, purchases, unranked = self.counts[index]
            compared, _, users = self.users[:, index].sum(axis=0)
            uplift, snips, precision = (
                summarize(mean) if purchases >= MIN_PURCHASES else None for mean in means[:, index].T
            )
            rows.append(
                TopN(
                    n=cutoff,
                    uplift=uplift,
                    uplift_snips=snips,
                    precision=precision,
                    users=int(users),
                    skipped_share=1 - compared / users,
                    unranked_share=unranked / users,
                    clipped_share=clipped / pairs,
                )
            )
        return tuple(rows)


def _share_of_a_place(sessions: Sessions, session: np.ndarray) -> np.ndarray | None:
    """With sampled controls, a user's list is what they saw and a random sample of the rest, as in the paper.

    Unseen purchases are all in the records. Each counts for its chance of being in such a sample, or they
    would crowd the top of the list.
    """
    if sessions.weight is None:
        return None
    stands_for = np.maximum.reduceat(sessions.weight, sessions.offsets[:-1])[session].astype(float)
    return np.where(sessions.treatment, 1, sessions.weight / stands_for)
