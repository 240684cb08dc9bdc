"""The pairs against which held-out links are measured."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fedweave


def pairs_of(edges, folder, *, directed):
    job = {"task": "link-prediction", "parties": {"a": {"edges": edges}}, "data": {"directed": directed}}
    fedweave.run(job | {"model": {"hidden": 4}, "training": {"rounds": 1, "validation": 0.2, "test": 0.25}}, folder)
    rows = pd.read_csv(folder / "parties/a/predictions.csv")
    return rows.assign(pair=[frozenset(ends) for ends in zip(rows.src, rows.dst, strict=True)])


@pytest.mark.parametrize("directed", [False, True])
def test_no_non_edge_is_drawn_twice_in_any_order_of_the_rows(directed, tmp_path):
    every = np.array(list(itertools.combinations(range(20), 2)))
    edges = pd.DataFrame(np.random.default_rng(0).permutation(every)[:90], columns=["src", "dst"])
    rows = pairs_of(edges, tmp_path / "run", directed=directed)
    links = rows[rows.linked == 1]
    drawn = rows[rows.linked == 0]
    assert len(drawn) == (links.split != "train").sum() > 10
    assert not drawn.pair.duplicated().any()
    assert set(drawn.pair[drawn.split == "test"]).isdisjoint(links.pair)
    assert set(drawn.pair).isdisjoint(links.pair[links.split != "test"])
    again = pairs_of(edges[::-1], tmp_path / "reversed", directed=directed).query("linked == 0")
    assert set(zip(again.pair, again.split, strict=True)) == set(zip(drawn.pair, drawn.split, strict=True))
