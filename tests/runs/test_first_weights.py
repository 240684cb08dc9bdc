"""`model.weights` starts a user's own module from a plain safetensors file."""

import dealt
import graph_kit
import kit
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn

import fedweave
from fedweave import InputError
from fedweave.runs.federation.request import Request

WIDTH = 7
"""Two numbers, a mark for the gaps of one, and four cities."""


def layers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs))


def frozen(inputs, outputs):
    module = layers(inputs, outputs)
    module[0].requires_grad_(False)
    return module


def job(path, rows=None, name=layers, **training):
    rows = dealt.table(150) if rows is None else rows
    return dealt.job(rows, model={"name": name, "weights": path and str(path)}, training={"rounds": 2} | training)


def stored(run):
    return load_file(run / "parties/a/model/weights.safetensors")


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(5)
    save_model(layers(WIDTH, 2), tmp_path / "first.safetensors")
    return tmp_path / "first.safetensors"


def test_a_runs_weights_start_another_which_keeps_them_if_training_only_harms(tmp_path):
    fedweave.run(job(None, rounds=4, learning_rate=0.1), tmp_path / "first")
    path = tmp_path / "first/parties/a/model/weights.safetensors"
    result = fedweave.run(job(path, learning_rate=50.0), tmp_path / "second")
    assert result.curves["federated"].best_round == 0
    np.testing.assert_array_equal(kit.scores(tmp_path / "second"), kit.scores(tmp_path / "first"))


@pytest.mark.slow
def test_a_frozen_layer_stays_the_files_and_the_model_outlives_the_file(path, tmp_path):
    first = {name: one.clone() for name, one in load_file(path).items() if name.startswith("0.")}
    save_file(first, path)
    rows = dealt.table(150)
    rows.loc[::3, "y"] = rows.y.fillna(0)  # Alone, party a then has one input fewer.
    keys = job(path, rows, frozen)
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert "model.weights: the file has no '2.weight', '2.bias', which start afresh" in result.warnings
    path.unlink()
    fedweave.run(keys, tmp_path / "further", start_from=tmp_path / "run")
    for run in ("run", "further"):
        torch.testing.assert_close({name: stored(tmp_path / run)[name] for name in first}, first, rtol=0, atol=0)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-6)
    with pytest.raises(InputError, match="--from names the weights"):
        fedweave.run(job(tmp_path / "other", rows, frozen), start_from=tmp_path / "run")


class OnGraphs(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()), requires_grad=False)
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x, edge_index):
        return self.scale * self.linear(x)


@pytest.mark.parametrize("task", ["node-classification", "link-prediction", "graph-classification"])
def test_a_module_on_graphs(task, tmp_path):
    save_file({"scale": torch.tensor(0.25)}, tmp_path / "first.safetensors")
    parties = {"a": graph_kit.rings(20)} if task.startswith("graph") else kit.toy(90).parties()
    model = {"name": OnGraphs, "weights": str(tmp_path / "first.safetensors")}
    keys = {"task": task, "parties": parties, "model": model, "training": {"rounds": 1}}
    fedweave.run(keys, tmp_path / "run")
    assert stored(tmp_path / "run")["scale"] == 0.25
    if task == "node-classification":
        with pytest.raises(InputError, match="trains several networks"):
            fedweave.check(keys | {"privacy": {"cross_edges": "scores"}})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "is no file"),
        (lambda path: torch.save(layers(WIDTH, 2).state_dict(), path), "pickles are never loaded"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "not a whole safetensors file"),
        (lambda path: save_file({}, path), "holds no tensor"),
        (lambda path: save_file({"0.bias": torch.full([4], torch.nan)}, path), "NaN in '0.bias'"),
        (lambda path: save_file({"net.0.bias": torch.zeros(4)}, path), "has 'net.0.bias', and the module's"),
        (lambda path: save_model(layers(WIDTH, 10), path), r"2.weight is \[10, 4\] in the file, and \[2, 4\]"),
    ],
)
def test_check_names_what_is_wrong_with_the_file(spoil, cause, path):
    spoil(path)
    with pytest.raises(InputError, match=cause):
        fedweave.check(job(path))


def test_a_job_file_names_it_from_its_own_folder(path):
    keys = job(path.name, name="stored.modules:normalised")
    assert fedweave.load_job(kit.write_job(path.parent, keys)).model.weights == str(path)


def test_jobs_that_cannot_honour_it_refuse_it(path):
    with pytest.raises(InputError, match="applies only to a user's own model"):
        fedweave.check(job(path, name="mlp"))
    with pytest.raises(InputError, match=r"model\.weights: the guarantee"):
        fedweave.check(job(path) | {"privacy": {"unit": "record", "epsilon": 3}})
    sent = job(path, name="stored.modules:normalised") | {"parties": {"a": {"table": "t"}, "b": {"table": "t"}}}
    with pytest.raises(InputError, match="may name none on another machine"):
        Request.checked({"action": "train", "name": "run", "job": sent}).checked_job()


def test_a_stopped_run_goes_on_only_from_the_same_file(path, tmp_path):
    def stop(stage, done, total):
        if stage == "training" and done == 2:
            raise KeyboardInterrupt

    keys = job(path, name=frozen, rounds=3, checkpoint_every=1)
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", progress=stop)
    save_model(layers(WIDTH, 2), path)
    with pytest.raises(InputError, match=r"the file of model\.weights"):
        fedweave.run(keys, tmp_path / "run", resume=True)
