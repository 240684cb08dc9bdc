"""Secure sums against plain ones, with and without drop-outs, and what each enters in the ledger."""

from contextlib import suppress
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.peers import among_peers
from fedweave.comm.quorum import MASK_KEYS, UNMASKING, VECTORS, Quorum, _hides
from fedweave.comm.sums import SecureSum
from fedweave.crypto.keys import KeyPair
from fedweave.crypto.neighbours import Circle, joint_seed
from fedweave.crypto.rings import RING64, WIDE
from fedweave.engines.local import run_local
from fedweave.errors import DisclosureError, IdentityError, PartyGoneError, ProtocolError, RangeError
from fedweave.names import COORDINATOR

STEPS = (MASK_KEYS, VECTORS, UNMASKING)
VALUES = {name: np.array([10.0**power, -1]) for power, name in enumerate("abcde")}


class Left(Exception):
    pass


def before_sending(link, hook):
    """`hook(to, tag, payload)` gives the payload to send."""
    send = link.send
    link.send = lambda to, kind, tag, payload, **more: send(to, kind, tag, hook(to, tag, payload), **more)


def one_round(values, threshold, *, leaves=None, tamper=None, rounds=1, sum_of=None, **engine):
    """The last round's total and members, and the gates. `leaves` has, by party, the message it never sends."""
    one = sum_of or SecureSum("update", list(values))

    def party(link):
        def leave(to, tag, payload):
            if (leaves or {}).get(link.name) == tag:
                raise Left
            return payload

        before_sending(link, leave)
        quorum = Quorum(threshold)
        with suppress(Left):
            for number in range(rounds):
                quorum.contribute(link, [(one, values[link.name])], number)

    def coordinator(link):
        if tamper:
            before_sending(link, tamper)
        return [Quorum(threshold).collect(link, link.parties, [one]) for _ in range(rounds)][-1]

    outcome = run_local(dict.fromkeys(values, party) | {COORDINATOR: coordinator}, Kind, **engine)
    totals, members = outcome.results[COORDINATOR]
    return totals["update"], members, outcome.gates


def told(gate):
    return {to: kind for kind in Kind for entered, to in gate.ledger if entered is kind is not Kind.SEALED}


@pytest.mark.parametrize(("threshold", "gone"), [(None, []), (11, []), (11, [3, 19])])
def test_twenty_parties_with_wide_weights_give_the_weighted_mean_of_those_who_stay(threshold, gone):
    rng, weights = np.random.default_rng(0), np.logspace(0, 7, 20).round()
    values = rng.choice([-1000, -1e-6, 0, 9, 1000], (20, 30))
    names, shares = [f"p{number}" for number in range(20)], weights / weights.sum()
    leaves = {names[number]: VECTORS for number in gone}
    total, members, _ = one_round(dict(zip(names, values * shares[:, None], strict=True)), threshold, leaves=leaves)
    stay = [number for number in range(20) if number not in gone]
    assert members == [names[number] for number in stay]
    exact = [sum(Fraction(column[k]) * int(weights[k]) for k in stay) / int(weights[stay].sum()) for column in values.T]
    # Half a last bit for each party, and as much again for the floating-point weighting.
    bound = 20 * 2.0**-40 / shares[stay].sum()
    np.testing.assert_allclose(total / shares[stay].sum(), np.array(exact, float), rtol=0, atol=bound)


@pytest.mark.parametrize("threshold", [None, 3])
@pytest.mark.parametrize("value", [np.nan, 1000 * 1e7])
def test_a_value_that_does_not_fit_is_refused_before_anything_of_it_leaves(threshold, value):
    gate = Gate("b", Kind)
    with pytest.raises(RangeError):
        one_round(VALUES | {"b": np.array([0, value])}, threshold, gates={"b": gate})
    assert {topic for entry in gate.ledger.values() for topic in entry.topics} == {"public keys"}


@pytest.mark.parametrize("ring", [RING64, WIDE])
@pytest.mark.parametrize("first", STEPS)
@pytest.mark.parametrize("second", STEPS)
def test_two_may_leave_at_any_steps(ring, first, second):
    leaves, seen = {"a": first, "d": second}, []
    total, members, gates = one_round(
        VALUES, 3, leaves=leaves, sum_of=SecureSum("update", list(VALUES), ring), observer=lambda *one: seen.append(one)
    )
    assert members == [name for name in VALUES if leaves.get(name, UNMASKING) == UNMASKING]
    assert total.tolist() == sum(VALUES[name] for name in members).tolist()
    assert all(told(gates[name])[COORDINATOR] is Kind.TOTALS for name in members)
    answers = [sender for to, sender, message in seen if (to, message.tag) == (COORDINATOR, UNMASKING)]
    assert answers == ["b", "c", "e"]


