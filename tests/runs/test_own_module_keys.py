"""The weights of a user's module load into that module, with no renaming."""

import edge_toys
import graph_kit
import kit
import numpy as np
import pytest
import safetensors.torch
import torch
from few_labels_kit import blobs
from torch import nn

import fedweave

BUILT = []


class Net(nn.Module):
    """It has a child called as fedweave's wrappers call theirs."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.module = nn.Linear(in_channels, 4)
        self.last = nn.Linear(4, out_channels)
        BUILT.append((in_channels, out_channels))

    def forward(self, x):
        return self.last(self.module(x).relu())


JOBS = {
    "rows": lambda: {"task": "classification", "parties": {"a": {"table": blobs(30, 10, 10, 0)}}},
    "nodes": lambda: kit.job(kit.toy(60).parties()),
    "edges": lambda: edge_toys.edge_job(edge_toys.ratings(24, 150).parties()),
    "graphs": lambda: kit.job(graph_kit.ring_parties(15), "graph-classification"),
}


@pytest.mark.parametrize("form", JOBS)
def test_the_saved_keys_are_the_modules_own_and_the_folder_still_predicts(form, tmp_path):
    keys = JOBS[form]() | {"training": {"rounds": 2}}
    fedweave.run(keys, tmp_path / "run", model=Net)
    weights = safetensors.torch.load_file(tmp_path / "run/parties/a/model/weights.safetensors")
    module = Net(*BUILT[-1])
    module.load_state_dict(weights)
    assert torch.equal(module.module.weight, weights["module.weight"])
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again", model=Net)
    scores = [
        np.genfromtxt(tmp_path / run / "parties/a/predictions.csv", delimiter=",")[1:, -1] for run in ("run", "again")
    ]
    np.testing.assert_allclose(*scores, atol=1e-6)
