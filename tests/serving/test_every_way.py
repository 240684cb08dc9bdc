"""Models with intervals, moments or a second part score alike in `predict`, a predictor, a service and ONNX."""

import json

import dealt
import graph_kit
import moments_kit
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from serving_kit import under_onnx

import fedweave
from fedweave.runs.serving.app import build_app
from fedweave.runs.serving.endpoint import Endpoint
from fedweave.runs.serving.offline import offline_service

TREES = {"name": "boosted-trees"}


def amounts():
    table = dealt.table(300).assign(label=lambda rows: rows.x + rows.label, exposure=lambda rows: 1 + rows.index % 3)
    keys = {"data": {"sample_weight": "exposure"}, "model": TREES | {"monotone": {"x": 1}}, "report": {"by": "city"}}
    return dealt.job(table, "a", "regression", **keys), ["label", "exposure"]


def alerts():
    return dealt.job(dealt.table(200), "a", model=TREES, report={"alert_budget": 0.1}), ["label"]


def moments(model="boosted-trees", drop=(), in_seconds=()):
    table = moments_kit.bank(50, parties=1).tables()["a"]["table"].drop(columns=list(drop))
    for name in in_seconds:
        table[f"{name}_at"] = (pd.to_datetime(table.pop(name)) - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
    keys = moments_kit.PERIODS | ({"as_of": "month_at"} if "month" in in_seconds else {})
    return dealt.job(table, "a", data=keys, model={"name": model}), ["label"]


def payments():
    parties = moments_kit.bank(50, parties=1).parties(snapshots=True)
    job = {"task": "node-classification", "parties": parties, "data": moments_kit.KEYS, "model": TREES}
    return job | {"training": {"rounds": 3}}, ["label"]


def molecules():
    job = {"task": "graph-regression", "parties": {"a": {"table": graph_kit.molecules()[["id", "smiles", "size"]]}}}
    job |= {"data": {"label": "size"}, "model": TREES | {"depth": 2, "fingerprint": 0, "network": True}}
    return job | {"training": {"rounds": 10, "learning_rate": 0.01, "validation": 0.25}}, ["size"]


def assert_same(found, expected):
    found = found.astype({name: float for name in found if name.startswith(("lower", "upper"))})
    found = found.astype(expected.dtypes[found.columns].to_dict())
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("case", "refusal"),
    [
        pytest.param(amounts, None, id="intervals"),
        pytest.param(moments, None, id="moments"),
        pytest.param(lambda: moments(drop=["last_login"]), None, id="moments alone", marks=pytest.mark.slow),
        pytest.param(lambda: moments("linear"), None, id="linear", marks=pytest.mark.slow),
        pytest.param(lambda: moments(in_seconds=["last_login"]), "as numbers", id="seconds", marks=pytest.mark.slow),
        pytest.param(
            lambda: moments(drop=["last_login"], in_seconds=["month"]),
            None,
            id="moments in seconds",
            marks=pytest.mark.slow,
        ),
        pytest.param(alerts, None, id="alerts", marks=pytest.mark.slow),
        pytest.param(payments, "reads a graph", id="payments", marks=pytest.mark.slow),
        pytest.param(molecules, "RDKit", id="trees and a network", marks=pytest.mark.slow),
    ],
)
def test_all_ways_give_the_rows_of_predict(case, refusal, tmp_path):
    job, unknown = case()
    fedweave.run(job, tmp_path / "run")
    tables = {key: one.drop(columns=unknown, errors="ignore") for key, one in job["parties"]["a"].items()}
    fedweave.predict(tmp_path / "run", {"task": job["task"], "parties": {"a": tables}}, tmp_path / "out")
    expected = pd.read_csv(tmp_path / "out/parties/a/predictions.csv", keep_default_na=False)
    assert ("lower" in expected) == job["task"].endswith("regression")

    predictor = fedweave.load_predictor(tmp_path / "run")
    assert any(name.startswith("network/") for name in predictor.stored.weights) == (case is molecules)
    rows = tables.pop(predictor.tables[0])
    whole = predictor.predict(rows, **tables).to_pandas()
    if "split" not in rows:  # `predict` finds each row's in the run folder.
        expected["split"] = whole.split
    assert_same(whole, expected)

    client = TestClient(build_app(offline_service(predictor, 1000), Endpoint()), "http://localhost")
    wanted = expected[7:8] if predictor.has_lone_rows else expected
    sent = {"rows": rows[7:8] if predictor.has_lone_rows else rows, **tables}
    body = {key: json.loads(one.to_json(orient="records", double_precision=15)) for key, one in sent.items()}
    answer = client.post("/predict", json=body).json()
    assert_same(pd.DataFrame(answer["predictions"]), wanted)
    if predictor.has_lone_rows:
        described = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["responses"]["200"]
        schema = described["content"]["application/json"]["schema"]["properties"]["predictions"]["items"]
        assert list(schema["properties"]) == list(expected)
        assert_same(predictor.predict(rows[7:8].drop(columns="id")).to_pandas().assign(id=wanted.id[7]), wanted)

    if refusal:
        with pytest.raises(fedweave.InputError, match=refusal):
            fedweave.export(tmp_path / "run", tmp_path / "model.onnx")
    else:
        fedweave.export(tmp_path / "run", tmp_path / "model.onnx")
        assert_same(
            under_onnx(tmp_path / "model.onnx", rows), expected.drop(columns=["id", "as_of", "split"], errors="ignore")
        )
