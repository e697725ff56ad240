"""A prepared data set as the trainer sees it."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from causcf_core import files
from causcf_core.records.items import read_items
from causcf_core.records.manifest import TRAINING_DAYS, Features, Shard, read_manifest
from causcf_core.records.shards import read_shard
from trainer.columns import stack_columns, table_columns
from trainer.encoding import Encoded, Encoder, Ids

MAX_ID_ROWS = 2**22
# Users are hashed, as nothing may list them. Spare rows keep most apart, and new users off trained rows.
ROWS_PER_USER = 8
_PAIRS_FOR_SHARES = 2_000_000


class Data:
    def __init__(self, records: str) -> None:
        self.records = records
        self.manifest = manifest = read_manifest(records)
        self.items = items = read_items(records, manifest)
        self.train, self.validation = (manifest.shards_of([split]) for split in TRAINING_DAYS)
        self.sessions, self.users, self.pairs, self.purchased = (
            sum(getattr(shard, count) for shard in self.train)
            for count in ("sessions", "users", "pairs", "purchased")
        )
        self.levels = len(manifest.levels)
        stood_for = sum(shard.weight or shard.pairs for shard in self.train)
        self.purchase_rate = (self.purchased + 1) / (stood_for + 2)
        amount = sum(shard.amount or 0 for shard in self.train)
        self.mean_amount = amount / self.purchased if amount > 0 else 1.0  # of a purchase
        self.base_logit = float(np.log(self.purchase_rate / (1 - self.purchase_rate)))

        self.item_pairs = np.bincount(items.item_of_row, items.treated + items.control)
        served = np.argsort(-self.item_pairs, kind="stable")[: np.count_nonzero(self.item_pairs)]
        known = items.item_id.take(items.current_rows[served[:MAX_ID_ROWS]]).to_pylist()
        self.item_encoder = Encoder(manifest.item_features, Ids(known))
        user_rows = min(ROWS_PER_USER * self.users, MAX_ID_ROWS)
        self.user_encoder = Encoder(manifest.user_features, Ids(hashed=user_rows))

    def path(self, shard: Shard) -> str:
        return files.join(self.records, shard.path)

    @cached_property
    def class_shares(self) -> np.ndarray:
        """[levels, not bought then bought]: weighted shares of the first training shards. None is zero."""
        totals, pairs = np.tile([1 - self.purchase_rate, self.purchase_rate], self.levels), 0
        for shard in self.train:
            sessions = read_shard(self.path(shard), Features())
            classes = 2 * sessions.treatment.astype(int) + sessions.outcome
            totals += np.bincount(classes, sessions.weight, len(totals))
            if (pairs := pairs + shard.pairs) >= _PAIRS_FOR_SHARES:
                break
        return totals.reshape(-1, 2) / totals.sum()

    @property
    def level_rates(self) -> np.ndarray:
        """Each level's purchase rate."""
        return self.class_shares[:, 1] / self.class_shares.sum(axis=1)

    @property
    def starting_rates(self) -> np.ndarray:
        """Training starts at no effect. But controls that stand for a whole catalogue may be bought a
        thousand times less than what was shown, which is further than Adagrad travels."""
        return self.level_rates if self.manifest.weighted else np.full(self.levels, self.purchase_rate)

    @cached_property
    def encoded_items(self) -> Encoded:
        """Every item version, in the order that records index."""
        columns = table_columns(self.items.features) | table_columns(
            pa.table({"item_id": self.items.item_id})
        )
        return self.item_encoder.encode(stack_columns(columns, "item_id", self.manifest.item_features))
