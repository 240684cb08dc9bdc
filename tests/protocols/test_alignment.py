"""Alignment against the plain intersection."""

from functools import partial

import kit
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import views

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.crypto import blinding
from fedweave.crypto.keys import KeyPair
from fedweave.engines.local import run_local
from fedweave.errors import ProtocolError
from fedweave.names import COORDINATOR
from fedweave.protocols import alignment, pieces


@pytest.mark.parametrize("matcher", [False, True])
@pytest.mark.parametrize("count", [2, 3, 4])
def test_every_member_gets_the_plain_intersection_and_no_message_has_an_id(count, matcher, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 16)
    rng, seen = np.random.default_rng(count), []
    sets = {name: [f"Zoë 北京 {n}" for n in rng.permutation(60)[: rng.integers(32, 49)]] for name in "abcd"[:count]}
    role = partial(alignment.align, members=list(sets), matcher=matcher)
    roles = {name: partial(role, ids=pa.array(ids, pa.large_string())) for name, ids in sets.items()}
    roles[COORDINATOR] = partial(alignment.match, members=list(sets)) if matcher else lambda link: None
    rows = run_local(roles, [Kind.SEALED, Kind.OVERLAP], observer=lambda *arrival: seen.append(arrival)).results
    expected = sorted(set.intersection(*map(set, sets.values())))
    assert [[sets[name][row] for row in rows[name]] for name in sets] == [expected] * count
    assert not any("北京".encode() in message.payload.get("rows", np.zeros(0)).tobytes() for _, _, message in seen)
    assert {message.tag for to, _, message in seen if to == COORDINATOR} == ({alignment.TOKENS} if matcher else set())
    told = [message.payload["rows"] for to, _, message in seen if (to, message.tag) == ("b", alignment.COMMON)]
    assert np.concatenate(told).sum() == len(expected)


def test_processes_give_the_same_points_and_refuse_a_bad_one(monkeypatch):
    monkeypatch.setattr(blinding, "_PER_PROCESS", 2)
    key, ids = KeyPair(), [b"", b"a", b"\n\0", b"long" * 100, b"e"]
    assert len({blinding.multiply_all(ids, key, hashed=True, cores=cores) for cores in (1, 2)}) == 1
    with pytest.raises(ProtocolError, match="not a usable curve point"):
        blinding.multiply_all([bytes(32)] * 4, key, hashed=False, cores=2)


def listing(**ids):
    return {name: {"table": pd.DataFrame({"id": own, name: range(len(own))})} for name, own in ids.items()}


def test_the_command_matches_compound_ids_as_declared(tmp_path):
    first = pd.DataFrame({"name": ["Ann Lee", "Bo", "Cy"], "born": ["007", "8", "9"]})
    second = pd.DataFrame({"who": ["BO", "ann-lee ", "cy"], "year": ["8.0", "7", "10"]})
    parties = {"a": {"table": first, "id": ["name", "born"]}, "b": {"table": second, "id": ["who", "year"]}}
    keys = {"task": "classification", "parties": parties, "data": {"normalise": ["case", "punctuation", "zeros"]}}
    done = kit.command("align", kit.write_job(tmp_path, keys), "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "2 ids are common" in done.stdout
    common = [(tmp_path / "out/parties" / name / "common.csv").read_text() for name in "ab"]
    assert common == ["name,born\nAnn Lee,007\nBo,8\n", "who,year\nann-lee ,7\nBO,8.0\n"]


def test_duplicates_stop_before_anything_is_sent(tmp_path):
    job = views.job(listing(a=list("aab"), b=["a", "A", "c"]), "classification", data={"normalise": "case"})
    with pytest.raises(fedweave.InputError) as caught:
        fedweave.align(job, tmp_path / "out")
    assert "row 2: the id 'a' repeats row 1" in caught.value.problems[0]
    assert "row 2: under data.normalise the id 'A' equals 'a' of row 1" in caught.value.problems[1]


def test_an_empty_overlap_is_explained_with_the_rule_that_helps(tmp_path):
    parties = listing(a=list("123456"), b=[f"{number}.0" for number in range(1, 7)])
    parties["a"]["table"]["label"] = [0, 1] * 3
    job = views.job(parties, "classification")
    with pytest.raises(fedweave.InputError, match=r"0 ids in common \(a has '1'; b has '1.0'\).*\[\"zeros\"\] would"):
        fedweave.check(job)
    with pytest.raises(fedweave.InputError, match="0 ids in common"):
        fedweave.align(job, tmp_path / "out")
    assert fedweave.align(job | {"data": {"normalise": "zeros"}}, tmp_path / "out").common == 6
