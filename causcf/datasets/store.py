"""A simulated store with no feed: any item may be shown in any session, and the true effects are known.

What is shown depends on the item and on one logged user feature, so the naive figure is wrong and nothing
hidden confounds. That makes it the test of logs without positions: levels, seen-only logs, and amounts.

A visit is a user's sessions of one morning. Its purchases come that afternoon, inside the window of each of
those sessions and of no other, so every chance is exact.
"""

import json
import os
from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from causcf.datasets.feed.logs import ids, item_table, user_table
from causcf.datasets.feed.population import draw_items, draw_users, sigmoid
from causcf.datasets.feed.settings import DAY, START, Feed
from causcf.datasets.parquet import open_tables
from causcf_core import files
from causcf_core.records.manifest import Outcome
from causcf_core.sections import Section

_HOUR = DAY // 24
_TIME = pa.timestamp("us", "UTC")
_CHUNK_PAIRS = 1_000_000
_BY_VIEWS = np.array([0, 1, 1.6, 2])  # times the effect of one view; further views add nothing
_NAMES = ("none", "banner", "coupon")


class Store(Section, frozen=True):
    seed: int = Field(0, ge=0)
    users: int = Field(4000, ge=1)
    items: int = Field(100, ge=2)
    days: int = Field(8, ge=2)  # the last is held out
    visit_share: float = Field(0.5, gt=0, le=1)  # of users, each day
    daily_sessions: int = Field(1, ge=1, le=4)  # in each visit
    shown_share: float = Field(0.2, gt=0, le=0.6)  # of the catalogue, in each session; roughly
    base_rate: float = Field(0.02, gt=0, le=0.2)  # roughly, like `effect`
    effect: float = Field(0.02, ge=0, le=0.1)  # of one view, on the chance of a purchase
    treatment: Literal["seen", "count", "named"] = "seen"
    seen_only: bool = False  # the same draws, less the rows of what was not shown
    outcome: Outcome = "purchase"

    @property
    def levels(self) -> tuple[str, ...]:
        """Above the control, as `score` names them."""
        return {"seen": ("treated",), "count": ("1", "2", "3+"), "named": _NAMES[1:]}[self.treatment]


