"""Reading types, derived features and times."""

import kit
import network_kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.data.edge_list import relation_parts
from fedweave.data.splits import SPLIT_NAMES
from fedweave.errors import InputError, Problems
from fedweave.job.job import Job
from fedweave.progress import quiet
from fedweave.runs.check import read_parties


def read(parties, **tables):
    problems = Problems()
    found, _ = read_parties(Job(**kit.job(parties, **tables)), problems, quiet)
    problems.raise_errors()
    return found


def relations(party, **tables):
    return {relation_parts(key) for key in read({"a": party}, **tables)["a"].facts["relations"]}


def test_derived_features_are_those_of_the_whole_edge_table():
    toy = network_kit.payments()
    toy.edges.loc[::7, "amount"] = np.nan
    toy.edges.loc[::5, "amount"] *= -1
    data = read(toy.parties(), data={"directed": True})["b"]
    ids = data.ids.to_pylist()
    for side, own, other in (("in", "dst", "src"), ("out", "src", "dst")):
        groups = toy.edges.groupby(own)
        expected = {"edges": groups.size(), "neighbours": groups[other].nunique(), "sum of amount": groups.amount.sum()}
        expected = {name: values.reindex(ids, fill_value=0) for name, values in expected.items()}
        for name, how in (("mean", "mean"), ("least", "min"), ("most", "max")):
            expected[f"{name} of amount"] = groups.amount.agg(how).reindex(ids)
        for name, values in expected.items():
            found = data.columns.numbers[f"derived: {name} {side}"].dense(len(ids))
            np.testing.assert_allclose(np.sign(found) * np.expm1(np.abs(found)), values, atol=1e-9)


def test_features_are_derived_by_default_only_for_bare_nodes_and_transactions():
    nodes = pd.DataFrame({"id": [1, 2, 3], "label": [0, 1, 0]})
    edges = pd.DataFrame({"src": [1, 2], "dst": [2, 3], "amount": [5, 7]})

    def derives(nodes, edges, **keys):
        return "derived: neighbours" in " ".join(
            read({"a": {"nodes": nodes, "edges": edges, **keys}})["a"].columns.numbers
        )

    rich = nodes.assign(age=[3, 4, 5])
    assert derives(nodes, edges[["src", "dst"]]) and not derives(nodes, edges, derive=False)
    assert derives(rich, edges, directed=True) and derives(rich, edges, directed=True, ignore=["amount"])
    assert derives(rich, pd.concat([edges, edges])) and derives(rich, edges, derive=True)
    assert not derives(rich, edges) and not derives(rich, edges, directed=True, weight="amount")


def test_a_job_of_the_first_format_derives_only_on_request_also_once_divided(tmp_path):
    toy = network_kit.payments()
    keys = kit.job({"all": {"nodes": toy.nodes, "edges": toy.edges}}) | {"format": 1}
    assert not fedweave.check(fedweave.split(keys, tmp_path / "parts", parties=2).job).layout.numbers
    assert "derived: sum of amount" in fedweave.check(keys | {"data": {"derive": True}}).layout.numbers


def test_edge_columns_that_are_no_quantities_or_that_some_party_lacks_are_passed_over():
    toy = network_kit.payments()
    toy.edges = toy.edges.assign(tx_id=toy.edges.index, memo="rent", is_fraud=1, fee=1.5, tags=[[1]] * len(toy.edges))
    parties = toy.parties()
    parties["a"]["edges"] = parties["a"]["edges"].assign(fee="some", huge=1e40, only_here=2)
    findings = fedweave.check(kit.job(parties))
    assert {name.split()[-1] for name in findings.layout.numbers} == {"edges", "neighbours", "amount"}
    assert findings.layout.facts["derived features"] == findings.layout.numbers
    assert any("'fee', which a has no numbers for" in warning for warning in findings.warnings)


def test_ends_come_from_names_contents_columns_or_the_key():
    party = network_kit.library()
    wrote, expected = party["edges"]["author_paper"], {("author", "wrote", "paper")}

    def only(table, name="wrote", nodes=party["nodes"], **tables):
        return relations({"nodes": nodes, "edges": {name: table}}, **tables)

    turned = wrote.rename(columns={"src": "dst", "dst": "src"})
    assert only(turned, "AuthorsPapers") == {("paper", "AuthorsPapers", "author")}
    every = pd.DataFrame({"src": np.arange(90) % 30, "dst": np.arange(90)})
    assert only(every) == expected
    few = every[:3]
    with pytest.raises(InputError, match=r"row 1: cannot tell which type of node 'src' names.*data\.ends"):
        only(few)
    assert only(few, data={"ends": {"wrote": ["author", "paper"]}}) == expected
    assert only(few.assign(src_type="author", dst_type="paper")) == expected
    distinct = {kind: table.assign(id=kind + table.id.astype(str)) for kind, table in party["nodes"].items()}
    mixed = pd.DataFrame({"src": ["author1", "venue1"], "dst": "paper1"})
    assert only(mixed, nodes=distinct) == {*expected, ("venue", "wrote", "paper")}


def test_faults_in_typed_tables_are_named_with_their_rows():
    party = network_kit.with_type_columns(network_kit.library())
    nodes = party["nodes"]
    with pytest.raises(InputError, match="row 125: the id '0' repeats row 91"):
        read({"a": party | {"nodes": pd.concat([nodes, nodes[90:91]])}})
    with pytest.raises(InputError, match="row 3: 'type' is blank"):
        read({"a": party | {"nodes": nodes.assign(type=nodes.type.mask(nodes.index == 2))}})
    everywhere = party | {"nodes": nodes.assign(label=1, split="train")}
    with pytest.raises(InputError, match=r"cannot tell which type of node to predict.*data\.label_type"):
        read({"a": everywhere})
    with pytest.raises(InputError, match="did you mean 'paper'"):
        read({"a": everywhere | {"label_type": "papers"}})


def test_the_split_by_time_keeps_a_day_together_and_takes_dates():
    days = ["2024-01-01"] * 5 + ["2024-01-02"] * 2 + ["2024-01-03"] * 3
    nodes = pd.DataFrame({"id": range(10), "label": [0, 1] * 5, "day": days})[::-1]

    def splits(nodes, **keys):
        data = read({"a": {"nodes": nodes}}, data={"time": "day", **keys})["a"]
        assert "day" not in data.columns.numbers
        return [SPLIT_NAMES[split] for split in data.split[::-1]]

    assert splits(nodes) == ["train"] * 5 + ["val"] * 2 + ["test"] * 3
    assert splits(nodes, val_from="2024-01-02", test_from="2024-01-02") == ["train"] * 5 + ["test"] * 5
    assert splits(nodes.assign(split=["test"] * 3 + ["train"] * 7)) == splits(nodes)
    with pytest.raises(InputError, match="row 1: trains or validates, but is later than a test row"):
        splits(nodes.assign(split=["train"] * 7 + ["test"] * 3))
    with pytest.raises(InputError, match="row 1: 'day' is blank"):
        splits(nodes.assign(day=nodes.day.mask(nodes.id == 9)))
    with pytest.raises(InputError, match="no column 'day'"):
        splits(nodes.drop(columns="day"))
