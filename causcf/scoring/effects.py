"""Scores pairs, or ranks items, a batch at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.scoring.directory import read_catalogue, read_users
from causcf_core import exports, files, progress
from causcf_core.records.manifest import Features, manifest_path, read_manifest
from causcf_core.records.shards import read_shard
from causcf_core.settings import Job

if TYPE_CHECKING:
    from trainer.scoring import Effects, Scorer, Scores

_ROWS_PER_BATCH = 1_000_000
_USERS_PER_BATCH = 50_000


class JobScorer:
    """The latest export of the job's model, with the job's users and items."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._export = exports.latest_export(job, job.train.model)
        self._card = card = exports.read_card(self._export)
        if card.caveat:
            progress.say(f"Warning: {card.caveat}")
        self._users, self._items = read_users(job, card), read_catalogue(job, card)

    @cached_property
    def _scorer(self) -> "Scorer":
        from trainer.scoring import Scorer

        return Scorer(self._export)

    def pairs(self, pairs: pa.Table) -> pa.Table:
        """In the order given. With a `timestamp` column, features are those in force at that time."""
        user_id, item_id = pairs["user_id"].combine_chunks(), pairs["item_id"].combine_chunks()
        times = pairs["timestamp"].to_numpy() if "timestamp" in pairs.column_names else None
        users, items = self._users.find(user_id, times), self._items.find(item_id, times)
        user_vectors = self._scorer.user_vectors(users.ids, users.features)
        item_vectors, supported = self._scorer.item_vectors(items.ids, items.features)
        results = self._scorer.results(user_vectors, item_vectors, users.row, items.row)
        return self._table(user_id, item_id, results, supported[items.row])

    def top_of_shared(self, count: int, item_id: pa.Array | None) -> Iterator[pa.Table]:
        """Every user's best among these items, or among all known items."""
        if item_id is None:
            item_id = pa.concat_arrays([self._items.ids, self._scorer.known_items()])
        item_id = _sorted_distinct(item_id)
        items = self._items.find(item_id)
        item_vectors, supported = (
            part[items.row] for part in self._scorer.item_vectors(items.ids, items.features)
        )
        count = min(count, len(item_id))
        everyone, size = self._known_users(), min(max(1, _ROWS_PER_BATCH // count), _USERS_PER_BATCH)
        for start in range(0, len(everyone), size):
            users = self._users.find(everyone[start : start + size])
            user_vectors = self._scorer.user_vectors(users.ids, users.features)
            best, results = self._scorer.top(user_vectors, item_vectors, count)
            user_row, rank = np.divmod(np.arange(best.size), count)
            table = self._table(
                users.ids.take(user_row), item_id.take(best.ravel()), results, supported[best.ravel()]
            )
            yield table.append_column("rank", pa.array(rank + 1))

    def top_of_own(self, count: int, candidates: pa.Table) -> pa.Table:
        """Each listed user's best among the items listed for that user."""
        scored = self.pairs(candidates.group_by(["user_id", "item_id"]).aggregate([]))
        key = "ite" if self._card.yields_effect else "score"
        scored = scored.sort_by([("user_id", "ascending"), (key, "descending"), ("item_id", "ascending")])
        user = pc.dictionary_encode(scored["user_id"].combine_chunks()).indices.to_numpy()
        rank = np.arange(len(user)) - np.searchsorted(user, user) + 1
        return scored.append_column("rank", pa.array(rank)).filter(rank <= count)

    def _table(
        self, user_id: pa.Array, item_id: pa.Array, results: "Effects | Scores", supported: np.ndarray
    ) -> pa.Table:
        columns = {name: values for name, values in results._asdict().items() if values is not None}
        if (by_level := columns.pop("ite_by_level", None)) is not None:
            columns |= {
                f"ite_{name}": by_level[..., level] for level, name in enumerate(self._card.levels) if level
            }
        flat = {name: values.ravel() for name, values in columns.items()}
        flat["supported"] = supported[:, 0]
        if supported.shape[1] > 1:
            flat |= {f"supported_{name}": supported[:, at] for at, name in enumerate(self._card.levels[1:])}
        return pa.table({"user_id": user_id, "item_id": item_id, **flat})

    def _known_users(self) -> pa.Array:
        """Those of the users table, and those who appear only in the logs."""
        known, records = [self._users.ids], self._job.records
        if not len(self._users.ids) or files.exists(manifest_path(records)):
            for shard in read_manifest(records).shards:
                known.append(pc.unique(read_shard(files.join(records, shard.path), Features()).user_id))
        return _sorted_distinct(pa.concat_arrays(known))


def _sorted_distinct(ids: pa.Array) -> pa.Array:
    return pc.unique(ids).sort()
