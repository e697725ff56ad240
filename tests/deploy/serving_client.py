"""A client of the REST protocol, and requests made from a job's tables."""

import http.client
import json
import shutil
import time
from urllib.parse import urlsplit

import numpy as np
import pandas as pd


class Client:
    def __init__(self, url):
        self.url = urlsplit(url)
        self.connection = http.client.HTTPConnection(self.url.netloc, timeout=120)

    def send(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        assert response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(response.read())

    def get(self, suffix=""):
        return self.send("GET", self.url.path + suffix)

    def post(self, body, suffix="", **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        return self.send("POST", f"{self.url.path}{suffix}:predict", body, **headers)

    def outputs(self, signature, inputs):
        status, reply = self.post({"signature_name": signature, "inputs": inputs})
        assert status == 200, reply
        return reply["outputs"]

    def states(self):
        return {int(entry["version"]): entry["state"] for entry in self.get()[1]["model_version_status"]}


def shop_users(job, ids):
    users = pd.read_parquet(job.with_name("users.parquet")).set_index("user_id").reindex(ids)
    lists = [list(values) if np.ndim(values) else [] for values in users["class"]]
    return {
        "user_id": list(ids),
        "Age (years)": users["Age (years)"].tolist(),
        "城市": users["城市"].fillna("").tolist(),
        "class": [values + [""] * (3 - len(values)) for values in lists],
    }


def shop_items(job, ids):
    items = pd.read_parquet(job.with_name("items.parquet")).set_index("item_id").reindex(ids)
    return {
        "item_id": list(ids),
        "position": items["position"].tolist(),
        "Brand": items["Brand"].fillna("").tolist(),
    }


def as_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def copy_job(job, folder):
    """The copy's job file and its folder of exports."""
    shutil.copytree(job.parent, folder, dirs_exist_ok=True)
    return folder / job.name, folder / "out/models/causcf/export"


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
