"""`fedweave serve`: its answers, its refusals and its guards."""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import kit
import numpy as np
import pandas as pd
import pytest
import serving_kit
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import fedweave
from fedweave.runs.serving.app import RateLimit, build_app
from fedweave.runs.serving.endpoint import Endpoint
from fedweave.runs.serving.offline import offline_service

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"
TOKEN = "a-token-for-the-tests"


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))


(ROW,) = records(serving_kit.applicants(1))


def client_of(folder, max_rows=100, **endpoint):
    service = offline_service(fedweave.load_predictor(folder), max_rows)
    return TestClient(build_app(service, Endpoint(**endpoint)), "http://localhost")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return serving_kit.trained(tmp_path_factory, "mlp")


@pytest.fixture(scope="module")
def client(folder):
    with client_of(folder) as client:
        yield client


def test_answers_equal_predict_however_the_cells_are_typed(folder, client, tmp_path):
    rows = serving_kit.applicants(12, seed=2)
    expected = serving_kit.batch(folder, serving_kit.as_exported(rows), tmp_path)
    typed = records(rows)
    written = records(serving_kit.as_exported(rows).rename(columns=str.upper))
    mixed = [pair[place % 2] for place, pair in enumerate(zip(typed, written, strict=True))]
    for requests in ([typed], [written], [mixed], [[row] for row in mixed]):
        answers = [client.post("/predict", json={"rows": one}).json() for one in requests]
        found = pd.DataFrame([row for answer in answers for row in answer["predictions"]])
        assert list(found) == list(expected)
        pd.testing.assert_frame_equal(found.drop(columns="split"), expected.drop(columns="split"), atol=1e-6)


def test_the_schema_has_the_models_own_columns(client):
    operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    row = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]["rows"]["items"]
    assert set(row["required"]) == set(ROW) - {"customer", "late"}
    assert row["properties"]["housing"]["examples"] == ["own", "rent", "with parents"]
    answer = operation["responses"]["200"]["content"]["application/json"]["schema"]
    (prediction,) = client.post("/predict", json={"rows": [ROW]}).json()["predictions"]
    assert list(answer["properties"]["predictions"]["items"]["properties"]) == list(prediction)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": "old"}, "row 2: 'old' in column 'age' is not a number"),
        ({"age": 10**400}, "row 2: inf in column 'age' is beyond"),
        ({"debt": [1]}, "row 2: the cell in column 'debt' holds several values"),
        ({"housing": {"path": "table.csv"}}, "row 2: the cell in column 'housing' holds several values"),
        ({"opened": "31/02/2020"}, "row 2: '31/02/2020' in column 'opened'"),
        ({"Age": 3}, "row 2: column 'age' is there under two spellings"),
        ({"income": ...}, "row 2: no column 'income'"),
        ({"customer": "c0"}, "row 2: the id 'c0' repeats row 1"),
    ],
)
def test_a_bad_row_gets_its_cell_named(client, change, message):
    bad = {name: cell for name, cell in (ROW | {"customer": "c1"} | change).items() if cell is not ...}
    answer = client.post("/predict", json={"rows": [ROW, bad]})
    assert answer.status_code == 422
    assert answer.json()["detail"][0].startswith(message)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe", b"[" * 5000, b'"\\ud800"', b"[]", b'{"rows": []}', b'{"rows": "a.csv"}', b'{"rows": [1]}'],
    ids=range(9),
)
def test_a_bad_body_is_refused(client, body):
    assert client.post("/predict", content=body).status_code in (400, 422)


CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789.,-/:%eT é\0", max_size=12),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=1),
    max_leaves=2,
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.dictionaries(st.sampled_from([*ROW, "split"]), CELLS, max_size=2), min_size=1, max_size=2))
def test_no_cell_brings_the_service_down(client, changes):
    rows = [ROW | {"customer": place} | change for place, change in enumerate(changes)]
    answer = client.post("/predict", content=json.dumps({"rows": rows}))
    assert answer.status_code in (200, 422)
    if answer.status_code == 200:
        assert [0 <= row["score_yes"] <= 1 for row in answer.json()["predictions"]] == [True] * len(rows)


def test_limits_on_size_and_rate(folder):
    client = client_of(folder, max_rows=2, max_bytes=2000, rate=4)
    assert client.post("/predict", json={"rows": [ROW] * 3}).status_code == 413
    assert client.post("/predict", content=b" " * 2001).status_code == 413
    assert client.post("/predict", content=iter([b" " * 1500] * 2)).status_code == 413
    assert client.post("/predict", json={"rows": [ROW]}).status_code == 200
    refused = client.post("/predict", json={"rows": [ROW]})
    assert refused.status_code == 429
    assert 0 < int(refused.headers["Retry-After"]) <= 60
    assert client.get("/health").json() == {"status": "ok"}


