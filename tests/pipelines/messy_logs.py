"""Small logs that exercise every rule of the join, and jobs for them."""

from pathlib import Path

import numpy as np
import pandas as pd

from causcf_core.settings import Job

START = pd.Timestamp("2026-03-01", tz="UTC")
HOUR = pd.Timedelta(hours=1)
WINDOW = 24 * HOUR
UNTIL = START + 5 * WINDOW

USERS = [
    "7",
    "007",
    "NA",
    "1234567890123456789",
    "1234567890123456788",
    "用户",
    *(f"u{n}" for n in range(34)),
]
ITEMS = ["7", "007", "7.0", "=1+1", *(f"i{n}" for n in range(21))]


def messy_logs(seed: int = 0, exposed: bool = False, grid: bool = False) -> dict[str, pd.DataFrame]:
    """Times are whole hours, so that many fall exactly on the edges of windows and versions."""
    random = np.random.default_rng(seed)
    slots, leaves = [], []
    for number in range(300):
        session, user, time = f"s{number}", random.choice(USERS), START + random.integers(110) * HOUR
        # Drawn with replacement, so some items are served twice.
        for place, item in enumerate(random.choice(ITEMS, random.integers(1, 12)), number % 2):
            slots.append(
                (session, user, item, place // 2 if grid else place, time + random.integers(2) * HOUR)
            )
        leaves += [(session, random.integers(-1, 7)) for _ in range(random.choice([0, 1, 1, 1, 1, 2, 3]))]
    exposures = pd.DataFrame(slots, columns=["session_id", "user_id", "item_id", "position", "timestamp"])
    if exposed:
        exposures["exposed"] = random.integers(2, size=len(exposures))
    exposures = pd.concat([exposures, exposures.sample(60, random_state=seed)], ignore_index=True)
    exposures.loc[[3, 50], "item_id"] = None
    exposures.loc[70, "timestamp"] = None

    count = 2000
    purchases = pd.DataFrame(
        {
            "user_id": random.choice([*USERS[:-3], "stranger"], count),
            "item_id": random.choice([*ITEMS, "unlisted", "never served"], count),
            "timestamp": START + pd.to_timedelta(random.integers(-24, 120, count), "h"),
            "quantity": random.choice([1, 2, 0.5, 0, -1, np.nan], count),
        }
    )
    purchases.loc[5, "user_id"] = None

    def versions(ids: list[str], key: str) -> pd.DataFrame:
        hours = [-1000, 10, 30, 31, 60, 500]
        rows = [(name, START + hour * HOUR) for name in ids for hour in hours if random.random() < 0.45]
        return pd.DataFrame(rows, columns=[key, "valid_from"])

    users, items = (
        versions([*USERS[:30], "absent"], "user_id"),
        versions([*ITEMS[:20], "never served"], "item_id"),
    )
    users["age"] = random.choice([18, 30.5, 61, np.nan], len(users))
    users["city"] = random.choice(np.array(["NA", "Köln", "Paris, TX", None]), len(users))
    users["likes"] = [
        random.choice(["a", "b c", "7"], random.integers(3)).tolist() for _ in range(len(users))
    ]
    items["price"] = random.choice([0.25, 8, 1000, np.nan], len(items))
    items["category"] = random.choice(np.array(["soap", "games", "tea", "toys", None]), len(items))
    logs = {
        "exposures": exposures,
        "leaves": pd.DataFrame([*leaves, ("no such session", 3)], columns=["session_id", "leave_position"]),
        "purchases": purchases,
        "users": pd.concat([users, users[:4]]),
        "items": pd.concat([items, items[:4]]),
    }
    if exposed:
        del logs["leaves"]
    return logs


def write_job(
    folder: Path, logs: dict[str, pd.DataFrame], suffix: str = "parquet", files: int = 1, **settings
) -> Job:
    """With several files, each table's rows are dealt out among them at random."""
    for name, frame in logs.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        dealt = frame.sample(frac=1, random_state=0) if files > 1 else frame
        for number in range(files):
            part, path = dealt[number::files], folder / name / f"part-{number}.{suffix}"
            if suffix == "parquet":
                part.to_parquet(path, row_group_size=400)
            elif suffix.startswith("jsonl"):
                part.to_json(path, orient="records", lines=True, date_format="iso")
            else:
                part.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",")
    values = {name: name for name in logs} | {"purchases_until": UNTIL.to_pydatetime()} | settings
    return Job.model_validate({"logs": values}, context=str(folder))
