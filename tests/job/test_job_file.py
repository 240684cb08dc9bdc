"""A job file's mistakes are all reported at once, each with its remedy."""

from pathlib import Path

import pytest

from fedweave import InputError, load_job
from fedweave.data.paths import matching_files
from fedweave.job.files import parse_override

SMALLEST = {"task": "node-classification", "parties": {"north": {"nodes": "nodes.csv"}}}
TEXT = 'task = "node-classification"\n[parties.north]\nnodes = "nodes*.csv"\n'


def problems(job, overrides=None):
    with pytest.raises(InputError) as caught:
        load_job(job, overrides)
    return caught.value.problems


def test_every_mistake_is_listed_with_the_nearest_key(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text(TEXT + 'edgs = "e.csv"\n[trainig]\n[model]\nrounds = 5\nhidden = 0\n[data]\ndirected = "yes"\n')
    found = problems(path)
    expected = {
        "parties.north.edgs": "did you mean 'edges'",
        "trainig": "did you mean 'training'",
        "model.rounds": "[training]",
        "model.hidden": "found 0",
        "data.directed": "found 'yes'",
    }
    assert len(found) == len(expected)
    for key, remedy in expected.items():
        assert any(line.startswith(f"{path}: {key}:") and remedy in line for line in found), key


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task": "node-clasification"}, "node-classification"),
        ({"model.name": "gnc"}, "gcn"),
        ({"privacy.cross_edges": "all"}, "'scores'"),
        ({"training.learning_rate": float("nan")}, "training.learning_rate"),
        ({"training.validation": 0.5, "training.test": 0.5}, "no rows to train on"),
        ({"data.encoding": "klingon"}, "not a text encoding"),
        ({"data.label": "id"}, "no id column"),
        ({"parties.coordinator.nodes": "x"}, "rename the party"),
        ({"parties.a/b.nodes": "x"}, "no slash"),
        ({"parties.North.nodes": "x"}, "differ only in case"),
        ({"parties.south.edges": "x"}, "parties.south.nodes: this key is required"),
    ],
)
def test_refused_settings(overrides, message):
    assert message in "\n".join(problems(SMALLEST, overrides))


def test_a_missing_or_broken_file_is_named(tmp_path):
    path = tmp_path / "job.toml"
    assert "cannot read the job file" in problems(path)[0]
    path.write_text('seed = 1\ntask = "node\n')
    assert "line 2" in problems(path)[0]


def test_paths_start_from_the_job_file_whose_folder_is_no_pattern(tmp_path):
    folder = tmp_path / "study [2024]"
    folder.mkdir()
    (folder / "nodes1.csv").touch()
    (folder / "job.toml").write_text(TEXT, encoding="utf-8-sig")
    assert matching_files(load_job(folder / "job.toml").party("north").nodes) == [Path(folder, "nodes1.csv")]


def test_a_party_overrides_the_shared_keys():
    job = load_job(SMALLEST, {"data.id": "account", "parties.south": {"nodes": "x", "id": "iban"}})
    assert (job.party("north").id, job.party("south").id) == (["account"], ["iban"])


def test_overrides_are_toml_or_else_text():
    texts = ["seed=5", "model.name=gat", 'data.ignore=["a", "b"]']
    assert dict(map(parse_override, texts)) == {"seed": 5, "model.name": "gat", "data.ignore": ["a", "b"]}
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_override("seed")
