import gc
import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import causcf
from causcf.serving import serve
from causcf_core.settings import load_job
from deploy.serving import versions
from tests.deploy.serving_client import Client, as_rows, copy_job, shop_items, shop_users, wait_until
from tests.trainer.shop import ITEMS, write_shop

CLIENTS = 32
WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture
def start(tmp_path):
    """A function from a job to a server process and its URL."""
    started, log = [], tmp_path / "server.log"

    def start(job):
        with log.open("w") as stderr:
            command = [sys.executable, "-m", "causcf", "serve", job, "--port", "0"]
            started.append(process := subprocess.Popen(command, stderr=stderr))
        wait_until(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process, re.search(r"http://\S+", log.read_text())[0]

    yield start
    for process in started:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text()


@pytest.fixture
def toy(shop, tmp_path, monkeypatch):
    """A job, and a function that exports `score = factor * x`, which is nothing like our models."""
    monkeypatch.setattr(versions, "POLL_SECONDS", 0.05)
    job, folder = copy_job(shop, tmp_path)
    real = (folder / "1").rename(tmp_path / "real")

    def export(number, factor, publish=True):
        root = tf.train.Checkpoint(factor=tf.Variable(float(factor)))
        numbers, text = tf.TensorSpec([None], name="x"), tf.TensorSpec([None], tf.string, "x")
        functions = {
            "serving_default": (lambda x: {"score": root.factor * x}, numbers),
            "levels": (lambda x: {"score": x, "levels": tf.stack([x, 2 * x], 1)}, numbers),
            "total": (lambda x: {"total": tf.reduce_sum(x)}, numbers),
            "echo": (lambda x: {"text": x, "raw_bytes": x}, text),
        }
        signatures = {
            name: tf.function(function, autograph=False).get_concrete_function(spec)
            for name, (function, spec) in functions.items()
        }
        tf.saved_model.save(root, written := tmp_path / f"written{number}", signatures)
        shutil.copytree(real / "assets.extra", written / "assets.extra")
        return written.rename(folder / str(number)) if publish else written

    return job, export


def factor(client):
    return client.outputs("", [1])[0]


def test_32_clients_get_the_numbers_of_score_across_a_swap_and_a_stop(shop, tmp_path, start):
    job, folder = copy_job(shop, tmp_path)
    users = [f"u{number}" for number in range(CLIENTS)]
    pairs = pd.MultiIndex.from_product([users, ITEMS], names=["user_id", "item_id"]).to_frame(index=False)
    old = causcf.score(job, pairs)["ite"].to_numpy().reshape(CLIENTS, -1)
    job.write_text(job.read_text() + "seed = 1\nepochs = 1\ntowers = [4]\n")
    causcf.train(job)
    new = causcf.score(job, pairs)["ite"].to_numpy().reshape(CLIENTS, -1)
    assert (np.abs(new - old).max(axis=1) > 1e-4).all()
    waiting = (folder / "2").rename(tmp_path / "waiting")
    process, url = start(job)
    seen, done = [[] for _ in users], threading.Event()

    def ask(row):
        client = Client(url)
        rank = shop_users(job, [users[row]]) | {"item_id": ITEMS}
        rows = as_rows(shop_users(job, [users[row]] * len(ITEMS)) | shop_items(job, ITEMS))
        while not done.wait(0.02):
            if row % 2:
                ite = client.outputs("rank", rank)["ite"]
            else:
                ite = [each["ite"] for each in client.post({"instances": rows})[1]["predictions"]]
            is_new = np.allclose(ite, new[row], 0, 1e-6)
            assert is_new or np.allclose(ite, old[row], 0, 1e-6)
            seen[row].append(is_new)

    with ThreadPoolExecutor(CLIENTS) as pool:
        asking = [pool.submit(ask, row) for row in range(CLIENTS)]
        try:
            wait_until(lambda: all(seen) or any(each.done() for each in asking))
            waiting.rename(folder / "2")
            wait_until(lambda: all(sum(own) > 5 for own in seen) or any(each.done() for each in asking))
        finally:
            done.set()
    for each, own in zip(asking, seen, strict=True):
        each.result()
        assert own == sorted(own) and not own[0] and own[-1]
    client = Client(url)
    wait_until(lambda: list(client.states().items()) == [(2, "AVAILABLE"), (1, "END")])
    assert client.post({}, "/versions/1")[0] == 404

    # 100 Continue shows that the request is in flight, and the idle connection's end that the stop began.
    body = json.dumps({"signature_name": "rank", "inputs": shop_users(job, ["u0"]) | {"item_id": ITEMS}})
    with socket.create_connection((client.url.hostname, client.url.port), 120) as connection:
        headers = f"Host: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}"
        connection.sendall(f"POST {client.url.path}:predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        process.send_signal(signal.SIGTERM)
        assert client.connection.sock.recv(1) == b""
        connection.sendall(body.encode())
        (response := http.client.HTTPResponse(connection)).begin()
        np.testing.assert_allclose(json.load(response)["outputs"]["ite"], new[0], atol=1e-6)
    assert process.wait(120) == 0


def test_the_signatures_decide_the_names_and_shorthands(toy):
    job, export = toy
    export(1, 2)
    with serve(job, port=0, wait=False) as server:
        client = Client(server.url)
        for values in [1, 0.05], {"x": [1, 0.05]}:
            assert client.post({"inputs": values}) == (200, {"outputs": [2.0, 0.1]})
        for rows in [1, 0.05], [{"x": 1}, {"x": 0.05}]:
            assert client.post({"instances": rows}) == (200, {"predictions": [2.0, 0.1]})
        assert client.post({"instances": [1, {"x": 1}]})[0] == 400
        _, reply = client.post(b'{"instances": [NaN, Infinity, -Infinity]}')
        np.testing.assert_equal(reply["predictions"], [np.nan, np.inf, -np.inf])

        assert client.outputs("levels", [1, 3]) == {"score": [1, 3], "levels": [[1, 2], [3, 6]]}
        _, reply = client.post({"signature_name": "levels", "instances": [3, np.inf]})
        assert reply["predictions"] == [
            {"score": 3, "levels": [3, 6]},
            {"score": np.inf, "levels": [np.inf] * 2},
        ]
        assert client.outputs("total", [1, 3]) == 4
        assert client.post({"signature_name": "total", "instances": [1]})[0] == 400
        _, reply = client.post({"signature_name": "echo", "instances": [{"b64": "w7Y="}]})
        assert reply["predictions"] == [{"text": "ö", "raw_bytes": {"b64": "w7Y="}}]
        assert client.outputs("echo", []) == {"text": [], "raw_bytes": []}


def test_broken_versions_are_passed_over_and_tried_again_when_they_change(toy):
    job, export = toy
    export(1, 1)
    (export(2, 2) / "saved_model.pb").write_bytes(b"not a graph")
    with serve(job, port=0, wait=False) as server:
        client = Client(server.url)
        assert client.states() == {2: "END", 1: "AVAILABLE"} and factor(client) == 1
        folder = export(3, np.nan).parent
        wait_until(lambda: client.states().get(3) == "END")
        assert (
            "not finite" in client.get("/versions/3")[1]["model_version_status"][0]["status"]["error_message"]
        )

        copy = export(4, 4, publish=False)
        whole = (copy / WEIGHTS).read_bytes()
        (copy / WEIGHTS).write_bytes(whole[:2])
        copy.rename(folder / "4")
        wait_until(lambda: client.states().get(4) == "END")
        assert factor(client) == 1
        (folder / "4" / WEIGHTS).write_bytes(whole)
        wait_until(lambda: factor(client) == 4)

        (folder / "4").rename(folder / "withdrawn")
        wait_until(lambda: factor(client) == 1)
        shutil.rmtree(folder)
        assert factor(client) == 1
        folder.mkdir()
        export(1, 5)
        wait_until(lambda: factor(client) == 5 and client.states()[1] == "AVAILABLE")


def test_an_old_version_lasts_while_it_is_held_and_is_then_freed(toy):
    job, export = toy
    export(1, 1)
    served, stop = versions.Versions(load_job(job)), threading.Event()
    threading.Thread(target=served.watch, args=[stop], daemon=True).start()
    with served.hold("causcf", None) as old:
        export(2, 2)
        wait_until(lambda: served.states[1].name == "UNLOADING")
        assert json.loads(old.export.predict(b'{"inputs": [1]}')) == {"outputs": [1]}
        graph = weakref.ref(old.export._session.graph)
        del old
    wait_until(lambda: served.states[1].name == "END")
    stop.set()
    gc.collect()
    assert graph() is None


def test_ctrl_c_ends_the_python_function(toy):
    job, export = toy
    export(1, 1)
    before = signal.getsignal(signal.SIGINT)

    def interrupt():
        wait_until(lambda: signal.getsignal(signal.SIGINT) is not before)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    server = serve(job, port=0)
    assert signal.getsignal(signal.SIGINT) is before
    socket.create_server(("127.0.0.1", server.port)).close()


def test_what_cannot_start_says_why(toy, tmp_path_factory):
    job, export = toy
    with pytest.raises(causcf.InputError, match="causcf train --model causcf-paper"):
        serve(write_shop(tmp_path_factory.mktemp("untrained"), sessions=1), port=0, model="causcf-paper")
    (export(1, 1) / WEIGHTS).unlink()
    with pytest.raises(causcf.InputError, match=r"No export in .* loads"):
        serve(job, port=0)
    with pytest.raises(causcf.InputError, match="--port"):
        serve(job, port=70_000)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(causcf.InputError, match="in use"):
        serve(job, port=taken.getsockname()[1])
