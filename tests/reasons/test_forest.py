import numpy as np
import pytest

from fedweave.core.attribution.forest import leaf_rows, shapley_values
from fedweave.trees.bins import Bins
from fedweave.trees.growth import Forest, TreeBatch

COLUMNS = 5
BINS = 8


def _forest(rng, depth, outputs):
    """Of uneven trees that split on a column again and again, some of which are a single leaf."""
    bins = Bins([np.arange(BINS - 2.0)] * COLUMNS, [])
    forest = Forest(bins, rng.normal(size=outputs))
    for _ in range(6):
        depths = [0] * outputs
        batch = TreeBatch.of_leaves(outputs, bins)
        for node, level in enumerate(depths):
            if level < depth and rng.random() < 0.8:
                batch = TreeBatch.joined([batch, TreeBatch.of_leaves(2, bins)])
                batch.column[node] = rng.integers(COLUMNS)
                batch.child[node] = len(depths)
                batch.left[node] = np.packbits(np.arange(BINS) <= rng.integers(BINS - 1), bitorder="little")
                depths += [level + 1] * 2
        batch.value[:] = rng.normal(size=len(batch))
        forest.batches.append(batch)
    return forest


def _for_shap(batch, output, background):
    """Counts the background's rows at each node by itself."""
    nodes = [output]
    members = [np.ones(len(background), bool)]
    left = []
    cuts = []
    for node, rows in zip(nodes, members, strict=True):
        cuts.append(np.unpackbits(batch.left[node]).sum() - 0.5)
        left.append(len(nodes) if batch.child[node] else -1)
        if batch.child[node]:
            goes_left = background[:, batch.column[node]] < cuts[-1]
            nodes += [batch.child[node], batch.child[node] + 1]
            members += [rows & goes_left, rows & ~goes_left]
    left = np.array(left)
    weights = np.maximum(np.sum(members, axis=1), 1e-9)
    for node in np.flatnonzero(left > 0)[::-1]:
        weights[node] = weights[left[node]] + weights[left[node] + 1]
    return {
        "children_left": left,
        "children_right": np.where(left > 0, left + 1, -1),
        "children_default": left,
        "features": np.where(left > 0, batch.column[nodes], -2),
        "thresholds": np.array(cuts),
        "values": batch.value[nodes][:, None],
        "node_sample_weight": weights,
    }


@pytest.mark.parametrize(("depth", "outputs", "rows"), [(1, 1, 9), (3, 1, 40), (4, 3, 3), (7, 2, 200), (7, 1, 5)])
def test_contributions_add_up_and_are_those_of_the_shap_package(depth, outputs, rows):
    import shap  # It takes seconds, which only this test should pay.

    rng = np.random.default_rng(depth + rows)
    forest = _forest(rng, depth, outputs)
    background = rng.integers(BINS, size=(300, COLUMNS)).astype(np.uint8)
    codes = rng.integers(BINS, size=(rows, COLUMNS)).astype(np.uint8)
    for output in range(outputs):
        used, parts, base = shapley_values(forest, leaf_rows(forest, background), codes, output)
        trees = [_for_shap(batch, output, background) for batch in forest.batches]
        expected = shap.TreeExplainer({"trees": trees}).shap_values(codes.astype(float), check_additivity=False)
        assert np.abs(expected).max() > 0.1
        np.testing.assert_allclose(parts, expected[:, used], atol=1e-6)
        np.testing.assert_allclose(base + parts.sum(axis=1), forest.margins(codes)[output], atol=1e-10)
        assert base == pytest.approx(forest.margins(background)[output].mean())
