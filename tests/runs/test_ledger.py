"""What a job says that it will disclose, against what its gates record."""

from collections import Counter
from dataclasses import replace

import kit
import pytest
from training.federations import federate, without

import fedweave
from fedweave.comm import wire
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import SESSION_KEYS
from fedweave.crypto.keys import Channel
from fedweave.job.files import load_job
from fedweave.names import COORDINATOR
from fedweave.runs.disclosures import planned_kinds
from fedweave.store.model import load_model, model_path

SCORES, EXACT = {"cross_edges": "scores", "folds": 2}, {"cross_edges": "exact"}
PEERS, NODEFORMER = {"topology": "peers"}, {"model": {"name": "nodeformer"}}


def small_job(count, no_train="", no_val="", **tables):
    toy = without(without(kit.toy(20 * count, count), "train", no_train), "val", no_val)
    return kit.job(toy.parties(), **{"training": {"rounds": 2, "validation": 0.0}} | tables)


@pytest.mark.parametrize(
    ("count", "no_train", "no_val", "tables", "beyond_totals"),
    [
        (3, "", "", {}, ""),
        (1, "", "", {}, "update"),
        (2, "", "", {}, "update"),
        (3, "a", "", {}, "update"),
        (4, "a", "", {}, ""),
        (5, "abc", "", {}, "update"),
        (3, "", "a", {}, ""),
        (3, "", "ab", {}, "update"),
        (3, "", "abc", {}, ""),
        (3, "", "", {"privacy": {"secure_aggregation": False}}, "update"),
        (3, "", "", {"privacy": SCORES}, "overlap scores"),
        (3, "", "ab", {"privacy": SCORES}, "overlap update scores"),
        (3, "ab", "abc", {"privacy": SCORES}, "overlap update scores"),
        (3, "", "", {"privacy": EXACT}, "overlap raw"),
        (4, "a", "", {"privacy": EXACT}, "overlap raw"),
        (4, "a", "", NODEFORMER, ""),
        (3, "", "", NODEFORMER | {"privacy": {"attention": "global"}}, "attention"),
        (3, "", "", PEERS, ""),
        (3, "", "a", PEERS, "update"),
        (3, "", "abc", PEERS | {"privacy": SCORES}, "overlap scores"),
    ],
)
def test_a_job_discloses_just_what_it_planned(count, no_train, no_val, tables, beyond_totals):
    keys = small_job(count, no_train, no_val, **tables)
    result = fedweave.run(keys)
    entered = {one.kind for role in (*result.parties.values(), result.coordinator) for one in role.disclosed}
    assert entered == set(fedweave.check(keys).discloses) == {"sealed", "schema", "totals", *beyond_totals.split()}


def test_a_fold_that_takes_the_only_training_row_of_a_party_leaves_two():
    keys = small_job(3, "c", privacy=SCORES)
    keys["parties"]["c"]["nodes"].loc[0, "split"] = "train"
    disclosed = fedweave.run(keys).parties["a"].disclosed
    assert [(one.to, one.topics) for one in disclosed if one.kind == "update"] == [("b", ["model updates"])]


@pytest.mark.parametrize(("host", "learners"), [("b", ["b"]), ("c", [])])
def test_a_party_that_hosts_the_coordinator_can_take_its_own_validation_rows_away(host, learners):
    ledger = federate(small_job(3, no_val="c"), hosts=[host]).gates["a"].ledger
    assert [to for kind, to in ledger if kind is Kind.UPDATE] == learners
    assert (Kind.SEALED, host) in ledger


def test_the_weights_show_the_only_party_with_labels_its_one_peers_gradient():
    disclosed = fedweave.run(small_job(2, "b", privacy=EXACT)).coordinator.disclosed
    assert {one.to for one in disclosed if one.kind == "update" and "model weights" in one.topics} == {"a", "b"}


def test_handing_on_the_model_of_one_party_is_planned_as_an_update(tmp_path):
    fedweave.run(small_job(1), tmp_path / "run")
    job, previous = load_job(small_job(3)), load_model(model_path(tmp_path / "run", "a"))
    assert set(planned_kinds(job, previous=previous)) - set(planned_kinds(job)) == {Kind.UPDATE}


@pytest.mark.parametrize("tables", [{}, {"privacy": SCORES}, PEERS | {"privacy": EXACT}])
def test_the_ledger_counts_every_byte_that_arrives(tables):
    arrived, kinds = Counter(), set()

    def count(receiver, sender, message):
        sealed = COORDINATOR not in (receiver, sender) and message.tag != SESSION_KEYS
        arrived[sender] += len(wire.encode(message.kind, message.tag, message.payload)) + sealed * Channel.OVERHEAD
        kinds.add((sender, message.kind, receiver))

    result = fedweave.run(small_job(4, **tables), observer=count)
    roles = result.parties | {COORDINATOR: result.coordinator}
    assert {name: arrived[name] for name in roles} == {name: role.bytes_sent for name, role in roles.items()}
    assert kinds <= {(name, one.kind, one.to) for name, role in roles.items() for one in role.disclosed}


def in_a_line(**tables):
    """No edge joins a and c."""
    toy = kit.toy(60, 3)
    owner = dict(zip(toy.nodes.id, toy.owner, strict=True))
    apart = toy.edges.src.map(owner) + toy.edges.dst.map(owner)
    toy = replace(toy, edges=toy.edges[~apart.isin(["ac", "ca"])])
    return kit.job(toy.parties(), training={"rounds": 1, "validation": 0.0}, **tables)


@pytest.mark.parametrize(("privacy", "kind"), [(SCORES, "scores"), (EXACT, "raw")])
def test_the_ledger_names_a_party_that_a_value_reaches_through_a_neighbour(privacy, kind):
    direct = set()
    result = fedweave.run(
        in_a_line(privacy=privacy), observer=lambda to, sender, message: direct.add((sender, message.kind, to))
    )
    assert ("a", kind, "c") not in direct
    assert {one.to for one in result.parties["a"].disclosed if one.kind == kind} == {"b", "c"}


def test_a_gossiping_peer_without_labels_hands_its_neighbours_weights_on():
    training = {"rounds": 2, "strategy": "gossip", "peer_graph": [list(pair) for pair in ("ab", "bc", "cd", "de")]}
    disclosed = fedweave.run(small_job(5, "b", training=training, **PEERS)).parties["a"].disclosed
    assert {one.to for one in disclosed if one.kind == "update" and "own model weights" in one.topics} == {"b", "c"}
