import base64
import gzip
import json
import socket

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causcf
from causcf.serving import serve
from deploy.serving import app
from deploy.serving.refusals import MAX_BODY_BYTES, MAX_HEADER_BYTES, MAX_ROWS
from tests.deploy.serving_client import Client, as_rows, shop_items, shop_users
from tests.trainer.shop import ITEMS

OUTPUTS = ["p_control", "p_treated", "ite"]
GOOD = {
    "user_id": ["u1", "u2"],
    "Age (years)": [30, float("nan")],
    "城市": ["北京", ""],
    "class": [["a", "b"], ["c", ""]],
    "item_id": ["7", "007"],
    "position": [1.5, 2.5],
    "Brand": ["x", "y"],
}
USER = {name: values[:1] for name, values in list(GOOD.items())[:4]}


@pytest.fixture(scope="module")
def client(shop):
    with serve(shop, port=0, wait=False) as server:
        yield Client(server.url)


@pytest.fixture(scope="module")
def grid(shop):
    users = [*(f"u{number}" for number in range(290, 305)), "stranger"]
    pairs = pd.MultiIndex.from_product([users, [*ITEMS, "new"]], names=["user_id", "item_id"])
    return causcf.score(shop, pairs.to_frame(index=False))


@pytest.fixture(scope="module")
def vectors(shop, client, grid):
    return {
        "users": client.outputs("user_vectors", shop_users(shop, grid["user_id"].unique())),
        "items": client.outputs("item_vectors", shop_items(shop, grid["item_id"].unique()))["vectors"],
    }


def assert_same_scores(served, expected):
    np.testing.assert_allclose(pd.DataFrame(served)[OUTPUTS], expected[OUTPUTS], atol=1e-6)


def assert_refused(answer, words, status=400):
    assert answer[0] == status and list(answer[1]) == ["error"]
    assert words in answer[1]["error"] and len(answer[1]["error"]) < 1000


def test_rows_and_columns_give_the_numbers_of_score(shop, client, grid):
    columns = shop_users(shop, grid["user_id"]) | shop_items(shop, grid["item_id"])
    assert grid["ite"].nunique() > 100 and np.isnan(columns["Age (years)"]).any()
    assert_same_scores(client.post({"inputs": columns})[1]["outputs"], grid)
    assert_same_scores(client.post({"instances": as_rows(columns)}, "/versions/1")[1]["predictions"], grid)


def test_rank_takes_one_user_or_that_user_on_each_row(shop, client, grid):
    own = grid.query("user_id == 'u291'")
    candidates = {"item_id": own["item_id"].tolist()}
    assert_same_scores(client.outputs("rank", shop_users(shop, ["u291"]) | candidates), own)
    rows = as_rows(shop_users(shop, own["user_id"]) | candidates)
    assert_same_scores(client.post({"signature_name": "rank", "instances": rows})[1]["predictions"], own)
    assert client.outputs("rank", USER | {"item_id": []}) == {name: [] for name in OUTPUTS}


def test_the_bulk_signatures_chain(client, grid, vectors):
    user_row, item_row = np.divmod(np.arange(len(grid)), len(vectors["items"]))
    rows = {"user_row": user_row.tolist(), "item_row": item_row.tolist()}
    assert_same_scores(client.outputs("effects", vectors | rows), grid)
    best = np.sort(grid["ite"].to_numpy().reshape(len(vectors["users"]), -1))[:, :-4:-1]
    np.testing.assert_allclose(client.outputs("top", vectors | {"count": 3})["ite"], best, atol=1e-6)
    assert client.outputs("top", vectors | {"count": 0})["ite"] == [[]] * len(best)
    assert client.outputs("effects", vectors | {"user_row": [], "item_row": []})["ite"] == []


def test_other_spellings_of_a_request_mean_the_same(client):
    expected = client.post({"inputs": GOOD})
    encoded = [{"b64": base64.b64encode("北京".encode()).decode()}, ""]
    assert expected[0] == 200
    assert client.post({"inputs": GOOD | {"城市": encoded, "user_id": [{"b64": "dTE"}, "u2"]}}) == expected
    assert client.post({"inputs": GOOD | {"Age (years)": [3e1, float("inf")]}}) == expected
    assert client.post({"inputs": GOOD | {"position": [2**24 - 1, 2.0**40]}})[0] == 200
    assert client.post({"signature_name": "", "inputs": GOOD}) == expected
    body = json.dumps({"inputs": GOOD}, ensure_ascii=False, indent=1).encode()
    assert client.post(iter([body[:50], body[50:]])) == expected
    assert client.post(gzip.compress(body), content_encoding="gzip") == expected
    empty, padded = (client.post({"inputs": GOOD | {"class": [lists] * 2}}) for lists in ([], [""]))
    assert empty == padded != expected


