import numpy as np
import pytest

from fedweave.comm.disclosure import Kind
from fedweave.engines.local import run_local
from fedweave.protocols.psi import find_holders

AWKWARD = ["007", "7", "9007199254740992", "9007199254740993", "NA", "1e3", "Zoë", "北京", "a", "A", "a "]


def intersect(asked, held, **engine):
    return run_local(
        dict.fromkeys(held, lambda link: find_holders(link, asked[link.name], held[link.name])), Kind, **engine
    )


@pytest.mark.parametrize("sizes", [(30, 30, 30), (0, 40, 1), (0, 0, 0)])
def test_the_answers_are_those_of_plain_set_intersection(sizes):
    rng, ids = np.random.default_rng(0), [*AWKWARD, *(f"n{number}" for number in range(50))]
    asked, held = (
        {name: rng.permutation(ids)[:size].tolist() for name, size in zip("abc", order, strict=True)}
        for order in (sizes, sizes[::-1])
    )
    for name, holders in intersect(asked, held).results.items():
        expected = {peer: [one in held[peer] for one in asked[name]] for peer in held if peer != name}
        assert {peer: found.tolist() for peer, found in holders.items()} == expected


def test_points_are_fresh_and_their_order_tells_nothing():
    ids, runs = dict.fromkeys("ab", AWKWARD), [[], []]
    for messages in runs:
        outcome = intersect(ids, ids, observer=lambda to, sender, one, kept=messages: kept.append(one.payload))
        assert (Kind.OVERLAP, "b") in outcome.gates["a"].ledger
    lists = [one[name] for run in runs for one in run for name in ("points", "held") if name in one]
    points = [[row.tobytes() for row in rows] for rows in lists]
    assert all(one == sorted(one) for one in points)
    assert len({point for one in points for point in one}) == 2 * 4 * len(AWKWARD)
