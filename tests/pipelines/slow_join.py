"""The seven rules of the join, one session at a time in pandas, and the records in the same form."""

from dataclasses import dataclass, field

import pandas as pd

from causcf_core.records.items import read_items
from causcf_core.records.manifest import Manifest
from causcf_core.records.shards import read_shards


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
) -> Joined:
    exposures = logs["exposures"].dropna()
    purchases = logs["purchases"].dropna(subset=["user_id", "item_id", "timestamp"])
    purchases_of = _rows_by(purchases[~(purchases.quantity <= 0)], "user_id")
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
        first_position, seen = {}, set()
        for slot in sorted(slots, key=lambda slot: slot["position"]):
            name = unit(slot["item_id"], time)
            first_position.setdefault(name, slot["position"] if has_leaves else None)
            if (leave is not None and slot["position"] <= leave) if has_leaves else slot["exposed"]:
                seen.add(name)
        sessions.append((session_id, user, time, leave, first_position, seen))

    joined = Joined()
    for session_id, user, time, leave, first_position, seen in sessions:
        bought = [
            (unit(row["item_id"], row["timestamp"]), row["timestamp"]) for row in purchases_of.get(user, [])
        ]
        after = {name for name, at in bought if time <= at < time + window}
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
                "leave_position": leave,
                "treatment": name in seen,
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
            joined.pairs.append(pair)
    return joined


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
            for flag in ("treatment", "outcome", "bought_before", "seen_elsewhere"):
                pair[flag] = bool(getattr(sessions, flag)[at])
            pairs.append(pair | (profiles[session] if profiles else {}) | (listings[row] if listings else {}))
    return sorted(pairs, key=lambda pair: pair["session_id"])
