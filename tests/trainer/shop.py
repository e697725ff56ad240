"""Small logs with an `exposed` column, awkward names and a known effect."""

import numpy as np
import pandas as pd

ITEMS = ["=needs showing", "007", "7", "never shown", *(f"item {number}" for number in range(16))]
EFFECT = 0.3  # of showing the first item; the others have none


def write_shop(folder, sessions=9000, train=""):
    random = np.random.default_rng(0)
    users = pd.DataFrame(
        {
            "user_id": [f"u{number}" for number in range(300)],
            "Age (years)": np.where(random.random(300) < 0.1, np.nan, random.normal(40, 10, 300)),
            "城市": random.choice(["北京", "Köln", None], 300),
            "class": [list(random.choice(["a", "b", "c"], random.integers(4))) for _ in range(300)],
        }
    )
    items = pd.DataFrame({"item_id": ITEMS, "position": random.lognormal(size=20), "Brand": list("xy") * 10})
    session = np.repeat(np.arange(sessions), len(ITEMS))
    pairs = pd.DataFrame(
        {
            "session_id": session,
            # Each user comes once a day, so no purchase falls in two windows.
            "user_id": [f"u{number}" for number in session % 310],
            "item_id": ITEMS * sessions,
            "timestamp": pd.Timestamp("2026-01-01") + pd.to_timedelta(session // 310, "D"),
        }
    )
    pairs["exposed"] = (random.random(len(pairs)) < 0.5) & (pairs["item_id"] != "never shown")
    chance = 0.05 + EFFECT * (pairs["exposed"] & (pairs["item_id"] == ITEMS[0]))
    purchases = pairs.loc[random.random(len(pairs)) < chance, ["user_id", "item_id", "timestamp"]]

    tables = {"exposures": pairs, "purchases": purchases, "users": users, "items": items}
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet")
    paths = "".join(f'{name} = "{name}.parquet"\n' for name in tables)
    (folder / "job.toml").write_text(
        f"[logs]\n{paths}purchases_until = 2026-03-01T00:00:00Z\n[train]\n{train}"
    )
    return folder / "job.toml"