def test_the_rate_is_counted_over_the_last_minute():
    limit = RateLimit(2, iter([0, 20, 30, 60, 61, 80]).__next__)
    assert [limit.wait() for _ in range(6)] == [0, 0, 30, 0, 19, 0]


def test_a_token_is_demanded_before_anything_is_counted(folder):
    client = client_of(folder, token=TOKEN, rate=1)
    for header in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer é".encode("latin-1")}):
        assert client.post("/predict", json={"rows": [ROW]}, headers=header).status_code == 401
        assert client.get("/openapi.json", headers=header).status_code == 401
    assert client.get("/health").status_code == 200
    assert client.post("/predict", json={"rows": [ROW]}, headers={"Authorization": f"Bearer {TOKEN}"}).is_success


def test_without_a_token_web_pages_are_refused(client):
    assert client.post("/predict", json={"rows": [ROW]}, headers={"Origin": "https://page.example"}).status_code == 403
    assert client.get("/openapi.json", headers={"Host": "page.example"}).status_code == 400


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "scoring.example"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(fedweave.InputError, match="must show a token"):
        Endpoint(host)
    with pytest.raises(fedweave.InputError, match="16 or more"):
        Endpoint(host, token="")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(fedweave.InputError, match="another --port"):
        Endpoint(port=taken.getsockname()[1]).listen()


def stored(kind, *files):
    home = STORED / kind
    expected = pd.read_csv(home / "run" / "parties" / "a" / "predictions.csv").filter(like="score_")
    tables = [records(pd.read_csv(home / "a" / f"{name}.csv")) for name in files]
    return client_of(home / "run" / "parties" / "a"), expected, *tables


def assert_scores(answer, expected):
    np.testing.assert_allclose(pd.DataFrame(answer.json()["predictions"])[list(expected)], expected, atol=1e-5)


def test_a_graph_comes_with_its_edges():
    client, expected, nodes, edges = stored("nodes", "nodes", "edges")
    assert_scores(client.post("/predict", json={"rows": nodes, "edges": edges}), expected)
    assert client.post("/predict", json={"rows": nodes, "edges": []}).status_code == 200
    assert client.post("/predict", json={"rows": nodes}).status_code == 422
    assert client.post("/predict", json={"rows": nodes, "edges": str(STORED / "nodes/a/edges.csv")}).status_code == 422


def test_molecules_and_a_structure_that_does_not_parse():
    client, expected, rows = stored("molecules", "table")
    assert_scores(client.post("/predict", json={"rows": rows}), expected)
    answer = client.post("/predict", json={"rows": [{"smiles": "C(C"}]})
    assert answer.status_code == 422
    assert answer.json()["detail"][0].startswith("row 1: 'C(C' in column 'smiles'")


def test_pictures_come_in_base64():
    client, expected = stored("pictures")
    files = pd.read_parquet(STORED / "pictures" / "a" / "images.parquet")["image"]
    rows = [{"image": base64.b64encode(one).decode()} for one in files]
    assert_scores(client.post("/predict", json={"rows": rows}), expected)
    for cell in ("AAAA", "a/picture.png", {"path": "a/picture.png"}, None):
        answer = client.post("/predict", json={"rows": [{"image": cell}]})
        assert answer.status_code == 422
        assert answer.json()["detail"][0].startswith("row 1: ")


@pytest.mark.slow
def test_the_command_serves_https_with_a_token_until_it_is_stopped(folder, tmp_path):
    pem = tmp_path / "server.pem"
    pem.write_bytes(serving_kit.certificate())
    command = [kit.COMMAND, "serve", folder, "--port", "0", "--certificate", pem]
    environment = os.environ | {"FEDWEAVE_TOKEN": TOKEN}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as server:
        try:
            version = server.stdout.readline()
            url = re.search(r"https://127.0.0.1:\d+", server.stdout.readline())[0]
            with httpx.Client(verify=ssl.create_default_context(cafile=pem), trust_env=False, timeout=60) as client:
                assert client.post(f"{url}/predict", json={"rows": [ROW]}).status_code == 401
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                assert client.post(f"{url}/predict", json={"rows": [ROW]}).json()["model_version"] in version
        finally:
            server.terminate()
        assert server.wait() == 0
        assert server.stderr.read() == ""
