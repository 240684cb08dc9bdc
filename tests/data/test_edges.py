"""Edge tables against dense matrices that are built row by row."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from data.reading import read, read_all, refusal, warnings

from fedweave.data.pooling import match_in_clear, pooled_adjacency
from fedweave.errors import InputError


def nodes(ids):
    return pd.DataFrame({"id": list(ids), "label": 0})


def edges(rows, *more):
    return pd.DataFrame(rows, columns=["src", "dst", *more])


def pooled(parties, **keys):
    data, _ = read_all(parties, data=keys)
    return pooled_adjacency(data, match_in_clear(data, list(data))).toarray()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weight", [None, "w"])
def test_directed_weighted_and_repeated_edges(directed, weight):
    rng = np.random.default_rng(0)
    rows = list(zip(*rng.integers(6, size=(2, 60)), rng.integers(4, size=60) / 2, strict=True))
    expected = np.zeros((6, 6))
    for source, target, value in rows:
        for pair in {(target, source)} if directed else {(target, source), (source, target)}:
            expected[pair] += value if weight else 1
    adjacency = read(nodes(range(6)), edges=edges(rows, "w"), directed=directed, weight=weight).edges.adjacency
    assert adjacency.format == "csr"
    np.testing.assert_array_equal(adjacency.toarray(), expected)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_a_pair_listed_m_and_n_times_counts_the_larger(seed, directed):
    rng = np.random.default_rng(seed)
    owner = np.repeat(list("abc"), rng.integers(1, 5, size=3))
    ids = rng.permutation(20)[: len(owner)]
    parties, most = {}, Counter()
    for name in "abc":
        drawn = rng.integers(len(ids), size=(rng.integers(40), 2)).tolist()
        rows = [(source, target) for source, target in drawn if name in (owner[source], owner[target])]
        parties[name] = {"nodes": nodes(ids[owner == name]), "edges": edges([ids[list(row)] for row in rows])}
        most |= Counter(rows if directed else (tuple(sorted(row)) for row in rows))
    expected = np.zeros((len(ids), len(ids)))
    for (source, target), count in most.items():
        expected[target, source] = count
    np.testing.assert_array_equal(
        pooled(parties, directed=directed), expected if directed else np.maximum(expected, expected.T)
    )


def test_a_pair_takes_its_weight_from_the_side_that_lists_it_more_often():
    parties = {
        "a": {"nodes": nodes("pq"), "edges": edges([("p", "z", 1), ("p", "z", 2), ("q", "z", 4)], "w")},
        "b": {"nodes": nodes("z"), "edges": edges([("z", "p", 9), ("z", "q", 5)], "w")},
    }
    assert pooled(parties, weight="w")[2].tolist() == [3, 5, 0]


def test_an_owner_column_tells_colliding_ids_apart():
    parties = {name: {"nodes": nodes("12"), "edges": edges([], "owner")} for name in "abc"}
    parties["a"]["edges"] = edges([("1", "2", ""), ("1", "2", "b"), ("2", "2", "C"), ("1", "1", "abroad")], "owner")
    # The rows are a1, a2, b1, b2, c1, c2.
    assert np.argwhere(pooled(parties, owner="owner", directed=True).T).tolist() == [[0, 1], [0, 3], [1, 5]]


def test_two_owner_columns_also_place_incoming_edges():
    parties = {name: {"nodes": nodes("12"), "edges": edges([], "from", "to")} for name in "ab"}
    parties["a"]["edges"] = edges([("1", "2", "b", "a"), ("1", "1", "a", "b")], "from", "to")
    assert np.argwhere(pooled(parties, owner=["from", "to"], directed=True).T).tolist() == [[0, 2], [2, 1]]


def test_one_owner_column_is_refused_where_either_end_could_be_the_far_one():
    incoming = edges([("9", "1", "b"), ("2", "1", "b")], "owner")
    with pytest.raises(InputError, match="row 2: both ends are also ids at a"):
        pooled({"a": {"nodes": nodes("12"), "edges": incoming, "owner": "owner"}, "b": {"nodes": nodes("129")}})


def test_ids_of_several_columns_do_not_run_together():
    table = pd.DataFrame({"bank": ["1", "11", "1"], "number": ["11", "1", "1"], "label": 0})
    links = pd.DataFrame({"b1": [1], "n1": [11], "b2": [1], "n2": [1]})
    data = read(table, edges=links, id=["bank", "number"], source=["b1", "n1"], target=["b2", "n2"])
    assert np.argwhere(data.edges.adjacency.toarray()).tolist() == [[0, 2], [2, 0]]


def test_an_edge_table_may_be_a_header_alone(tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst,w\n")
    assert read(nodes("a"), edges=tmp_path / "edges.csv", weight="w").edges.adjacency.toarray().tolist() == [[0]]


def test_doubtful_edges():
    two = nodes("12")
    assert "nor is any other end" in refusal(two, edges=edges([("1.0", "2.0")]))
    assert "row 2: neither of '8' and '9'" in warnings(two, edges=edges([(1, 2), (8, 9)]))
    assert "each counts twice" in warnings(two, edges=edges([(1, 2), (2, 1)]))
    assert "name the same column" in refusal(two, edges=edges([(1, 2)]), target="src")
    message = refusal(two, edges=edges([("1", "", 1), ("1", "2", -1)], "w"), weight="w")
    assert "row 1: 'dst' is blank" in message
    assert "row 2: the weight in 'w' is missing or negative" in message