class _World:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.feed = Feed(
            seed=store.seed, users=store.users, items=store.items, slots=2, new_share=0, outcome=store.outcome
        )
        self.users, self.items = draw_users(self.feed), draw_items(self.feed)
        self.tables = {"users": user_table(self.feed), "items": item_table(self.feed)}
        score = self.tables["users"]["user_score_0"].to_numpy()
        self._favour = np.tanh((score - 50) / 15)

    def draw_views(self, random: np.random.Generator, user: np.ndarray) -> np.ndarray:
        """[visits, sessions, items]: 0 if unseen, and otherwise 1, or 2 for a coupon."""
        store, selling = self.store, self.items.buying - self.items.buying.mean()
        log_odds = (
            np.log(store.shown_share / (1 - store.shown_share)) + selling + 0.6 * self._favour[user, None]
        )
        luck = random.random((len(user), store.daily_sessions, store.items)) / sigmoid(log_odds)[:, None]
        return (luck < 1).astype(np.int8) + (luck < 0.4) * (store.treatment == "named")

    def expect(
        self, user: np.ndarray, banners: np.ndarray, coupon: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[visits, items]: the chance of a purchase, and its mean quantity, given the visit's views."""
        store, users, items = self.store, self.users, self.items
        match = users.taste[:, user].T @ items.taste
        unseen = store.base_rate * np.exp(users.buying[user, None] + items.buying + 0.3 * match - 0.4)
        # Coupons move other users than banners do.
        dose = _BY_VIEWS[np.minimum(banners, 3)] + coupon * (2 + users.taste[0, user, None])
        lift = store.effect * dose * users.response[user, None] * items.response / items.response.mean()
        chance = np.clip(unseen + (1 - unseen) * lift, unseen / 2, 1)
        return chance, 1 + users.extra_units[user, None] + 0.2 * dose

    def mean_outcome(self, chance: np.ndarray, quantity: np.ndarray) -> np.ndarray:
        worth = {"purchase": 1, "quantity": quantity, "amount": quantity * self.items.price}
        return chance * worth[self.store.outcome]


def simulate(folder: str | os.PathLike[str], store: Store | None = None) -> str:
    """Writes the logs, `truth.parquet`, `truth.json` and, last, `job.toml`, whose path it returns."""
    folder, store = os.fspath(folder), store or Store()
    world, random = _World(store), np.random.default_rng([store.seed, 99])
    day, user = np.nonzero(random.random((store.days, store.users)) < store.visit_share)
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))  # of values, and their number
    step = max(1, _CHUNK_PAIRS // (store.items * store.daily_sessions))
    with open_tables(folder) as append:
        append(world.tables)
        for start in range(0, len(user), step):
            visit = np.arange(start, min(start + step, len(user)))
            append(tables := _draw_tables(random, world, visit, user[visit], day[visit]))
            held_out = np.repeat(day[visit] == store.days - 1, len(tables["truth"]) // len(visit))
            for name in tables["truth"].column_names[2:]:
                values = tables["truth"][name].to_numpy().astype(float)
                sums[name] += values.sum(), len(values)
                sums[f"test_{name}"] += values[held_out].sum(), held_out.sum()

    means = {name: total / count if count else None for name, (total, count) in sums.items()}
    files.write_atomic(
        files.join(folder, "truth.json"), json.dumps({"store": store.model_dump()} | means, indent=1)
    )
    files.write_atomic(job := files.join(folder, "job.toml"), _job(store))
    return job


def _draw_tables(
    random: np.random.Generator, world: _World, visit: np.ndarray, user: np.ndarray, day: np.ndarray
) -> dict[str, pa.Table]:
    store, midnight = world.store, START + day * DAY
    user_ids, item_ids = ids("u", user), world.tables["items"]["item_id"].combine_chunks()
    views = world.draw_views(random, user)
    banners, coupons = (views == 1).sum(axis=1), (views == 2).sum(axis=1)

    chance, mean_quantity = world.expect(user, banners, coupons > 0)
    buyer, bought = np.nonzero(random.random(chance.shape) < chance)
    quantity = 1 + random.poisson(mean_quantity[buyer, bought] - 1)
    purchases = {
        "user_id": user_ids.take(buyer),
        "item_id": item_ids.take(bought),
        "timestamp": pa.array(
            midnight[buyer] + 12 * _HOUR + random.integers(8 * _HOUR, size=len(buyer)), _TIME
        ),
        "quantity": quantity,
        "amount": quantity * world.items.price[bought],
    }

    row, number, item = np.nonzero((views > 0) | (not store.seen_only))
    session = (visit[:, None] * store.daily_sessions + np.arange(store.daily_sessions)).ravel()
    exposures = {
        "session_id": _coded(row * store.daily_sessions + number, ids("s", session)),
        "user_id": _coded(row, user_ids),
        "item_id": _coded(item, item_ids),
        "timestamp": pa.array(midnight[row] + (8 + number) * _HOUR, _TIME),
    }
    if store.treatment == "named":
        exposures["treatment"] = _coded(views[row, number, item], pa.array(_NAMES))
    elif not store.seen_only:
        exposures["exposed"] = views[row, number, item]

    truth = _true_effects(world, user, views)
    row, item = np.indices(truth["p_control"].shape)[[0, -1]].reshape(2, -1)
    pairs = {"user_id": _coded(row, user_ids), "item_id": _coded(item, item_ids)}
    return {
        "exposures": pa.table(exposures),
        "purchases": pa.table(purchases),
        "truth": pa.table(pairs | {name: values.ravel().astype("f4") for name, values in truth.items()}),
    }


def _true_effects(world: _World, user: np.ndarray, views: np.ndarray) -> dict[str, np.ndarray]:
    """[visits, sessions, items], given the visit's other sessions. With counts, a visit is one session."""
    store, none = world.store, np.zeros_like(views[:, :1])
    banners, coupons = (
        none if store.treatment == "count" else (views == kind).sum(axis=1, keepdims=True) - (views == kind)
        for kind in (1, 2)
    )

    def expect(more_banners: int, more_coupons: int) -> np.ndarray:
        """The chance of a purchase, then the mean outcome."""
        found = []
        for at in range(banners.shape[1]):
            chance, quantity = world.expect(
                user, banners[:, at] + more_banners, coupons[:, at] + more_coupons > 0
            )
            found.append([chance, world.mean_outcome(chance, quantity)])
        return np.moveaxis(np.array(found), 0, 2)

    added = {"seen": [(1, 0)], "count": [(1, 0), (2, 0), (3, 0)], "named": [(1, 0), (0, 1)]}[store.treatment]
    p_control, control = expect(0, 0)
    effects = {
        f"ite_{name}": expect(*more)[1] - control for name, more in zip(store.levels, added, strict=True)
    }
    first = {"p_control": p_control, "ite": effects[f"ite_{store.levels[0]}"]}
    return first | (effects if len(effects) > 1 else {})


def _coded(codes: np.ndarray, values: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), values)


def _job(store: Store) -> str:
    test_from, until = (datetime.fromtimestamp((START + (store.days + n) * DAY) / 1e6, UTC) for n in (-1, 1))
    lines = ['output = "out"', "", "[logs]"]
    lines += [f'{name} = "{name}.parquet"' for name in ("exposures", "purchases", "users", "items")]
    lines += ['window = "12h"', f"purchases_until = {until:%FT%TZ}", f"test_from = {test_from:%FT%TZ}"]
    optional = {
        "count_exposures = 3": store.treatment == "count",
        f"treatments = {json.dumps(_NAMES)}": store.treatment == "named",
        "controls = 5": store.seen_only,
        f'outcome = "{store.outcome}"': store.outcome != "purchase",
    }
    lines += [line for line, applies in optional.items() if applies]
    return "\n".join(lines) + "\n"
