"""Scores pairs, or ranks items, a batch at a time."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.scoring.directory import Directory, Found
from causcf.scoring.origins import Origin, read_catalogue
from causcf_core import exports, files, progress
from causcf_core.records.manifest import Shard, manifest_path, read_manifest
from causcf_core.settings import Job
from causcf_core.threads import map_ahead

if TYPE_CHECKING:
    from trainer.scoring import Effects, Scorer, Scores

_ROWS_PER_BATCH = 2**18
_USERS_PER_BATCH = 2**13
_loading = threading.Lock()


class Shelf(NamedTuple):
    """The items that every user chooses from, sorted by id."""

    ids: pa.Array
    vectors: np.ndarray
    supported: np.ndarray


class JobScorer:
    """The latest export of the job's model, with the job's items."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._export = exports.latest_export(job, job.train.model)
        self._card = card = exports.read_card(self._export)
        if card.caveat:
            progress.say(f"Warning: {card.caveat}")
        self.users = Origin.open(job, "user", card.user_features)
        self._catalogue: Directory | None = read_catalogue(job, card)
        self._loaded: Scorer | None = None

    def __getstate__(self) -> dict[str, object]:
        """Beam's workers read the items and load the model for themselves."""
        return vars(self) | {"_catalogue": None, "_loaded": None}

    @property
    def _items(self) -> Directory:
        with _loading:
            self._catalogue = self._catalogue or read_catalogue(self._job, self._card)
        return self._catalogue

    @property
    def _scorer(self) -> "Scorer":
        from trainer.scoring import Scorer

        with _loading:
            self._loaded = self._loaded or Scorer(self._export)
        return self._loaded

    def pairs(self, directory: Directory, pairs: pa.Table) -> pa.Table:
        """In the order given. With a `timestamp` column, features are those in force at that time."""
        user_id, item_id = pairs["user_id"].combine_chunks(), pairs["item_id"].combine_chunks()
        times = pairs["timestamp"].to_numpy() if "timestamp" in pairs.column_names else None
        users, items = directory.find(user_id, times), self._items.find(item_id, times)
        user_vectors = self._scorer.user_vectors(users.ids, users.features)
        item_vectors, supported = self._scorer.item_vectors(items.ids, items.features)
        results = self._scorer.results(user_vectors, item_vectors, users.row, items.row)
        return self._table(user_id, item_id, results, supported[items.row])

    def shelf(self, item_id: pa.Array | None) -> Shelf:
        """These items, or all known ones."""
        if item_id is None:
            item_id = pa.concat_arrays([self._items.ids, self._scorer.known_items()])
        items = self._items.find(item_id := pc.unique(item_id).sort())
        vectors, supported = self._scorer.item_vectors(items.ids, items.features)
        return Shelf(item_id, vectors[items.row], supported[items.row])

    def top_of_shared(
        self, directory: Directory, visitors: list[pa.Array], shelf: Shelf, count: int
    ) -> Iterator[pa.Table]:
        """The best of the shelf for the directory's users, and for the visitors that it lacks."""
        everyone = pc.unique(pa.concat_arrays([directory.ids, *visitors])).sort()
        count = min(count, len(shelf.ids))
        size = min(max(1, _ROWS_PER_BATCH // count), _USERS_PER_BATCH)

        def rank(users: Found) -> pa.Table:
            user_vectors = self._scorer.user_vectors(users.ids, users.features)
            best, results = self._scorer.top(user_vectors, shelf.vectors, count)
            user_row, place = np.divmod(np.arange(best.size), count)
            ids = users.ids.take(user_row), shelf.ids.take(best.ravel())
            table = self._table(*ids, results, shelf.supported[best.ravel()])
            return table.append_column("rank", pa.array(place + 1))

        return map_ahead(rank, directory.find_in_batches(everyone, size))

    def top_of_own(self, directory: Directory, candidates: pa.Table, count: int) -> pa.Table:
        """Each listed user's best among the items listed for that user."""
        scored = self.pairs(directory, candidates.group_by(["user_id", "item_id"]).aggregate([]))
        key = "ite" if self._card.yields_effect else "score"
        scored = scored.sort_by([("user_id", "ascending"), (key, "descending"), ("item_id", "ascending")])
        user = pc.dictionary_encode(scored["user_id"].combine_chunks()).indices.to_numpy()
        rank = np.arange(len(user)) - np.searchsorted(user, user) + 1
        return scored.append_column("rank", pa.array(rank)).filter(rank <= count)

    def shards(self) -> dict[str, Shard]:
        """By path. They name the users who are in the logs alone. With a users table they may be gone."""
        if self.users.source and not files.exists(manifest_path(self._job.records)):
            return {}
        return {
            files.join(self._job.records, shard.path): shard
            for shard in read_manifest(self._job.records).shards
        }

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
