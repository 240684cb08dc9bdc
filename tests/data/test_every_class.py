"""Validation rows that fedweave draws have every class of which a party has rows enough."""

import numpy as np
import pandas as pd
import pytest

from fedweave.data.splits import TEST, TRAIN, VAL, class_masks, split_by_id
from fedweave.errors import Problems
from fedweave.job.files import load_job
from fedweave.job.registry import feature_of

SEEDS = range(12)


def read(name="a", **keys):
    feature = feature_of(load_job({"task": "classification"} | keys))
    problems = Problems()
    data = feature.checked(feature.open(name, problems), problems, None, labelled=True)
    problems.raise_errors()
    return data


def table(count=100, rare=3):
    rows = pd.DataFrame({"id": range(count), "x": np.random.default_rng(0).normal(size=count)})
    return rows.assign(label=(rows.id < rare).astype(int))


def assert_every_class(data):
    for members in class_masks(data.labels):
        if np.isin(data.split[members], (TRAIN, VAL)).sum() > 1:
            assert {TRAIN, VAL} <= set(data.split[members])


@pytest.mark.parametrize("rare", range(2, 9))
def test_a_stratified_split(rare):
    data = read(parties={"a": {"table": table(rare=rare)}}, training={"validation": 0.1, "test": 0.1})
    assert {TRAIN, VAL} <= set(data.split[:rare])


def test_several_labels():
    rows = table().assign(other=lambda rows: (rows.id > 95).astype(int))
    for seed in SEEDS:
        assert_every_class(read(parties={"a": {"table": rows}}, data={"label": ["label", "other"]}, seed=seed))


def test_validation_that_the_table_gives_stands():
    rows = table().assign(split=["train"] * 60 + ["val"] * 20 + ["test"] * 20)
    assert read(parties={"a": {"table": rows}}).split.tolist() == [TRAIN] * 60 + [VAL] * 20 + [TEST] * 20


def test_a_vertical_holder_moves_no_row_that_would_stand_out():
    rows = table(200, 4)
    parties = {"a": {"table": rows}, "b": {"table": rows.drop(columns="label")}}
    redrawn = 0
    for seed in SEEDS:
        data = read(parties=parties, setting="vertical", model={"name": "mlp"}, seed=seed)
        assert_every_class(data)
        public = split_by_id(None, data.ids, np.ones(200, bool), validation=0.2, test=0.2, seed=seed)
        assert np.array_equal(public == TEST, data.split == TEST)
        moved = (public == TRAIN) & (data.split == VAL)
        if moved.any():
            redrawn += 1
            assert rows.label[moved].mean() < 0.2
    assert redrawn


def test_a_scaffold_moves_whole():
    pytest.importorskip("rdkit")
    rings = [f"C1{'C' * size}{atom}1" for size in range(2, 12) for atom in "CNOS"]
    rows = pd.DataFrame({"smiles": [side + ring for ring in rings for side in ("C", "CC")]})
    rows = rows.assign(id=range(80), label=(rows.index % 20 == 0).astype(int))
    for seed in SEEDS[:4]:
        training = {"split_by": "scaffold"}
        data = read(task="graph-classification", parties={"a": {"table": rows}}, training=training, seed=seed)
        assert_every_class(data)
        assert np.array_equal(data.split[::2], data.split[1::2])


def test_edges():
    edges = table(150, 4).assign(src=lambda rows: rows.id, dst=lambda rows: rows.id + 1).drop(columns="id")
    for seed in SEEDS[:6]:
        assert_every_class(read(task="edge-classification", parties={"a": {"edges": edges}}, seed=seed))
