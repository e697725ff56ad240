"""Records written directly, with a known truth and confounding that the features explain in full."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from scipy import special

from causcf_core.records.items import Items, write_items
from causcf_core.records.manifest import Counts, Features, Manifest, NumberFeature, Shard, write_manifest
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import write_shard
from causcf_core.settings import load_job
from causcf_core.training_state import read_state
from trainer.checkpoints import Checkpoints
from trainer.columns import stack_columns, table_columns
from trainer.data import Data
from trainer.executors import InProcess
from trainer.loop import Loop
from trainer.pairing import Indexed

USERS, ITEMS, SLOTS, SHARDS = 500, 40, 20, 10
LEVELS = ("none", "banner", "=coupon")


@dataclass
class Known:
    """Keen users and popular items are both shown more and bought more. Arrays are [users, items, levels]."""

    levels: int = 2
    sessions: int = 15_000
    controls_kept: float = 1.0
    amounts: bool = False
    base_logit: float = -2.8

    def __post_init__(self):
        random = np.random.default_rng(0)
        keen, self.popular, self.dear = random.normal(size=USERS), *random.normal(size=(2, ITEMS))
        self.users = pa.table({"user_id": [f"u{n:03}" for n in range(USERS)], "keen": np.float32(keen)})
        self.items = pa.table(
            {"item_id": [f"i{n:02}" for n in range(ITEMS)], "popular": np.float32(self.popular)}
        )
        liking = (0.5 * keen[:, None] + 0.5 * self.popular)[..., None]
        level = np.arange(self.levels)
        self.propensity = special.softmax(liking * np.sqrt(level) - 0.5 * level, axis=-1)
        control = special.expit(self.base_logit + liking)
        self.chance = control + (1 - control) * 0.05 * level * (1 + 0.5 * np.tanh(keen))[:, None, None]
        self.amount = 30 * np.exp(self.dear[:, None] + 0.2 * keen[:, None, None] + 0.25 * level)
        self.expected = self.chance * (self.amount if self.amounts else 1)
        self.effect = self.expected - self.expected[..., :1]

    def write(self, folder, train=""):
        """Returns the job file. The logs that it names do not exist, as only `prepare` reads them."""
        records = folder / "out" / "records"
        records.mkdir(parents=True)
        features = Features(numbers=[NumberFeature(name="keen")])
        shards, arms = [], np.zeros((ITEMS, self.levels), np.int64)
        for number in range(SHARDS):
            sessions = self._draw(number)
            write_shard(str(records / f"{number}.tfrecord"), sessions, features)
            np.add.at(arms, (sessions.item_row, sessions.treatment), 1)
            shards.append(
                Shard(
                    path=f"{number}.tfrecord",
                    split="train" if number else "validation",
                    sessions=len(sessions),
                    users=USERS // SHARDS,
                    pairs=len(sessions.outcome),
                    treated=np.count_nonzero(sessions.treatment),
                    purchased=np.count_nonzero(sessions.outcome),
                    weight=None if sessions.weight is None else sessions.weight.sum(),
                    amount=None if sessions.amount is None else sessions.amount.sum(),
                )
            )
        ids, always = self.items["item_id"].combine_chunks(), np.full(ITEMS, np.iinfo(np.int64).min)
        write_items(str(records / "items"), Items.of(ids, always, arms, self.items.select([1])))
        counts = ("sessions", "pairs", "treated", "purchased")
        manifest = Manifest(
            fingerprint="known",
            shards=shards,
            items="items",
            user_features=features,
            item_features=Features(numbers=[NumberFeature(name="popular")]),
            positions=None,
            test_from=datetime(2026, 1, 1, tzinfo=UTC),
            window_seconds=86_400,
            counts=Counts(**{name: sum(getattr(shard, name) for shard in shards) for name in counts}),
            levels=LEVELS[: self.levels],
            outcome="amount" if self.amounts else "purchase",
            weighted=self.controls_kept < 1,
        )
        write_manifest(str(records), manifest)
        for name in "users", "items":
            getattr(self, name).to_pandas().to_parquet(folder / f"{name}.parquet")
        paths = "".join(
            f'{name} = "{name}.parquet"\n' for name in ("exposures", "purchases", "users", "items")
        )
        (folder / "job.toml").write_text(
            f"[logs]\n{paths}purchases_until = 2026-03-01T00:00:00Z\n[train]\n{train}"
        )
        return folder / "job.toml"

    def _draw(self, shard):
        random, count = np.random.default_rng([1, shard]), self.sessions // SHARDS
        user, session = random.integers(USERS, size=count), np.repeat(np.arange(count), SLOTS)
        item = random.random((count, ITEMS)).argsort(axis=1)[:, :SLOTS].ravel()
        luck = random.random((3, len(item)))
        level = (luck[0, :, None] > self.propensity[user[session], item].cumsum(axis=1)[:, :-1]).sum(axis=1)
        bought = luck[1] < self.chance[user[session], item, level]
        amount = bought * self.amount[user[session], item, level] * random.gamma(4, 0.25, len(item))
        share = np.where(bought | (level > 0) | (np.arange(len(item)) % SLOTS == 0), 1, self.controls_kept)
        kept = luck[2] < share
        return Sessions(
            session_id=pa.array([f"{shard}-{n}" for n in range(count)]),
            user_id=self.users["user_id"].combine_chunks().take(user),
            time=np.zeros(count, np.int64),
            leave_position=None,
            user_features=self.users.select([1]).take(user),
            offsets=np.searchsorted(session[kept], np.arange(count + 1)),
            item_row=item[kept],
            treatment=level[kept],
            outcome=bought[kept],
            bought_before=np.zeros(kept.sum()),
            seen_elsewhere=np.zeros(kept.sum()),
            position=None,
            amount=amount[kept] if self.amounts else None,
            weight=1 / share[kept] if self.controls_kept < 1 else None,
        )

    def results(self, model, data):
        """What a model says of every user and item."""
        users, items = (
            encoder.encode(stack_columns(table_columns(table), table.column_names[0], encoder.features))
            for encoder, table in ((data.user_encoder, self.users), (data.item_encoder, self.items))
        )
        pairs = Indexed(*np.indices((USERS, ITEMS), np.int32).reshape(2, -1))
        results = model.results(model.user_vectors(users), model.item_vectors(items), pairs)
        return {
            name: values.numpy().reshape(USERS, ITEMS, *values.shape[1:]) for name, values in results.items()
        }


def fit(job_file, **settings):
    """A trained and calibrated model, and its data, without the seconds that an export takes."""
    job = load_job(job_file)
    job = job.model_copy(update={"train": job.train.model_copy(update=settings)})
    data = Data(job.records)
    state = read_state(job, data.manifest)
    loop = Loop(job, data, InProcess(), state)
    loop.run()
    Checkpoints(job, loop.model).restore(state.best)
    loop.model.calibrate(data)
    return loop.model, data
