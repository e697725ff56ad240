import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import causcf
from causcf_core import exports
from causcf_core.settings import load_job
from tests.trainer.shop import ITEMS


def assert_stock_tensorflow_gives_the_same_scores(job, pairs, folder):
    pairs.to_parquet(folder / "pairs.parquet")
    export, loader = (
        exports.latest_export(load_job(job), "causcf"),
        Path(__file__).with_name("stock_loader.py"),
    )
    paths = export, job.parent, folder / "pairs.parquet", folder / "stock.parquet"
    done = subprocess.run([sys.executable, "-I", loader, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stock, ours = pd.read_parquet(folder / "stock.parquet"), causcf.score(job, pairs)

    assert ours["ite"].nunique() > 10
    for name in "p_control", "p_treated", "ite":
        np.testing.assert_allclose(stock[name], ours[name], atol=1e-6)
    np.testing.assert_allclose(stock["python_ite"], ours["ite"], atol=1e-6)
    first_user = causcf.score(job, pairs.assign(user_id=pairs["user_id"][0]))
    np.testing.assert_allclose(stock["first_user_ite"], first_user["ite"], atol=1e-6)


def test_the_export_takes_columns_by_their_own_names_however_odd(shop, tmp_path):
    users = [f"u{number}" for number in range(290, 310)] + ["stranger"]
    pairs = pd.DataFrame({"user_id": users, "item_id": [*ITEMS, "new item"]})
    assert_stock_tensorflow_gives_the_same_scores(shop, pairs, tmp_path)