@pytest.mark.parametrize("step", STEPS)
def test_below_the_threshold_nothing_is_opened(step):
    with pytest.raises(PartyGoneError, match="too few remain") as caught:
        one_round(VALUES, 3, leaves=dict.fromkeys("bde", step))
    assert caught.value.gone == list("bde")


def test_parties_without_data_do_not_count_as_a_crowd():
    values = VALUES | dict.fromkeys("de", np.zeros(2))
    with pytest.raises(PartyGoneError, match="waited for c"):
        one_round(values, 3, leaves={"c": VECTORS}, sum_of=SecureSum("update", list("abc")))


@pytest.mark.parametrize("arrived", ["ab", "bcd", "abcx"])
def test_a_party_does_not_help_to_open_a_sum_over_too_few_or_the_wrong_ones(arrived):
    def shorten(to, tag, payload):
        return {"arrived": list(arrived)} if (to, tag) == ("a", UNMASKING) else payload

    with pytest.raises(ProtocolError, match="a will not open"):
        one_round(VALUES, 3, tamper=shorten)


CROWD = {f"p{number}": np.array([1.0 + number**2]) for number in range(40)}


def test_forty_parties_open_a_round_that_all_but_the_threshold_have_left():
    leaves = {name: STEPS[number % 3] for number, name in enumerate(list(CROWD)[:19])}
    total, members, _ = one_round(CROWD, 21, leaves=leaves)
    assert members == [name for name in CROWD if leaves.get(name, UNMASKING) == UNMASKING]
    assert total.tolist() == sum(CROWD[name] for name in members).tolist()


def test_a_party_does_not_help_to_open_a_sum_in_which_one_has_no_neighbour():
    keys = {}

    def note_keys(to, sender, message):
        if (to, message.tag) == (COORDINATOR, MASK_KEYS):
            keys[sender] = bytes.fromhex(message.payload["key"])

    def isolate(to, tag, payload):
        near = Circle(keys, joint_seed(keys.values())).neighbours("p0") if tag == UNMASKING else None
        return {"arrived": [name for name in CROWD if name not in near]} if near and to not in near else payload

    with pytest.raises(ProtocolError, match="will not open"):
        one_round(CROWD, 21, tamper=isolate, observer=note_keys)


def test_a_party_does_not_mask_among_too_few():
    def shorten(to, tag, payload):
        return {"adverts": {"b": payload["adverts"]["b"]}} if (to, tag) == ("a", MASK_KEYS) else payload

    with pytest.raises(ProtocolError, match="a will not mask"):
        one_round(VALUES, 3, tamper=shorten)


def test_a_substituted_mask_key_is_refused():
    def substitute(to, tag, payload):
        if (to, tag) == ("a", MASK_KEYS):
            payload["adverts"]["b"][0] = KeyPair().public.hex()
        return payload

    with pytest.raises(IdentityError, match="in the name of b"):
        one_round(VALUES, 3, tamper=substitute)


def test_the_mask_key_of_an_earlier_round_is_refused():
    earliest = {}

    def replay(to, tag, payload):
        return earliest.setdefault(to, payload) if tag == MASK_KEYS else payload

    with pytest.raises(IdentityError, match="not sent by it for this round"):
        one_round(VALUES, 3, tamper=replay, rounds=2)


def test_the_mask_key_of_another_series_with_the_same_round_is_refused():
    one = SecureSum("update", list(VALUES))
    earliest = {}

    def party(link):
        for series in ("validation", "updates"):
            Quorum(3, series).contribute(link, [(one, VALUES[link.name])])

    def coordinator(link):
        before_sending(link, lambda to, tag, sent: earliest.setdefault(to, sent) if tag == MASK_KEYS else sent)
        for _ in range(2):
            Quorum(3).collect(link, link.parties, [one])

    with pytest.raises(IdentityError, match="not sent by it for this round"):
        run_local(dict.fromkeys(VALUES, party) | {COORDINATOR: coordinator}, Kind)


def test_a_party_that_hosts_the_coordinator_bridges_no_gap_in_the_circle():
    names = [f"p{number}" for number in range(50)]
    circle = Circle(names, bytes(32))
    near = set(circle.neighbours("p0"))
    host = max(near, key=lambda name: len({*circle.neighbours(name)} - near))
    members = {*names} - near | {host}
    assert _hides(circle, members, SimpleNamespace(hosts=()))
    assert not _hides(circle, members, SimpleNamespace(hosts=(host,)))


def test_a_party_takes_part_in_a_round_once():
    def party(link):
        quorum = Quorum(None)
        for _ in range(2):
            quorum.contribute(link, [(SecureSum("update", "a"), np.ones(1))], 4)

    with pytest.raises(ProtocolError, match="round 5 again"):
        run_local({"a": party}, Kind)


