"""Party-to-party messages through a relay that misbehaves, and the gate in front of them."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from fedweave.comm import wire
from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import SESSION_KEYS, Link
from fedweave.crypto.keys import Identity, KeyPair, Trust
from fedweave.errors import DisclosureError, IdentityError, ProtocolError
from fedweave.names import COORDINATOR

PARTIES = "abc"


class Relay:
    """Passes on whatever `tamper` makes of each frame."""

    def __init__(self, tamper=lambda sender, to, frame: [frame], allowed=Kind, hosts=()):
        self.tamper, self.queues, self.lock = tamper, defaultdict(SimpleQueue), threading.Lock()
        self.gates = {name: Gate(name, allowed) for name in PARTIES}
        self.links = {name: Link(self.gates[name], PARTIES, Port(self, name), hosts=hosts) for name in PARTIES}
        self.identities = {name: Identity() for name in PARTIES}

    def queue(self, sender, to):
        with self.lock:
            return self.queues[sender, to]

    def connect(self):
        fingerprints = {name: identity.fingerprint for name, identity in self.identities.items()}
        with ThreadPoolExecutor(len(PARTIES)) as pool:
            trusts = [Trust(self.identities[name], fingerprints, "job") for name in PARTIES]
            list(pool.map(Link.connect, self.links.values(), trusts))
        return self

    def intercept(self, sender, to, **payload):
        self.links[sender].send(to, Kind.SCORES, "scores", payload)
        return self.queue(sender, to).get_nowait()


class Port:
    def __init__(self, relay, name):
        self.relay, self.name = relay, name

    def send(self, to, frame):
        for passed in self.relay.tamper(self.name, to, frame):
            self.relay.queue(self.name, to).put(passed)

    def receive(self, senders, deadline):
        (sender,) = senders
        return sender, self.relay.queue(sender, self.name).get(timeout=20)


def between_a_and_b(change):
    return lambda sender, to, frame: change(frame) if (sender, to) == ("a", "b") else [frame]


def test_the_relay_reads_nothing_and_the_ledger_has_the_true_size():
    relay = Relay().connect()
    frame = relay.intercept("a", "b", text="account 007")
    assert b"007" not in frame and b"scores" not in frame
    assert relay.gates["a"].ledger[Kind.SCORES, "b"].bytes == len(frame)
    assert "scores" in relay.gates["a"].ledger[Kind.SEALED, COORDINATOR].topics
    relay.queue("a", "b").put(frame)
    assert relay.links["b"].recv("a", "scores") == {"text": "account 007"}


def test_no_tag_travels_in_clear_once_keys_are_agreed():
    relay = Relay().connect()
    relay.links["a"].send("b", Kind.SEALED, SESSION_KEYS, {"text": "account 007"})
    assert b"007" not in relay.queue("a", "b").get_nowait()


def test_nothing_goes_to_a_party_before_keys_are_agreed():
    relay = Relay()
    with pytest.raises(ProtocolError, match="no key"):
        relay.links["a"].send("b", Kind.SCORES, "scores", {})
    assert relay.queue("a", "b").empty()


@pytest.mark.parametrize("signed", [False, True])
def test_a_substituted_session_key_is_refused(signed):
    def substitute(frame):
        key = KeyPair().public
        own = Trust(Identity(), {}, "job").vouch(key, "session", "a", "b")
        payload = own if signed else wire.decode(frame).payload | {"key": key.hex()}
        return [wire.encode(Kind.SEALED, SESSION_KEYS, payload)]

    with pytest.raises(IdentityError, match="in the name of a"):
        Relay(between_a_and_b(substitute)).connect()


def test_a_message_slipped_in_before_the_key_is_refused():
    forged = wire.encode(Kind.SCORES, "scores", {"text": "from the relay"})
    with pytest.raises(ProtocolError, match="before its key"):
        Relay(between_a_and_b(lambda frame: [forged, frame])).connect()


@pytest.mark.parametrize("fault", ["altered", "replayed", "skipped", "redirected", "reflected", "renamed", "plain"])
def test_a_frame_that_the_relay_has_meddled_with_is_refused(fault):
    relay = Relay().connect()
    first, second = (relay.intercept("a", "b", number=number) for number in (1, 2))
    if fault == "replayed":
        relay.queue("a", "b").put(first)
        assert relay.links["b"].recv("a", "scores") == {"number": 1}
    sender, to, frame = {
        "altered": ("a", "b", bytes([first[0] ^ 1]) + first[1:]),
        "replayed": ("a", "b", first),
        "skipped": ("a", "b", second),
        "redirected": ("a", "c", first),
        "reflected": ("b", "a", first),
        "renamed": ("c", "b", first),
        "plain": ("a", "b", wire.encode(Kind.SCORES, "scores", {})),
    }[fault]
    relay.queue(sender, to).put(frame)
    with pytest.raises(ProtocolError, match="altered, repeated or misdirected"):
        relay.links[to].recv(sender, "scores")


def test_messages_wait_by_tag_and_keep_their_order():
    links = Relay().connect().links
    for number, tag in enumerate("xyxy"):
        links["a"].send("b", Kind.SEALED, tag, {"number": number})
    assert [links["b"].recv("a", tag)["number"] for tag in "yyxx"] == [1, 3, 0, 2]


@pytest.mark.parametrize(("kind", "onward"), [(Kind.RAW, []), (Kind.SEALED, [(Kind.RAW, "b")])])
def test_a_refused_message_is_neither_sent_nor_entered(kind, onward):
    relay = Relay(allowed=[Kind.SEALED])
    with pytest.raises(DisclosureError, match="a may not disclose 'raw'"):
        relay.links["a"].send(COORDINATOR, kind, "vectors", {"x": np.ones(3)}, onward=onward)
    assert relay.queue("a", COORDINATOR).empty()
    assert (relay.gates["a"].ledger, relay.gates["a"].bytes_sent) == ({}, 0)


def test_the_party_at_which_the_coordinator_sits_learns_what_it_does():
    relay = Relay(hosts=["c"])
    for name in "ac":
        relay.links[name].send(COORDINATOR, Kind.UPDATE, "update", {})
    assert set(relay.gates["a"].ledger) == {(Kind.UPDATE, COORDINATOR), (Kind.UPDATE, "c")}
    assert set(relay.gates["c"].ledger) == {(Kind.UPDATE, COORDINATOR)}
