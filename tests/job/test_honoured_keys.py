"""A key does what it says or is refused, and a column that it names is no feature."""

import graph_kit
import kit
import numpy as np
import pytest
import views
from support import forms

import fedweave
from fedweave.data.party import open_tables
from fedweave.errors import InputError, Problems
from fedweave.job.registry import feature_of
from fedweave.job.rules import unread_keys

NODES = ("horizontal", "node-classification", "")
VALUES = ("horizontal", "node-regression", "")
CLUSTERS = ("horizontal", "node-clustering", "")
EDGES = ("horizontal", "edge-classification", "")
GRAPHS = ("horizontal", "graph-classification", "")
TABLE = ("horizontal", "classification", "table")
AMOUNTS = ("horizontal", "regression", "table")
VERTICAL_NODES = ("vertical", "node-classification", "")
VERTICAL_TABLE = ("vertical", "classification", "")
TRANSFER = ("transfer", "classification", "")


def has_edges(job):
    return job.party("a" if "a" in job.parties else next(iter(job.parties))).edges is not None


def has_classes(job):
    return job.task.endswith("classification")


def is_nodeformer(job):
    return job.model.name == "nodeformer"


READ_ONLY_WHERE = {
    ("data.weight", "w"): has_edges,
    ("data.owner", "bank"): has_edges,
    ("data.source", "from"): has_edges,
    ("data.target", "to"): has_edges,
    ("data.directed", True): has_edges,
    ("data.derive", True): has_edges,
    ("data.unlisted", "0"): lambda job: False,
    ("data.positive", "1"): has_classes,
    ("training.class_weight", "balanced"): has_classes,
    ("report.alert_budget", 0.1): has_classes,
    ("model.temperature", 0.5): is_nodeformer,
    ("model.attention", False): is_nodeformer,
    ("model.orders", 2): is_nodeformer,
    ("privacy.attention", "global"): is_nodeformer,
    ("model.heads", 2): lambda job: job.model.name in ("gat", "nodeformer"),
    ("model.knn", 3): lambda job: job.task.startswith("node"),
    ("privacy.folds", 3): lambda job: job.task.startswith("node"),
    ("model.root_weight", True): lambda job: has_edges(job) and job.model.name not in ("rgcn", "nodeformer"),
}


def is_refused(job, path, value):
    try:
        return bool(list(unread_keys(fedweave.load_job(job, {path: value}))))
    except InputError:
        return True


@pytest.mark.parametrize(("path", "value"), READ_ONLY_WHERE)
def test_a_key_is_refused_by_every_job_that_would_not_read_it(path, value):
    could_read = READ_ONLY_WHERE[path, value]
    unread = {name: job for name, job in forms.accepted().items() if not could_read(job)}
    assert unread
    assert [name for name, job in unread.items() if not is_refused(job, path, value)] == []


def test_no_plain_job_is_refused():
    assert [name for name, job in forms.accepted().items() if list(unread_keys(job))] == []


@pytest.mark.parametrize(
    ("form", "model", "path", "value"),
    [
        (NODES, "gat", "model.heads", 2),
        (NODES, "gin", "model.root_weight", True),
        (NODES, "gcn", "parties.b.weight", "w"),
        (GRAPHS, "nodeformer", "model.temperature", 0.5),
        (EDGES, "sage", "report.alert_budget", 0.1),
        (VERTICAL_NODES, "vfgnn", "data.weight", "w"),
        (VERTICAL_NODES, "vfgnn", "model.layers", 1),
        (TABLE, "mlp", "data.directed", False),
    ],
)
def test_a_key_that_is_read_is_accepted(form, model, path, value):
    assert not is_refused(forms.accepted()[form, model], path, value)


@pytest.mark.parametrize(
    ("form", "path", "value"),
    [
        (VERTICAL_TABLE, "data.weight", "p"),
        (VERTICAL_TABLE, "parties.a.weight", "p"),
        (VERTICAL_TABLE, "model.layers", 3),
        (AMOUNTS, "parties.b.positive", "1"),
        (TABLE, "parties.b.unlisted", "0"),
    ],
)
@pytest.mark.parametrize("command", [fedweave.check, fedweave.run])
def test_check_and_run_name_the_key(command, form, path, value):
    with pytest.raises(InputError, match=path.rpartition(".")[2]):
        command(fedweave.load_job(forms.job(form, "mlp"), {path: value}))


def test_a_job_file_with_an_unread_key_still_predicts(tmp_path):
    keys = forms.job(TABLE, "mlp")
    fedweave.run(keys, tmp_path / "run")
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again", overrides={"model.heads": 2})
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-6)
    with pytest.raises(InputError, match=r"model\.heads"):
        fedweave.run(keys, start_from=tmp_path / "run", overrides={"model.heads": 2})


def feature_names(job, name):
    problems = Problems()
    data = feature_of(job).read(open_tables(job, name, problems), problems, None, labelled=True)
    problems.raise_errors()
    return {
        name for columns in (data.columns, *(one.columns for one in data.parts.values())) for name in columns.kinds()
    }


@pytest.mark.parametrize(
    ("form", "key"),
    [
        *((form, "weight") for form in (NODES, VALUES, CLUSTERS, EDGES, VERTICAL_NODES, VERTICAL_TABLE, TRANSFER)),
        *((form, "time") for form in (NODES, EDGES)),
    ],
)
def test_a_column_that_a_key_names_is_no_feature(form, key):
    keys = forms.FORMS[form]()
    name = next(iter(keys["parties"]))
    for kind, table in keys["parties"][name].items():
        moments = table.split.map({"train": 1, "val": 2, "test": 3}) if "split" in table else 1
        keys["parties"][name][kind] = table.assign(named=moments, other=np.arange(len(table)) % 7)
    features = feature_names(fedweave.load_job(keys, {f"data.{key}": "named"}), name)
    assert "other" in features
    assert "named" not in features


def test_a_weight_for_the_edges_of_others_is_no_feature_of_a_party_without_edges():
    parties = views.graph_views(2)
    parties["a"] = {"table": parties["a"]["nodes"].assign(w=lambda table: table.label)}
    parties["b"]["edges"] = parties["b"]["edges"].assign(w=2.0)
    assert feature_names(fedweave.load_job(views.job(parties, data={"weight": "w"})), "a") == {"x0", "x2"}


def test_a_graphs_label_repeated_at_its_nodes_is_no_feature_but_their_own_labels_are():
    tables = graph_kit.rings(12)
    repeated = tables["nodes"].graph_id.map(tables["graphs"].set_index("graph_id").label)
    for values, is_feature in ((repeated, False), (np.arange(len(repeated)) % 3, True)):
        party = tables | {"nodes": tables["nodes"].assign(label=values)}
        job = fedweave.load_job(kit.job({"a": party}, "graph-classification"))
        assert ("label" in feature_names(job, "a")) == is_feature


@pytest.mark.parametrize("form", [TABLE, NODES, EDGES, GRAPHS])
def test_a_party_that_lacks_one_of_two_labels_is_told_which(form):
    keys = forms.FORMS[form]()
    for name, party in keys["parties"].items():
        kind = next(kind for kind, table in party.items() if "label" in table)
        both = party[kind].drop(columns="label").assign(assay1=lambda table: np.arange(len(table)) % 2)
        party[kind] = both if name == "a" else both.assign(assay2=np.arange(len(both)) // 2 % 2)
    warnings = fedweave.check(fedweave.load_job(keys, {"data.label": ["assay1", "assay2"]})).warnings
    assert any("no column 'assay2', so a trains on 'assay1'" in warning for warning in warnings)
    assert not any("without labels" in warning for warning in warnings)
