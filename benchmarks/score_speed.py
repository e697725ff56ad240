"""`score --top 50` over 2,767 items against sending every pair through `serving_default`.

    python benchmarks/score_speed.py [USERS]

The model is the default one (towers of 64-16), on the paper's 62 + 50 features.
Ours is timed from the job file to a Parquet file,
for all users. The baseline is timed on a few users, with its model loaded and its features in tensors.
"""

import os
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from measuring import Targets, add_settings, command_cost, in_turns, timed

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core.exports import read_card
from causcf_core.features import conform

TOP = 50
BASELINE_USERS = 240
USERS_PER_CALL = 4  # 11,000 pairs; larger calls are no faster


class EveryPair:
    def __init__(self, folder: str, export: str) -> None:
        import tensorflow as tf

        from trainer.columns import table_columns

        def tensors(side: str, features, rows: int | None) -> dict[str, tf.Tensor]:
            table = pq.read_table(os.path.join(folder, f"{side}s.parquet"))[:rows]
            return table_columns(conform(table, features).append_column(f"{side}_id", table[0]))

        card, self._loaded = read_card(export), tf.saved_model.load(export)
        self._users = tensors("user", card.user_features, BASELINE_USERS)
        items = tensors("item", card.item_features, None)
        self._items = {name: tf.concat([column] * USERS_PER_CALL, 0) for name, column in items.items()}
        self.user_ids = self._users["user_id"].numpy().astype(str)

    def top_effects(self) -> np.ndarray:
        import tensorflow as tf

        found = []
        for start in range(0, BASELINE_USERS, USERS_PER_CALL):
            rows = np.repeat(start + np.arange(USERS_PER_CALL), PAPER_WIDTHS.items)
            users = {name: tf.gather(column, rows) for name, column in self._users.items()}
            effects = self._loaded.signatures["serving_default"](**users, **self._items)["ite"]
            found.append(tf.math.top_k(tf.reshape(effects, [USERS_PER_CALL, -1]), TOP).values)
        return np.concatenate(found)


def main(users: int = 200_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = add_settings(simulate(folder, PAPER_WIDTHS.model_copy(update={"users": users})), "epochs = 1")
        causcf.prepare(job)
        baseline, out = EveryPair(folder, causcf.train(job)), os.path.join(folder, "top.parquet")
        expected = baseline.top_effects()
        theirs, ours = in_turns(
            3,
            lambda: timed(baseline.top_effects) * users / BASELINE_USERS,
            lambda: timed(causcf.score, job, top=TOP, out=out),
        )
        found = pd.read_parquet(out, filters=[("user_id", "in", list(baseline.user_ids))])
        found = found.pivot(index="user_id", columns="rank", values="ite").loc[baseline.user_ids]
        np.testing.assert_allclose(found, expected, atol=1e-6)
        costs = {
            "The command": command_cost("score", job, f"--top={TOP}", f"--out={out}"),
            "The command on Beam": command_cost("score", job, f"--top={TOP}", f"--out={out}", "--beam"),
        }
    pairs = users * PAPER_WIDTHS.items
    print(f"Every pair: {pairs / theirs:,.0f} pairs/s. Ours: {pairs / ours:,.0f} pairs/s, {ours:.1f} s.")
    for name, cost in costs.items():
        print(f"{name}: {cost.seconds:.1f} s, {theirs / cost.seconds:.0f}x, {cost.memory / 1e9:.1f} GB.")
    targets = Targets()
    targets.at_least(f"Times as fast, for {users:,} users", theirs / ours, 300)
    targets.exit()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
