"""Sealed models beside dense formulas in the clear."""

import numpy as np
import pytest
import scipy.special
import sealed_kit
from sealed_kit import outputs

import fedweave
from fedweave.store.model import load_model, model_path
from fedweave.trees.bins import Bins
from fedweave.trees.growth import Forest

NAMES = ["noise", "risk"]


def _trained(folder, name, **tables):
    toy = sealed_kit.rings(900)
    toy.nodes["label"] ^= (toy.nodes.noise > 1).astype(int)
    toy.edges = toy.edges.drop_duplicates()
    keys = sealed_kit.job(toy.parties(), name, rounds=10, data={"derive": False}, **tables)
    result = fedweave.run(keys, folder)
    stored = load_model(model_path(folder, "a"))
    assert list(stored.schema.features.numbers) == NAMES
    arrays = dict(stored.weights)
    cuts = Bins.from_arrays({name.split(": ")[1]: one for name, one in arrays.items() if ": " in name}).cuts
    ranks = np.array([np.searchsorted(one, toy.nodes[name], "right") / len(one) for name, one in zip(NAMES, cuts)])  # noqa: B905
    place = {name: number for number, name in enumerate(toy.nodes.id)}
    linked = np.zeros((len(place), len(place)))
    linked[toy.edges.src.map(place), toy.edges.dst.map(place)] = 1
    margins = scipy.special.logit(outputs(folder).score_1[toy.nodes.id].to_numpy())
    return toy, arrays, ranks, np.maximum(linked, linked.T), margins, result.details["sealed"]["step"]


def _codes(ranks):
    return 1 + np.rint(ranks * 4032)


def test_trees_replayed_in_the_clear(tmp_path):
    toy, arrays, ranks, linked, sealed, step = _trained(tmp_path, "boosted-trees", model={"l2": 5.0, "leaf_rows": 10})
    mean = linked / linked.sum(axis=1, keepdims=True)
    near = [np.rint(_codes(one) @ mean.T) for one in (ranks, ranks**6, (1 - ranks) ** 6)]
    columns = np.vstack([_codes(ranks), *near, np.floor(near[0] @ mean.T)])
    forest = Forest.from_arrays(arrays)
    codes = forest.bins.codes(columns.shape[1], list(columns), [])
    # A mean that falls on a bin's very edge may be rounded to either side.
    assert np.mean(np.abs(forest.margins(codes)[0] - sealed) <= step / 2 + 1e-3) > 0.995

    y = toy.nodes.label.to_numpy()
    candidates = [column < cut for column, cuts in zip(columns, forest.bins.cuts, strict=True) for cut in cuts]
    shares = []
    for number, tree in enumerate(forest.batches):
        chance = scipy.special.expit(Forest(forest.bins, forest.base, forest.batches[:number]).margins(codes)[0])
        gradient = chance - y
        curvature = chance * (1 - chance)

        def merit(rows, left, gradient=gradient, curvature=curvature):
            sides = rows & left, rows & ~left
            outside = [np.sum(side & (toy.owner != party)) for side in sides for party in "abc"]
            if min(map(np.sum, sides)) < 10 or any(0 < count < 5 for count in outside):
                return -1
            (g_left, g_right), (h_left, h_right) = (
                [one[side].sum() for side in sides] for one in (gradient, curvature)
            )
            return (g_left * (h_right + 5) - g_right * (h_left + 5)) ** 2 / ((h_left + 5) * (h_right + 5))

        reaching = {0: (toy.nodes.split == "train").to_numpy()}
        for node in range(len(tree)):
            rows = reaching[node]
            if tree.child[node]:
                left = np.unpackbits(tree.left[node], bitorder="little")[codes[:, tree.column[node]]] > 0
                reaching |= {tree.child[node]: rows & left, tree.child[node] + 1: rows & ~left}
                shares.append(merit(rows, left) / max(merit(rows, one) for one in candidates))
            else:
                newton = -0.15 * gradient[rows].sum() / (curvature[rows].sum() + 5)
                assert tree.value[node] == pytest.approx(newton, rel=0.05, abs=0.02)
    assert len(shares) > 30
    assert min(shares) > 0.85
    assert np.mean(shares) > 0.99


def test_the_linear_model_is_a_ridge_regression_on_propagated_ranks(tmp_path):
    tables = {"model": {"l2": 0.5, "propagation": 1}, "training": {"patience": 6}}
    toy, arrays, ranks, linked, sealed, step = _trained(tmp_path, "linear", **tables)
    linked += np.eye(len(linked))
    own = np.vstack([(ranks - 0.5) * 2 / np.sqrt(2), np.full(ranks.shape[1], 0.1)]).T
    x = (15 * linked / linked.sum(axis=1, keepdims=True) @ own + own) / 16
    np.testing.assert_allclose(sealed, x @ arrays["weights"][0] + arrays["base"], atol=step / 2 + 0.005)
    train = (toy.nodes.split == "train").to_numpy()
    errors = toy.nodes.label[train] - scipy.special.expit(arrays["base"][0])
    ridge = np.linalg.solve(x[train].T @ x[train] + 0.5 * np.eye(3), x[train].T @ errors)
    assert np.corrcoef(x @ ridge, x @ arrays["weights"][0])[0, 1] > 0.999
