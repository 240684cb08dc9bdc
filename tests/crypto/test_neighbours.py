"""The graph along which many parties mask, against a search of it and a count of the ways to cut it."""

import random
from math import comb

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from fedweave.crypto.neighbours import Circle, degree, most_lost


def circle_of(count, seed=b""):
    names = [f"p{number}" for number in range(count)]
    return names, Circle(names, seed)


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 18, 19, 50, 101])
def test_neighbours_are_mutual_and_few_parties_all_are(count):
    names, circle = circle_of(count)
    edges = {(name, other) for name in names for other in circle.neighbours(name)}
    assert edges == {(other, name) for name, other in edges}
    assert all(name != other for name, other in edges)
    assert len(edges) == count * degree(count)
    assert (degree(count) == count - 1) == (count <= 17)


def test_the_order_follows_from_the_seed_alone():
    names, circle = circle_of(50)
    assert circle.neighbours("p0") == Circle(names[::-1], b"").neighbours("p0") != Circle(names, b"1").neighbours("p0")


def test_connects_agrees_with_a_search_of_the_graph():
    rng, (names, circle), verdicts = random.Random(0), circle_of(50), set()
    near = {name: set(circle.neighbours(name)) for name in names}
    for _ in range(300):
        members = rng.sample(names, rng.randint(1, 14))
        edges = np.array([[other in near[name] for other in members] for name in members])
        is_connected = connected_components(edges)[0] == 1
        assert circle.connects(members) == is_connected
        verdicts.add(is_connected)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("count", "neighbours"), [(18, 16), (50, 18), (100, 26), (1000, 36)])
def test_the_degree_is_the_least_that_makes_a_cut_unlikely(count, neighbours):
    def chance(size):
        return comb(count, 2) * hypergeom.pmf(size, count, most_lost(count), size)

    assert degree(count) == neighbours
    assert chance(neighbours) <= 2**-40 < chance(neighbours - 2)
