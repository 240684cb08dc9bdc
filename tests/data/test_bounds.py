"""Labels that are bounds are read, trained and measured as bounds."""

import kit
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

import fedweave
from fedweave.data.bounds import NOISE
from fedweave.data.schema import LabelSchema, Scaling
from fedweave.errors import Problems
from fedweave.job.registry import feature_of
from fedweave.settings.tables import Training
from fedweave.tasks.regression import Regression
from fedweave.trees.growth import SCALE, Objective


def read(columns, data=None, **files):
    table = pd.DataFrame(columns).assign(id=lambda rows: rows.index, x=1.0)
    job = fedweave.Job(task="regression", data=data or {}, parties={"a": {"table": table, **files}}, model="mlp")
    feature = feature_of(job)
    problems = Problems()
    found = feature.checked(feature.open("a", problems), problems, None, labelled=True)
    problems.raise_errors()
    return found, problems.warnings


def test_a_sign_in_the_cell_gives_the_side():
    data, _ = read({"label": [">10,000.0", " <= 0.5", "≥ 1e3", "=700", "~8000", "950.5", "", "<-2", "NA"]})
    np.testing.assert_array_equal(data.labels[0], [10000, 0.5, 1000, 700, 8000, 950.5, np.nan, -2, np.nan])
    assert data.sides[:, 0].tolist() == [1, -1, 1, 0, 0, 0, 0, -1, 0]


@pytest.mark.parametrize("name", ["relation", "Standard Relation", "ic50_qualifier"])
def test_a_column_of_signs_is_found_and_is_no_feature(name):
    data, warnings = read({"ic50": [1, 2, 3, 4], name: ["'='", "'>'", "", "<="]}, {"label": "ic50"})
    assert data.sides[:, 0].tolist() == [0, 1, 0, -1]
    assert list(data.columns.kinds()) == ["x"]
    assert any("mark 2 values of 'ic50' as bounds" in warning for warning in warnings)


def test_the_job_names_or_waives_the_column_of_signs():
    columns = {"label": [1, 2, 3], "ki_relation": ["=", ">", "="]}
    data, warnings = read(columns)
    assert data.sides is None
    assert any("'ki_relation' holds signs" in warning and "data.relation" in warning for warning in warnings)
    assert read(columns, {"relation": "ki_relation"})[0].sides[:, 0].tolist() == [0, 1, 0]
    data, warnings = read({"label": [1, 2, 3], "relation": ["=", ">", "="]}, {"relation": ""})
    assert (data.sides, warnings) == (None, [])


def test_each_of_several_labels_has_its_own_signs():
    columns = {"ki": [1, 2], "kd": ["<3", "4"], "ki_relation": ["=", ">"]}
    assert read(columns, {"label": ["ki", "kd"]})[0].sides.tolist() == [[0, -1], [1, 0]]


def test_bounds_in_a_labels_table_follow_their_ids():
    labels = pd.DataFrame({"id": [2, 0], "label": [5, 6], "relation": [">", "="]})
    assert read({"z": [0, 1, 2]}, labels=labels)[0].sides[:, 0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [1, 2, 3], "relation": ["=", ">", "about"]}, "'about' in column 'relation' is none of"),
        ({"label": ["1", "<2", "3"], "relation": ["=", ">", "="]}, "contradicts the label"),
        ({"label": ["1", ">high", "3"]}, "'>high' in column 'label' is not a number"),
        ({"pIC50": [7, 5, 8], "relation": ["=", ">", "="]}, "wrong way round for 'pIC50'"),
    ],
)
def test_what_is_in_doubt_is_refused(columns, message):
    with pytest.raises(fedweave.InputError, match=message):
        read(columns, {"label": next(iter(columns))})


def test_the_loss_is_tobits_and_the_trees_follow_its_derivatives():
    outputs = torch.tensor([[-40.0], [-1.0], [0.3], [2.0], [40.0], [0.5], [1.0]], dtype=torch.float64)
    y = np.array([[0, 1], [0, 1], [1, -1], [1, 1], [0, 1], [2, 0], [np.nan, np.nan]])
    task = Regression(LabelSchema(scalings=[Scaling(mean=0, deviation=1)]), Training())
    beyond = scipy.stats.norm.logcdf(y[:5, 1] * (outputs[:5, 0].numpy() - y[:5, 0]), scale=NOISE)
    loss = task.loss(outputs.requires_grad_(), torch.from_numpy(y))
    assert loss.item() == pytest.approx(-2 * NOISE**2 * beyond.sum() + 1.5**2)
    (gradient,) = torch.autograd.grad(loss / 2, outputs, create_graph=True)
    (curvature,) = torch.autograd.grad(gradient.sum(), outputs)
    terms = Objective("squared", noise=NOISE).terms(outputs.detach().numpy().T, y.T)[:2, 0] / SCALE
    np.testing.assert_allclose(terms, torch.hstack([gradient, curvature]).detach().T, atol=1e-5)