def test_a_vector_that_the_policy_forbids_to_open_never_leaves():
    # The three without data would be enough to open it.
    values, gate = VALUES | dict.fromkeys("cde", np.zeros(2)), Gate("a", [Kind.SEALED, Kind.TOTALS])
    with pytest.raises(DisclosureError, match="a may not disclose 'update'"):
        one_round(values, 3, sum_of=SecureSum("update", list("ab")), gates={"a": gate})
    assert VECTORS not in gate.ledger[Kind.SEALED, COORDINATOR].topics


def test_two_survivors_learn_each_others_update_and_either_may_refuse():
    values = {name: VALUES[name] for name in "abc"}
    total, _, gates = one_round(values, 2, leaves={"c": VECTORS})
    assert total.tolist() == [11, -2]
    assert (told(gates["a"])["b"], told(gates["a"])[COORDINATOR]) == (Kind.UPDATE, Kind.TOTALS)
    gate = Gate("a", [Kind.SEALED, Kind.TOTALS])
    with pytest.raises(DisclosureError, match="'update'"):
        one_round(values, 2, leaves={"c": VECTORS}, gates={"a": gate})
    assert UNMASKING not in gate.ledger[Kind.SEALED, COORDINATOR].topics


@pytest.mark.parametrize("threshold", [None, 3])
def test_no_masked_word_repeats_between_parties_rounds_or_runs(threshold):
    words = []

    def keep(to, sender, message):
        words.extend(word for one in message.payload.values() if isinstance(one, np.ndarray) for word in one.tolist())

    for _ in range(2):
        one_round(dict.fromkeys(VALUES, np.zeros(4)), threshold, rounds=2, observer=keep)
    assert len(set(words)) == len(words) == 2 * 2 * 5 * 4


T, U = Kind.TOTALS, Kind.UPDATE


@pytest.mark.parametrize(
    ("parties", "contributors", "keys", "hosts", "expected"),
    [
        ("abc", "abc", {}, "", {COORDINATOR: T, "b": T, "c": T}),
        ("ab", "ab", {}, "", {COORDINATOR: T, "b": U}),
        ("a", "a", {}, "", {COORDINATOR: U}),
        ("abc", "ab", {}, "", {COORDINATOR: T, "b": U, "c": T}),
        ("abc", "a", {}, "", {COORDINATOR: U, "b": U, "c": U}),
        ("abc", "bc", {}, "", {}),
        ("ab", "b", {"others_add": True}, "", {COORDINATOR: T, "b": U}),
        ("abc", "abc", {"masked": False}, "", {COORDINATOR: U, "b": T, "c": T}),
        ("abc", "abc", {"masked": False}, "c", {COORDINATOR: U, "b": T, "c": U}),
        ("abc", "ab", {"shared": False}, "", {COORDINATOR: T}),
        ("abc", "ab", {"shared": False}, "b", {COORDINATOR: T, "b": U}),
        ("abc", "ab", {"shared": False}, "c", {COORDINATOR: T, "c": T}),
        ("ab", "ab", {"kind": Kind.ATTENTION}, "", dict.fromkeys([COORDINATOR, "b"], Kind.ATTENTION)),
        ("abc", "abc", {}, "peers", {"b": T, "c": T}),
        ("abc", "ab", {"shared": False}, "peers", {"b": U, "c": T}),
        ("abc", "abc", {"masked": False}, "peers", {"b": U, "c": U}),
    ],
)
def test_the_ledger_of_a_party_names_the_most_that_each_role_learns(parties, contributors, keys, hosts, expected):
    one = SecureSum("update", list(contributors), **keys)

    def party(link):
        link.hosts = link.hosts or tuple(hosts)
        one.contribute(link, VALUES[link.name] * (link.name in contributors))

    if hosts == "peers":
        outcome = run_local(dict.fromkeys(parties, partial(among_peers, party=party, coordinator=one.collect)), Kind)
        total = outcome.results["a"][1]
    else:
        outcome = run_local(dict.fromkeys(parties, party) | {COORDINATOR: one.collect}, Kind)
        total = outcome.results[COORDINATOR]
    assert told(outcome.gates["a"]) == expected
    assert total.tolist() == sum(VALUES[name] for name in contributors).tolist()


def test_data_from_a_party_listed_as_having_none_is_refused():
    with pytest.raises(ProtocolError, match="e has data"):
        one_round(VALUES, None, sum_of=SecureSum("update", list("abcd")))


@pytest.mark.parametrize("vector", [np.zeros(3, np.uint64), np.zeros(2), "text"])
def test_a_vector_of_another_form_is_refused_with_its_sender(vector):
    with pytest.raises(ProtocolError, match=r"^b "):
        SecureSum("update", "ab").add_up([("a", np.zeros(2, np.uint64)), ("b", vector)])
