"""The rules of the join, one session at a time in pandas, and the records in the same form."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from causcf_core.records.items import read_items
from causcf_core.records.manifest import Manifest
from causcf_core.records.shards import read_shards

DAY = pd.Timedelta(days=1)


@dataclass
class Joined:
    pairs: list[dict] = field(default_factory=list)  # by session, then position and item
    left_out: dict[str, int] = field(default_factory=dict)
    purchased_without_leave_row: list[int] = field(default_factory=list)


def _rows_by(frame: pd.DataFrame, key: str) -> dict[str, list[dict]]:
    return {name: rows.to_dict("records") for name, rows in frame.groupby(key)}


def _version_at(versions: list[dict], time: pd.Timestamp) -> dict:
    return max(
        (row for row in versions if row["valid_from"] <= time), key=lambda row: row["valid_from"], default={}
    )


def _present(value):
    return value if isinstance(value, list) or pd.notna(value) else None


def slow_join(
    logs: dict[str, pd.DataFrame],
    window: pd.Timedelta,
    purchases_until: pd.Timestamp,
    item_level: str | None = None,
    leave_offset: int = 0,
    controls: int | None = None,
    count_exposures: int | None = None,
    treatments: list[str] | None = None,
    outcome: str = "purchase",
    history: str | None = None,
) -> Joined:
    """With `controls` it samples nothing: every item on offer gets a pair."""
    exposures = logs["exposures"].dropna()
    purchases = logs["purchases"].dropna(subset=["user_id", "item_id", "timestamp"])
    purchases = purchases[~(purchases.quantity <= 0)].assign(purchase=1)
    if outcome == "purchase":
        purchases = purchases.drop_duplicates(["user_id", "item_id", "timestamp"])
    else:
        purchases = purchases[purchases.amount > 0] if outcome == "amount" else purchases
        same = {"user_id", "item_id", "timestamp", "quantity", outcome}
        purchases = purchases.fillna({"quantity": 1}).drop_duplicates(same)
    purchases_of = _rows_by(purchases, "user_id")
    users, items = _rows_by(logs["users"], "user_id"), _rows_by(logs["items"], "item_id")
    has_leaves = "leaves" in logs
    deepest = logs["leaves"].dropna().groupby("session_id").leave_position.max() if has_leaves else None

    def unit(item: str, time: pd.Timestamp) -> str:
        return _present(_version_at(items.get(item, []), time).get(item_level)) or item

    sessions = []
    for session_id, slots in _rows_by(exposures, "session_id").items():
        time, user = min(slot["timestamp"] for slot in slots), slots[0]["user_id"]
        leave = deepest.get(session_id) if has_leaves else None
        leave = None if leave is None else leave + leave_offset
        first_position, seen = {}, {}
        for slot in sorted(slots, key=lambda slot: slot["position"]):
            name = unit(slot["item_id"], time)
            first_position.setdefault(name, slot["position"] if has_leaves else None)
            if has_leaves:
                level = leave is not None and slot["position"] <= leave
            else:
                level = treatments.index(slot["treatment"]) if treatments else slot.get("exposed", 1)
            if level:
                seen[name] = max(int(level), seen.get(name, 0))
        sessions.append((session_id, user, time, leave, first_position, seen))

    joined = Joined()
    past = _Past(sessions, purchases, unit, outcome, int(history[:-1]) * DAY) if history else None
    if count_exposures:
        window += DAY
        sessions = _merge_days(sessions, count_exposures, has_leaves)
    offers = _offers(exposures, purchases, items, unit) if controls else []
    for session_id, user, time, leave, first_position, seen in sessions:
        bought = [
            (unit(row["item_id"], row["timestamp"]), row["timestamp"]) for row in purchases_of.get(user, [])
        ]
        after = {name for name, at in bought if time <= at < time + window}
        first_position |= {name: None for name, since in offers if since < time + window}
        before = {name for name, at in bought if time - window <= at < time}
        if time + window > purchases_until:
            joined.left_out["window_incomplete"] = joined.left_out.get("window_incomplete", 0) + 1
            continue
        if has_leaves and leave is None:
            joined.left_out["no_leave_row"] = joined.left_out.get("no_leave_row", 0) + 1
            joined.purchased_without_leave_row.append(len(after & set(first_position)))
            continue
        nearby = [other[5] for other in sessions if other[1] == user and abs(other[2] - time) < window]
        profile = _version_at(users.get(user, []), time)
        for name, position in sorted(first_position.items(), key=lambda pair: (pair[1] or 0, pair[0])):
            pair = {
                "session_id": session_id,
                "user_id": user,
                "item_id": name,
                "time": time,
                "position": position,
                "leave_position": None if count_exposures else leave,
                "treatment": seen.get(name, 0),
                "outcome": name in after,
                "bought_before": name in before,
                "seen_elsewhere": name not in seen and any(name in others for others in nearby),
                "age": _present(profile.get("age")),
                "city": _present(profile.get("city")),
                "likes": profile.get("likes", []),
            }
            if not item_level:
                listing = _version_at(items.get(name, []), time)
                pair |= {key: _present(listing.get(key)) for key in ("price", "category")}
            if outcome != "purchase":
                rows = zip(bought, purchases_of.get(user, []), strict=True)
                pair["amount"] = sum(
                    row[outcome] for (what, at), row in rows if what == name and time <= at < time + window
                )
            if past:
                pair |= past.features("user", user, time.floor("D")) | past.features(
                    "item", name, time.floor("D")
                )
            joined.pairs.append(pair)
    return joined


def _merge_days(sessions: list[tuple], top: int, has_leaves: bool) -> list[tuple]:
    days = {}
    for session in sessions:
        days.setdefault((session[1], session[2].floor("D")), []).append(session)
    merged = []
    for (user, day), own in days.items():
        views = Counter(name for session in own for name in session[5])
        leave = None if has_leaves and any(session[3] is None for session in own) else 0
        served = {name: None for session in own for name in session[4]}
        levels = {name: min(count, top) for name, count in views.items() if leave is not None}
        merged.append((f"{user}/{day:%Y-%m-%d}", user, day, leave, served, levels))
    return sorted(merged, key=lambda session: session[0])


def _offers(exposures, purchases, items, unit) -> list[tuple[str, pd.Timestamp]]:
    """Units, each with a time from which it was on offer."""
    events = pd.concat([exposures, purchases]).groupby("item_id").timestamp.min()
    offers = [(unit(item, row["valid_from"]), row["valid_from"]) for item in items for row in items[item]]
    for item, first in events.items():
        if item not in items:
            offers.append((item, pd.Timestamp.min.tz_localize("UTC")))
        elif (launch := min(row["valid_from"] for row in items[item])) > exposures.timestamp.min():
            offers += [(item, first)] if first < launch else []
    return offers


class _Past:
    """The behaviour features, by filtering a list of events for each user or item and day."""

    def __init__(self, sessions, purchases, unit, outcome, span):
        rows = [{"user": user, "time": time, "sessions": 1} for _, user, time, *_ in sessions]
        rows += [
            {"user": user, "item": name, "time": time, "views": 1}
            for _, user, time, _, _, seen in sessions
            for name in seen
        ]
        rows += [
            {"user": row["user_id"], "item": unit(row["item_id"], row["timestamp"]), "time": row["timestamp"]}
            | {"purchases": 1, outcome: row[outcome]}
            for row in purchases.to_dict("records")
        ]
        self.events = [defaultdict(int, row | {"day": row["time"].floor("D")}) for row in rows]
        self.span, self.bought = span, ["purchases"] + [outcome] * (outcome != "purchase")
        self.first = {
            log: min(row["day"] for row in self.events if row[log]) for log in ("sessions", "purchases")
        }
        self.features = functools.cache(self._features)

    def _features(self, side: str, name: str, day: pd.Timestamp) -> dict:
        own = [row for row in self.events if row[side] == name and day - self.span <= row["day"] < day]
        totals = {column: sum(row[column] for row in own) for column in ["views", *self.bought]}
        found = {}
        if side == "user":
            visits, buys = ([row["day"] for row in own if row[log]] for log in ("sessions", "purchases"))
            totals |= {"sessions": len(visits), "active_days": len(set(visits))}
            for event, days in ("session", visits), ("purchase", buys):
                found[f"user_days_since_{event}"] = (day - max(days)).days if days else None
        for column, total in totals.items():
            covered = min(day - self.first["purchases" if column in self.bought else "sessions"], self.span)
            found[f"{side}_{column}_{self.span.days}d"] = (
                float(np.float32(total * self.span.days / covered.days)) if covered.days > 0 else None
            )
        return found


def read_pairs(records: str, manifest: Manifest) -> list[dict]:
    """One dict a pair, by session and then as stored. `split` and `shard` are not in the slow join."""
    items = read_items(records, manifest)
    item_ids, listings = items.item_id.to_pylist(), items.features.to_pylist()
    pairs = []
    for shard, sessions in read_shards(records, manifest):
        profiles = sessions.user_features.to_pylist()
        for at, session in enumerate(sessions.session_of_pair):
            row, has_positions = sessions.item_row[at], sessions.position is not None
            pair = {
                "session_id": sessions.session_id[session].as_py(),
                "user_id": sessions.user_id[session].as_py(),
                "item_id": item_ids[row],
                "time": pd.Timestamp(sessions.time[session], unit="us", tz="UTC"),
                "position": sessions.position[at] if has_positions else None,
                "leave_position": sessions.leave_position[session] if has_positions else None,
                "split": shard.split,
                "shard": shard.path,
            }
            for name in ("treatment", "outcome", "bought_before", "seen_elsewhere", "amount", "weight"):
                if (values := getattr(sessions, name)) is not None:
                    pair[name] = values[at].item()
            pairs.append(pair | (profiles[session] if profiles else {}) | (listings[row] if listings else {}))
    return sorted(pairs, key=lambda pair: pair["session_id"])