def with_loose_bounds(rows, truth):
    """Every other row says only that its value is above one that is far lower. Party a has no bound."""
    loose = (np.arange(len(rows)) % 2 == 0) & (np.arange(len(rows)) % 3 > 0)
    split = np.resize(["train", "train", "train", "val", "test"], len(rows))
    written = np.where(loose, truth.min() - 3 * truth.std(), truth)
    label = [f"{'>' if is_bound else ''}{value}" for is_bound, value in zip(loose, written, strict=True)]
    return rows.assign(label=label, split=split), written, loose


def federation(form):
    rng = np.random.default_rng(0)
    ids = [f"n{number:03}" for number in range(120)]
    if form == "graph-regression":
        sizes = rng.integers(1, 12, 120)
        rows = pd.DataFrame({"id": ids, "smiles": ["C" * size + "O" for size in sizes], "x": rng.normal(size=120)})
        truth = sizes.astype(float)
    else:
        rows = pd.DataFrame({"id": ids, "x": rng.normal(size=120)})
        truth = rows.x.to_numpy() * 2
    rows, written, loose = with_loose_bounds(rows, truth)
    parts = {name: rows[start::3] for start, name in enumerate("abc")}
    if form != "node-regression":
        return {name: {"table": part} for name, part in parts.items()}, truth, written, loose
    edges = {name: pd.DataFrame({"src": part.id[:4].array, "dst": part.id[4:8].array}) for name, part in parts.items()}
    return {name: {"nodes": part, "edges": edges[name]} for name, part in parts.items()}, truth, written, loose


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("regression", "mlp"),
        ("regression", "boosted-trees"),
        ("node-regression", "rgcn"),
        ("node-regression", "boosted-trees"),
        ("graph-regression", "gin"),
        ("graph-regression", "boosted-trees"),
    ],
)
def test_a_loose_bound_drags_no_prediction_down_and_is_measured_as_a_bound(task, model, tmp_path):
    parties, truth, written, loose = federation(task)
    training = (
        {"rounds": 12, "learning_rate": 0.6} if model == "boosted-trees" else {"rounds": 40, "learning_rate": 0.01}
    )
    job = {"task": task, "parties": parties, "model": model, "training": training}
    result = fedweave.run(job, tmp_path / "run")
    found = kit.predictions(tmp_path / "run")
    scores = found.prediction.astype(float).to_numpy()
    assert np.mean(written - truth) < -1.5 * truth.std()  # What a model would be off by, were the bounds exact.
    assert abs(np.mean(scores - truth)) < 0.4 * truth.std()
    errors = np.where(loose, np.minimum(scores - written, 0), scores - written)[found.split == "test"]
    assert result.test["federated"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_the_baselines_take_bounds_too_and_predict_needs_none(tmp_path):
    parties, *_ = federation("regression")
    job = {"task": "regression", "parties": parties, "model": "boosted-trees", "training": {"rounds": 5}}
    job["privacy"] = {"sealed": False}
    result = fedweave.run(job, tmp_path / "run", compare=True)
    assert result.test["pooled"] == pytest.approx(result.test["federated"])
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    assert kit.predictions(tmp_path / "again").prediction.equals(kit.predictions(tmp_path / "run").prediction)


def test_a_setting_that_would_take_bounds_as_exact_refuses_them():
    rows = federation("regression")[0]["b"]["table"]
    parties = {"a": {"table": rows}, "b": {"table": rows[["id", "x"]]}}
    with pytest.raises(fedweave.InputError, match="'label' is a bound in 20 rows, and under setting = \"vertical\""):
        fedweave.check({"task": "regression", "setting": "vertical", "parties": parties})
    molecules = {"task": "graph-regression", "parties": federation("graph-regression")[0], "model": "gin"}
    with pytest.raises(fedweave.InputError, match="each party has labels of its own"):
        fedweave.check(molecules | {"privacy": {"labels": "own"}})


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("task", ["regression", "node-regression", "graph-regression"])
def test_init_takes_a_label_with_bounds_for_a_quantity(task, apart, tmp_path):
    parties = federation(task)[0]
    for party in parties.values():
        key = next(iter(party))
        rows = party[key].drop(columns="x" if task == "graph-regression" else [])
        rows["label"] = [f"{'>' if '>' in text else ''}{number + 0.5}" for number, text in enumerate(rows.label[::-1])]
        if apart:
            rows = rows.assign(relation=np.where(rows.label.str[0] == ">", ">", "="), label=rows.label.str.lstrip(">"))
        party[key] = rows
    kit.write_job(tmp_path, {"task": task, "parties": parties})
    fedweave.init([tmp_path / name for name in parties], tmp_path / "new.toml")
    job = fedweave.load_job(tmp_path / "new.toml")
    assert (job.task, job.data.label, job.data.relation) == (task, ["label"], ["relation"] if apart else None)