def test_status_and_metadata(client):
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert client.get() == client.get("/versions/1") == (200, {"model_version_status": [status]})
    _, metadata = client.get("/versions/1/metadata")
    assert metadata["model_spec"] == {"name": "causcf", "signature_name": "", "version": "1"}
    default = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert default["method_name"] == "tensorflow/serving/predict" and set(default["inputs"]) == set(GOOD)
    assert default["inputs"]["Age (years)"]["dtype"] == "DT_FLOAT"
    shape = {"dim": [{"size": "-1", "name": ""}] * 2, "unknown_rank": False}
    assert default["inputs"]["class"]["tensor_shape"] == shape


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/v1/models/other", 404, "any versions of model other"),
        ("GET", "/v1/models/causcf/versions/2", 404, "version 2 of model causcf"),
        ("GET", "/v1/models/other/metadata", 404, "Latest(other)"),
        ("POST", "/v1/models/causcf/versions/0:predict", 404, "Specific(causcf, 0)"),
        ("POST", f"/v1/models/causcf/versions/{2**63}:predict", 400, "convert version"),
        ("POST", "/v1/models/causcf/labels/stable:predict", 400, "label: stable"),
        ("POST", "/v1/models/causcf:classify", 400, "no classify signature"),
        ("GET", "/v1/models", 400, "Missing model name"),
        ("GET", "/v1/models/causcf:predict", 400, "Malformed request"),
        ("POST", "/v1/models/causcf", 400, "Malformed request"),
        ("DELETE", "/v1/models/causcf", 400, "Malformed request"),
        ("GET", "/v1/models/%ff", 404, "any versions"),
        ("POST", "/v1/models/causcf:predict?x=1", 400, "Malformed request"),
        ("GET", "/", 404, "/v1/models/causcf"),
    ],
)
def test_wrong_addresses_get_the_real_servers_status(client, method, path, status, words):
    assert_refused(client.send(method, path, "{}"), words, status)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("user_id", b"7"),
        ("user_id", b"null"),
        ("user_id", b'["u2"]'),
        ("user_id", b'{"b64": "!!"}'),
        ("user_id", b'{"b64": "dTE=", "x": 1}'),
        ("user_id", b'"\xff"'),
        ("城市", rb'"\ud800"'),
        ("城市", rb'"\udc00"'),
        ("Age (years)", b'"30"'),
        ("Age (years)", b"null"),
        ("Age (years)", b"true"),
        ("Age (years)", b"nan"),
        ("Age (years)", b'{"b64": "dTE="}'),
        ("position", b"16777216"),
        ("position", b"1e39"),
        ("position", b"-1e999"),
        ("position", b"9" * 400),
        ("position", b"9" * 5000),
        ("class", b'["a"]'),
        ("class", b'"ab"'),
        ("class", b'["a", 1]'),
        ("class", b"[" * 50 + b"]" * 50),
        ("class", b"[" * 100_000),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_cell_is_refused_by_its_columns_name(client, name, text):
    columns = GOOD | {name: [GOOD[name][0], "HERE"]}
    for form in {"inputs": columns}, {"instances": as_rows(columns)}:
        for indent in None, 1:
            body = json.dumps(form, indent=indent).encode().replace(b'"HERE"', text)
            assert_refused(client.post(body), name)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b"[]", "must be an object"),
        (b'{"inputs": {"Brand": 1, "Brand": 2}}', 'duplicate key "Brand"'),
        ({}, "Missing 'inputs' or 'instances'"),
        ({"inputs": GOOD, "instances": as_rows(GOOD)}, "only one"),
        ({"signature_name": None, "inputs": GOOD}, "signature_name"),
        ({"signature_name": "rnak", "inputs": GOOD}, "Did you mean 'rank'"),
        ({"signature_name": "catalogue", "inputs": {}}, "without inputs"),
        ({"inputs": ["u1"]}, "'inputs' must be an object"),
        ({"inputs": USER}, 'Missing named input: "Brand", "item_id", "position"'),
        ({"inputs": GOOD | {"label": [1, 0]}}, 'Unknown input: "label"'),
        ({"inputs": GOOD | {"user_id": "u1"}}, '"user_id" must be a list'),
        ({"inputs": GOOD | {"Brand": ["x"]}}, '"Brand" has 1'),
        ({"inputs": GOOD | USER}, '"item_id" has 2 rows'),
        ({"instances": [*as_rows(GOOD) * 300, as_rows(GOOD)[0] | {"Brand": 1}]}, '"Brand"[600]'),
        ({"instances": [*as_rows(GOOD) * 128, as_rows(GOOD)[0] | {"class": ["a"]}]}, '"class" is ragged'),
        (b'{"instances": [' + b"[]," * 2_000_000 + b"[]]}", "lists and objects"),
        ({"instances": []}, "at least one row"),
        ({"instances": GOOD}, "'instances' must be a list"),
        ({"instances": [*as_rows(GOOD), None]}, "'instances'[2]"),
        ({"instances": [*as_rows(GOOD), dict.fromkeys("abcdefg")]}, "'instances'[2]"),
        ({"signature_name": "rank", "inputs": USER | {"item_id": [["7"]]}}, '"item_id"[0]'),
        ({"signature_name": "rank", "inputs": USER | {"item_id": ["7"] * 2, "城市": [""] * 2}}, "城市"),
        ({"signature_name": "rank", "instances": [{"item_id": "7"}]}, "user_id"),
        (
            {"signature_name": "rank", "inputs": {k: v * 2 for k, v in USER.items()} | {"item_id": ["7"]}},
            "one user",
        ),
        ({"signature_name": "rank", "inputs": USER | {"item_id": ["7"] * (MAX_ROWS + 1)}}, "100,001 rows"),
        ({"instances": [{}] * (MAX_ROWS + 1)}, "100,001 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_names_the_cause(client, body, words):
    assert_refused(client.post(body), words)


@pytest.mark.parametrize(
    ("signature", "inputs", "words"),
    [
        ("top", {"count": 22}, "count"),
        ("top", {"count": -1}, "count"),
        ("top", {"count": 1.0}, "count"),
        ("top", {"count": [1]}, "count"),
        ("top", {"count": 2**31}, "count"),
        ("top", {"count": 1, "items": [[0.5]]}, '"items" must have'),
        ("effects", {"user_row": [-1], "item_row": [0]}, "user_row"),
        ("effects", {"user_row": [0], "item_row": [21]}, "item_row"),
        ("effects", {"user_row": [0], "item_row": [0, 1]}, "differ in length"),
    ],
)
def test_bulk_inputs_must_fit_together(client, vectors, signature, inputs, words):
    assert_refused(client.post({"signature_name": signature, "inputs": vectors | inputs}), words)


def test_huge_results_are_refused(client, vectors):
    many = {side: [[0] * len(rows[0])] * 2001 for side, rows in vectors.items()}
    assert_refused(client.post({"signature_name": "top", "inputs": many | {"count": 1}}), "4,004,001 pairs")
    users = {name: values * MAX_ROWS for name, values in USER.items()}
    assert_refused(client.post({"signature_name": "user_vectors", "inputs": users}), "The result would hold")


def test_a_body_past_the_limit_is_refused_however_it_comes(client):
    body = b" " * (MAX_BODY_BYTES + 1)
    assert_refused(client.post(body), "32 MiB", 413)
    assert_refused(client.post(iter([body])), "32 MiB", 413)
    assert_refused(client.post(gzip.compress(body, 1), content_encoding="gzip"), "32 MiB", 413)
    assert_refused(client.post(body, connection="close"), "32 MiB", 413)
    assert_refused(client.post(b"{}", content_encoding="gzip"), "gzip")
    assert_refused(client.post(gzip.compress(b"{}")[:-3], content_encoding="gzip"), "gzip")


@pytest.mark.parametrize("header", ["Content-Length: 9999999999", "Transfer-Encoding: chunked"])
def test_the_refusal_does_not_wait_for_the_end_of_the_body(client, header):
    with socket.create_connection((client.url.hostname, client.url.port), 120) as connection:
        head = f"POST {client.url.path}:predict HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n"
        connection.sendall(head.encode())
        if "chunked" in header:
            connection.sendall(b"7fffffff\r\n" + b" " * (MAX_BODY_BYTES + 1))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_headers_cannot_go_on_for_ever(client):
    with socket.create_connection((client.url.hostname, client.url.port), 120) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: ".ljust(MAX_HEADER_BYTES + 1, b"x"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_it_listens_on_loopback_and_answers_only_to_local_names(client):
    assert client.url.hostname == "127.0.0.1"
    assert client.send("GET", client.url.path, host="localhost:8501")[0] == 200
    assert_refused(client.send("GET", client.url.path, host="shop.example"), "Host", 403)


CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    CELLS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["b64", "x"]), inner),
    max_leaves=5,
)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(name=st.sampled_from(list(GOOD)), value=VALUES, in_rows=st.booleans())
def test_any_value_gets_two_results_or_a_refusal_that_names_it(client, name, value, in_rows):
    first, second = as_rows(GOOD)
    body = {"instances": [first, second | {name: value}]} if in_rows else {"inputs": GOOD | {name: value}}
    status, reply = client.post(body)
    if status == 200:
        scores = pd.DataFrame(*reply.values())
        assert scores.shape == (2, 3) and np.isfinite(scores).all(axis=None)
    else:
        assert_refused((status, reply), name)


def test_bodies_that_pile_up_or_stall_are_refused_and_their_room_is_freed(client, monkeypatch):
    monkeypatch.setattr(app, "MAX_HELD_BYTES", 3 << 20)
    monkeypatch.setattr(app, "BODY_SECONDS", 2)

    def status_of_half_a_body(size):
        with socket.create_connection((client.url.hostname, client.url.port), 30) as connection:
            head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2 * size}\r\n\r\n"
            connection.sendall(head.encode() + b" " * size)
            return int(connection.recv(100).split()[1])

    assert [status_of_half_a_body(size << 20) for size in (4, 2, 2)] == [503, 408, 408]
