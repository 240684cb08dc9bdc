"""An owner column may hold bank codes in place of the parties' names."""

import kit
import numpy as np
import pytest

import fedweave

CODES = {"a": ["AAAADEFF"], "b": ["BBBBFRPPXXX", "AAAADEFF900"], "c": 17}
WRITTEN = {"a": ["AAAADEFFXXX", "aaaadeff500", "AAAADEFF"], "b": ["BBBBFRPP", "AAAADEFF900"], "c": ["17"]}


def job(spell, **data):
    toy = kit.toy(60)
    owners = dict(zip(toy.nodes.id, toy.owner, strict=True))
    parties = toy.parties()
    for party in parties.values():
        edges = party["edges"][party["edges"].src.isin(party["nodes"].id)]
        party["edges"] = edges.assign(bank=[spell(owners[end], row) for row, end in enumerate(edges.dst)])
    keys = {"data": {"owner": "bank", **data}, "privacy": {"cross_edges": "exact"}, "training": {"rounds": 3}}
    return kit.job(parties, model={"name": "gcn"}, **keys)


def as_code(party, row):
    return WRITTEN[party][row % len(WRITTEN[party])]


def test_codes_give_the_result_of_names_and_the_model_keeps_them(tmp_path):
    fedweave.run(job(lambda party, _: party), tmp_path / "names")
    result = fedweave.run(job(as_code, owner_codes=CODES), tmp_path / "codes")
    assert not [warning for warning in result.warnings if "own" in warning]
    fedweave.predict(tmp_path / "codes", job(as_code), tmp_path / "again")
    for name in ("codes", "again"):
        np.testing.assert_allclose(kit.scores(tmp_path / name), kit.scores(tmp_path / "names"), atol=1e-6)


def test_an_owner_that_is_no_party_is_named():
    with pytest.raises(fedweave.InputError, match=r"'bank' names an owner that is no party.*'17'.*data\.owner_codes"):
        fedweave.check(job(as_code))
    warnings = fedweave.check(job(as_code, owner_codes={"a": CODES["a"], "b": CODES["b"]})).warnings
    assert any("is no party of this job: '17';" in warning for warning in warnings)


def test_a_code_is_one_partys():
    with pytest.raises(fedweave.InputError, match="lists 'AAAADEFFXXX' for both a and b"):
        fedweave.check(job(as_code, owner_codes={"a": "AAAADEFF", "b": "AAAADEFFXXX"}))
