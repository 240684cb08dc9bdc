"""`init` tells edge classification from link prediction."""

import numpy as np
import pandas as pd
import pytest
from init_kit import COUNT, EDGES, NODES, guess

import fedweave


def test_a_lone_edge_table_is_an_edge_task(tmp_path):
    job, _ = guess(tmp_path, {"a": {"graph.csv": EDGES.set_axis(["source", "target"], axis=1)}})
    assert (job.task, job.data.source, job.data.target) == ("link-prediction", ["source"], ["target"])
    payments = EDGES.assign(id=range(COUNT), amount=np.arange(COUNT) % 7, label=np.arange(COUNT) % 2)
    job, _ = guess(tmp_path, {"b": {"payments.csv": payments}}, overwrite=True)
    assert (job.task, job.data.directed) == ("edge-classification", True)
    assert fedweave.check(job).layout.numbers == ["amount"]
    both_ways = pd.concat([payments, payments.rename(columns={"src": "dst", "dst": "src"})])
    assert not guess(tmp_path, {"c": {"payments.csv": both_ways}}, overwrite=True)[0].data.directed


@pytest.mark.needs("nodes")
def test_parties_without_labels_follow_the_one_whose_edges_have_them(tmp_path):
    folders = {"a": {"edges.csv": EDGES}, "b": {"edges.csv": EDGES, "nodes.csv": NODES[["id"]]}}
    job, _ = guess(tmp_path, folders | {"c": {"edges.csv": EDGES.assign(label=np.arange(COUNT) % 2)}})
    assert (job.task, job.data.directed) == ("edge-classification", True)
