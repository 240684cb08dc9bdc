import numpy as np
import pytest
from mpc_kit import GROUPS, play

from fedweave.mpc.edges import EdgeSums, added, rounded_up
from fedweave.mpc.quantiles import bin_edges, own_counter, shared_counter

pytestmark = pytest.mark.parametrize("group", GROUPS)


@pytest.mark.parametrize(("sources", "targets"), [(20, 20), (7, 31), (31, 7), (1, 1)])
def test_sums_along_edges_are_the_dense_product(group, sources, targets):
    rng = np.random.default_rng(sources)
    sizes = dict(zip(GROUPS[group][0], (90, 0, 64, 5), strict=False))
    edges = {party: rng.integers([sources, targets, 1000], size=(size, 3)).T for party, size in sizes.items()}
    matrix = np.zeros((targets, sources), int)
    for source, target, weight in edges.values():
        np.add.at(matrix, (target, source), weight)
    x = rng.integers(-(2**40), 2**40, (3, sources))
    y = rng.integers(-(2**40), 2**40, (2, targets))

    def program(mpc):
        own = edges.get(mpc.name)
        counts = {party: rounded_up(size) for party, size in sizes.items()}
        sums = EdgeSums(mpc, counts, sources, dict.fromkeys(sizes, targets), None if own is None else tuple(own[:2]))
        weights = mpc.mask(*sums.share(None if own is None else own[2]))
        ahead = added(sums.forward(mpc.share("a", x.shape, x), weights))
        back = sums.backward([mpc.share("a", y.shape, y)] * len(sizes), weights)
        return mpc.publish(ahead, "sums"), mpc.publish(back, "sums")

    ahead, back = play(program, group).results["a"]
    assert np.array_equal(ahead, x @ matrix.T)
    assert np.array_equal(back, y @ matrix)


def test_sums_without_weights_count_each_edge_once(group):
    rng = np.random.default_rng(0)
    sizes = dict(zip(GROUPS[group][0], (90, 0, 64, 5), strict=False))
    edges = {party: tuple(rng.integers(20, size=(2, size))) for party, size in sizes.items()}
    matrix = np.zeros((20, 20), int)
    for source, target in edges.values():
        np.add.at(matrix, (target, source), 1)
    x = rng.integers(-(2**40), 2**40, (3, 20))

    def program(mpc):
        counts = {party: rounded_up(size) for party, size in sizes.items()}
        sums = EdgeSums(mpc, counts, 20, dict.fromkeys(sizes, 20), edges.get(mpc.name))
        return [mpc.publish(sums.plain(mpc.share("a", x.shape, x), back=back), "sums") for back in (False, True)]

    ahead, back = play(program, group).results["a"]
    assert np.array_equal(ahead, x @ matrix.T)
    assert np.array_equal(back, x @ matrix)


def columns_of(rows):
    rng = np.random.default_rng(rows)
    return [
        rng.integers(2**12, size=rows),
        np.minimum(rng.geometric(0.01, rows), 4095),
        np.where(rng.random(rows) < 0.8, 7, rng.integers(2**12, size=rows)),
        4095 * (rng.random(rows) < 0.03),
        np.full(rows, 5),
    ]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("rows", [4, 37, 2000])
def test_bins_are_even_and_none_is_thin(group, shared, rows):
    columns = np.array(columns_of(rows))
    parties = GROUPS[group][0]

    def program(mpc):
        if shared:
            return bin_edges(mpc, shared_counter(mpc, mpc.share("a", columns.shape, columns), 12), 16, 5)
        own = columns[:, parties.index(mpc.name) :: len(parties)].astype(np.uint64) if mpc.name in parties else None
        return bin_edges(mpc, own_counter(mpc, own, len(columns), rows), 16, 5)

    found = play(program, group).results["coordinator"]
    counts = [np.bincount(np.searchsorted(edges, x, "right")) for edges, x in zip(found, columns, strict=True)]
    assert all(one.min() >= min(5, rows) for one in counts)
    assert len(found[4]) == 0
    if rows == 2000:
        # The widest two neighbouring steps between ranks hold 19% of the rows.
        assert max(counts[0].max(), counts[1].max()) < 0.2 * rows
        assert np.sum(columns[2] < 7) < 5  # Too few for a bin, so they join the common value.
        assert counts[2][0] == np.sum(columns[2] <= 7)
        assert counts[3].tolist() == np.unique(columns[3], return_counts=True)[1].tolist()
