"""Alignment by the oblivious PRF, against the plain intersection."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import views

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.crypto import cuckoo
from fedweave.engines.local import run_local
from fedweave.errors import ProtocolError
from fedweave.names import COORDINATOR
from fedweave.protocols import alignment, oprf_psi, pieces

AWKWARD = ["", "\0", "7", "7\0", "007", "7.0", "a", "A", "a ", "Zoë", "Zoe\u0308", "北京", "x" * 300, "x" * 301]


def aligned(sets, **options):
    """Each member's common ids, and all messages."""
    seen = []
    role = partial(alignment.align, members=list(sets), matcher=False, **options)
    roles = {name: partial(role, ids=pa.array(ids, pa.large_string())) for name, ids in sets.items()}
    roles[COORDINATOR] = lambda link: None
    rows = run_local(roles, [Kind.SEALED, Kind.OVERLAP], observer=lambda *arrival: seen.append(arrival)).results
    return [[sets[name][row] for row in rows[name]] for name in sets], seen


def received(seen, member, tag):
    return [message.payload["rows"] for to, _, message in seen if (to, message.tag) == (member, tag)]


@pytest.mark.parametrize("sizes", [(0, 9), (9, 0), (1, 1), (3000, 40), (40, 3000), (3900, 3900), (3000, 2000, 2500)])
def test_every_member_gets_the_plain_intersection(sizes, monkeypatch):
    monkeypatch.setattr(alignment, "suits_oprf", lambda one, other: True)
    monkeypatch.setattr(pieces, "PIECE", 1500)
    rng = np.random.default_rng(sizes)
    ids = np.array([*AWKWARD, *(f"customer {number}" for number in range(max(sizes) * 5 // 4))], object)
    sets = {name: rng.permutation(ids)[:size].tolist() for name, size in zip("abc", sizes, strict=False)}
    common, seen = aligned(sets)
    assert common == [sorted(set.intersection(*map(set, sets.values())))] * len(sets)
    assert np.concatenate(received(seen, "b", alignment.COMMON)).sum() == len(common[0])
    assert {to for to, _, _ in seen} == set(sets) and not received(seen, "b", alignment.BLINDED)


def test_sizes_choose_for_each_pair_and_no_value_comes_twice():
    sets = {name: list(map(str, range(size))) for name, size in zip("abc", (200, 4000, 150), strict=True)}
    runs = [aligned(sets) for _ in range(2)]
    common, seen = runs[0]
    assert common == [sorted(sets["c"])] * 3
    assert received(seen, "b", oprf_psi.CORRECTIONS) and not received(seen, "b", alignment.BLINDED)
    assert received(seen, "c", alignment.BLINDED) and not received(seen, "c", oprf_psi.CORRECTIONS)
    values = np.vstack([rows for _, seen in runs for rows in received(seen, "a", oprf_psi.VALUES)])
    assert len(np.unique(values)) == values.size == 2 * cuckoo.TABLES * 4000 * 2
    places = np.flatnonzero(np.concatenate(received(seen, "b", alignment.COMMON)))
    assert places.max() > 2000  # Not where the table has them.


@pytest.mark.parametrize(
    ("one", "other", "suits"),
    [(2000, 2000, False), (2100, 2000, True), (100, 30_000, False), (400, 30_000, True), (1, 10**6, True)],
)
def test_small_and_uneven_sets_keep_ecdh(one, other, suits):
    assert alignment.suits_oprf(one, other) == alignment.suits_oprf(other, one) == suits


def test_ecdh_can_be_insisted_on(monkeypatch):
    monkeypatch.setattr(alignment, "_FEW", 0)
    common, seen = aligned({"a": ["1", "2"], "b": ["2", "3"]}, only_ecdh=True)
    assert common == [["2"]] * 2 and received(seen, "b", alignment.BLINDED)


def test_a_holder_that_answers_for_fewer_ids_than_it_announced_is_refused():
    ids = oprf_psi.digests_of(pa.array(["1", "2"]))
    roles = {
        "a": partial(oprf_psi.ask, holder="b", ids=ids, held=3),
        "b": partial(oprf_psi.hold, asker="a", ids=ids, asked=2),
    }
    with pytest.raises(ProtocolError, match="does not fit the sizes"):
        run_local(roles, Kind)


def test_the_command_chooses_it_and_discloses_only_the_overlap(tmp_path):
    parties = {
        name: {"table": pd.DataFrame({"id": range(start, start + 3000)})} for name, start in (("a", 0), ("b", 1000))
    }
    found = fedweave.align(views.job(parties, "classification"), tmp_path / "out")
    assert sorted(pd.read_csv(tmp_path / "out/parties/b/common.csv").id) == list(range(1000, 3000))
    told = {(one.kind, one.to): one.topics for one in found.ledgers["b"].disclosed if one.kind != "sealed"}
    assert told.keys() == {("overlap", "a")} and oprf_psi.VALUES in told["overlap", "a"]
