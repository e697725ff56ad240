import json

import numpy as np
import pandas as pd
import pytest

from causcf.datasets.store import Store, simulate
from causcf_core.settings import load_job

SIZE = {"users": 3000, "items": 40, "days": 6, "base_rate": 0.05, "effect": 0.05}


def read(folder):
    return [pd.read_parquet(folder / f"{name}.parquet") for name in ("exposures", "purchases", "truth")]


@pytest.mark.parametrize(
    "kind",
    [
        {"daily_sessions": 2},
        {"treatment": "named", "daily_sessions": 2},
        {"treatment": "count", "daily_sessions": 4, "shown_share": 0.35},
    ],
)
def test_purchases_come_at_the_true_chances_for_each_level(tmp_path, kind):
    store = Store(**SIZE, **kind)
    logs = load_job(simulate(tmp_path, store)).logs
    pairs, purchases, truth = read(tmp_path)
    for table in pairs, purchases:
        table["day"] = table.timestamp.dt.floor("D")
    if store.treatment == "named":
        pairs["exposed"] = pairs.treatment.map(logs.treatments.index)
    if store.treatment == "count":
        pairs = (
            pairs.groupby(["day", "user_id", "item_id"], sort=False).exposed.sum().clip(upper=3).reset_index()
        )
    assert pairs[["user_id", "item_id"]].equals(truth[["user_id", "item_id"]])
    bought = pairs.merge(purchases, "left", ["user_id", "item_id", "day"]).quantity.notna()
    effects = [0, *(truth.get(f"ite_{name}", truth.ite) for name in store.levels)]
    for level, effect in enumerate(effects):
        chosen = pairs.exposed == level
        assert bought[chosen].mean() == pytest.approx((truth.p_control + effect)[chosen].mean(), rel=0.05)
    means = json.loads((tmp_path / "truth.json").read_text())
    assert means["test_ite"] == pytest.approx(truth.ite[pairs.day >= logs.test_from].mean())


def test_seen_only_logs_are_the_full_ones_less_the_unseen_rows(tmp_path):
    settings = SIZE | {"users": 200, "outcome": "amount"}
    simulate(tmp_path / "full", Store(**settings))
    assert load_job(simulate(tmp_path / "seen", Store(**settings, seen_only=True))).logs.controls == 5
    (full, *rest), (seen, *same) = read(tmp_path / "full"), read(tmp_path / "seen")
    assert np.array_equal(full[full.exposed > 0].drop(columns="exposed"), seen)
    assert all(map(pd.DataFrame.equals, rest, same))
