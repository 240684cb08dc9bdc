"""Mailboxes over an in-memory network that loses, repeats and reorders packets."""

import random
import threading
import time
import tracemalloc
from collections import deque
from concurrent.futures import Future
from dataclasses import replace

import pytest

from fedweave.engines.mailbox import Departure, Mailbox, MailboxSettings, StoppedError, packets
from fedweave.engines.mailbox.packets import Answer, Record, Topic
from fedweave.errors import InputError, PartyGoneError, ProtocolError, RefusalError
from fedweave.names import COORDINATOR

PARTIES = ("a", "b", "c")
ROLES = (COORDINATOR, *PARTIES)
PATIENT = MailboxSettings(timeout=30, start_timeout=30, piece_size=1000)
HASTY = replace(PATIENT, timeout=0.6)


class Wire:
    """One role's carrier."""

    def __init__(self, network, sender):
        self.network, self.sender = network, sender
        self.random = random.Random(f"{network.seed} {sender}")
        self.sent = []

    def send(self, to, packet, patience):
        network, faults = self.network, self.network.faults
        self.sent.append((to, packet))
        if {self.sender, to} & network.cut:
            time.sleep(min(patience, 0.05))
            return None
        if self.random.random() < faults:
            raise ConnectionResetError
        if self.random.random() < faults:
            old_to, old_packet = self.random.choice(self.sent)
            network.mailboxes[old_to].deliver(self.sender, old_packet)
        if len(packet) > network.widest:
            return None
        answer = network.mailboxes[to].deliver(self.sender, packet)
        return None if self.random.random() < faults else answer


class Network:
    def __init__(self, settings=PATIENT, *, faults=0.0, seed=0, widest=1 << 30, **coordinator):
        self.faults, self.seed, self.widest, self.cut = faults, seed, widest, set()
        self.wires = {role: Wire(self, role) for role in ROLES}
        self.mailboxes = {
            role: Mailbox(role, PARTIES, self.wires[role], settings, **(coordinator if role == COORDINATOR else {}))
            for role in ROLES
        }

    def run(self, roles):
        """What each role returned or raised."""

        def play(role):
            try:
                with self.mailboxes[role] as mailbox:
                    result = roles[role](mailbox)
            except Exception as error:
                result = error
            results[role].set_result(result)

        results = {role: Future() for role in roles}
        for role in roles:
            threading.Thread(target=play, args=[role], daemon=True).start()
        return {role: result.result(timeout=60) for role, result in results.items()}


def everyone(role):
    return dict.fromkeys(ROLES, role)


def idle(mailbox):
    return None


def drain(mailbox, sender):
    """All that a role sent before it left."""
    frames = []
    try:
        while True:
            frames.append(mailbox.receive([sender], None)[1])
    except PartyGoneError as error:
        return frames, error.gone, mailbox.departures()[sender]


def frames_between(sender, receiver):
    generator = random.Random(sender + receiver)
    return [generator.randbytes(size) for size in (0, 1, 999, 1000, 1001, 2000, 5500, 3, 3, 0)]


def exchange(mailbox):
    others = [role for role in ROLES if role != mailbox.name]
    for other in others:
        for frame in frames_between(mailbox.name, other):
            mailbox.send(other, frame)
    received = {other: [] for other in others}
    for _ in range(10 * len(others)):
        sender, frame = mailbox.receive(others, None)
        received[sender].append(frame)
    return received


EXCHANGED = {role: {other: frames_between(other, role) for other in ROLES if other != role} for role in ROLES}


@pytest.mark.parametrize("seed", range(4))
def test_frames_arrive_once_and_in_order_on_a_bad_network(seed):
    network = Network(replace(PATIENT, timeout=3), faults=0.2, seed=seed)
    assert network.run(everyone(exchange)) == EXCHANGED


def test_the_tap_sees_every_frame_of_the_job():
    seen = {role: {other: [] for other in ROLES if other != role} for role in ROLES}
    Network(tap=lambda sender, receiver, frame: seen[receiver][sender].append(frame)).run(everyone(exchange))
    assert seen == EXCHANGED


def test_an_outage_shorter_than_the_timeout_loses_nothing():
    network = Network()

    def cut_off(mailbox):
        network.cut.add("a")
        threading.Timer(0.5, network.cut.clear).start()
        return exchange(mailbox)

    assert network.run(everyone(exchange) | {"a": cut_off}) == EXCHANGED


def test_ten_megabytes_cross_in_pieces_of_one():
    model = random.Random(0).randbytes(10_000_000)
    network = Network(replace(PATIENT, piece_size=1_000_000))
    results = network.run(everyone(idle) | {"a": lambda m: m.send("b", model), "b": lambda m: drain(m, "a")})
    assert results["b"] == ([model], ["a"], Departure("", 0))
    assert max(len(packet) for wire in network.wires.values() for _, packet in wire.sent) < 1_003_000


def test_a_message_over_the_limit_is_refused_before_it_is_sent():
    network = Network(replace(PATIENT, message_limit=5000))

    def send(mailbox):
        mailbox.send("b", bytes(5000))
        mailbox.send("b", bytes(5001))

    results = network.run(everyone(idle) | {"a": send, "b": lambda m: drain(m, "a")})
    assert isinstance(results["a"], RefusalError)
    assert all(part in str(results["a"]) for part in ("5,001 bytes", "5,000 bytes", "federation.message_limit"))
    assert results["b"] == ([bytes(5000)], ["a"], Departure("stopped on an error", 2))


def packet_of(*records):
    return packets.pack(0, deque(records), 1 << 20)


@pytest.mark.parametrize(
    ("packet", "reason"),
    [
        (b"", "malformed"),
        (b"\x07" + bytes(8), "version 7"),
        (packets.HEARTBEAT + b"\x00", "malformed"),
        (packets.HEARTBEAT + bytes(10_000), "federation.piece_size"),
        (packet_of(Record(Topic.PIECE, 1, 0, 5, b"hello"))[:-1], "malformed"),
        (packet_of(Record(9, 1, 0, 0)), "malformed"),
        (packet_of(Record(Topic.PIECE, 1, 4, 0)), "malformed"),
        (packet_of(Record(Topic.PIECE, 1, 0, 1001, bytes(1001))), "malformed"),
        (packet_of(Record(Topic.PIECE, 1, 0, 1 << 60, bytes(1000))), "federation.message_limit"),
        (packet_of(Record(Topic.PIECE, 1, 2, 1 << 30, b"short")), "does not fit"),
        (packet_of(Record(Topic.PIECE, 1, 0, 1 << 30, bytes(1000)), Record(Topic.PIECE, 1, 0, 0)), "does not fit"),
        (packet_of(Record(Topic.PIECE, 1, 1, 0)), "does not fit"),
        (packet_of(Record(Topic.PIECE, 2, 0, 0)), "out of place"),
        (packet_of(Record(Topic.LOST, 1)), "out of place"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_packet_costs_its_sender_its_place_and_no_memory(packet, reason):
    mailbox = Network().mailboxes[COORDINATOR]
    tracemalloc.start()
    answer = Answer.decode(mailbox.deliver("a", packet))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert reason in answer.dismissal
    assert drain(mailbox, "a") == ([], ["a"], Departure(answer.dismissal, None))
    assert list(mailbox.departures()) == ["a"]


def test_a_stranger_gets_no_answer_and_cannot_be_addressed():
    mailbox = Network().mailboxes[COORDINATOR]
    assert mailbox.deliver("stranger", packets.HEARTBEAT) is None
    with pytest.raises(ProtocolError, match="not another role"):
        mailbox.send("stranger", b"")


@pytest.mark.parametrize("slow", ["a", COORDINATOR])
def test_a_role_whose_step_takes_three_timeouts_is_kept(slow):
    def dawdle(mailbox):
        time.sleep(3 * HASTY.timeout)
        return exchange(mailbox)

    assert Network(HASTY).run(everyone(exchange) | {slow: dawdle}) == EXCHANGED


def test_a_silent_party_is_gone_for_all_and_is_told_so_when_it_returns():
    network = Network(HASTY)
    returned, told = threading.Event(), threading.Event()

    def vanish(mailbox):
        mailbox.send("b", b"last words")
        mailbox.receive(["b"], None)
        network.cut.add("a")
        returned.wait(30)
        network.cut.clear()
        try:
            return drain(mailbox, COORDINATOR)[0], mailbox.departures()["a"]
        finally:
            told.set()

    def listen(mailbox):
        first = mailbox.receive(["a"], None)
        mailbox.send("a", b"heard")
        rest = drain(mailbox, "a")
        mailbox.send("a", b"discarded")
        returned.set()
        return first, rest

    def coordinate(mailbox):
        told.wait(30)
        return drain(mailbox, "a")

    network.mailboxes["a"].settings = replace(PATIENT, timeout=8)
    results = network.run({COORDINATOR: coordinate, "a": vanish, "b": listen, "c": idle})
    silent = Departure("was silent for 0.6 s", None)
    assert results["b"] == (("a", b"last words"), ([], ["a"], silent))
    assert results[COORDINATOR] == ([], ["a"], silent)
    assert results["a"] == ([], silent)


def test_parties_that_lose_the_coordinator_stop_waiting_for_anyone():
    network = Network(HASTY)
    all_started = threading.Barrier(len(ROLES), action=lambda: network.cut.add(COORDINATOR))

    def wait(mailbox):
        all_started.wait(30)
        return drain(mailbox, COORDINATOR if mailbox.name == "a" else "a")

    results = network.run(everyone(wait))
    assert results["a"] == ([], [COORDINATOR], Departure("was silent for 0.6 s", None))
    assert results["b"] == ([], ["a"], Departure("is out of reach", None))


def test_parties_that_never_show_up_are_gone_from_the_start():
    network = Network(replace(PATIENT, start_timeout=1, timeout=4), absent=["c"])
    results = network.run({COORDINATOR: Mailbox.departures, "a": Mailbox.departures})
    for departures in results.values():
        assert departures["b"] == Departure("did not show up within 1 s", None)
        assert departures["c"] == Departure("could not be reached when the job started", None)


def test_a_party_gives_up_on_a_coordinator_that_never_shows_up():
    network = Network(replace(HASTY, start_timeout=0.3))
    network.cut.add(COORDINATOR)
    assert network.run({"a": lambda m: drain(m, COORDINATOR)})["a"][2].reason == "did not show up within 0.3 s"


def test_a_line_that_carries_only_heartbeats_is_given_up():
    network = Network(HASTY, widest=500)
    roles = {COORDINATOR: lambda m: m.send("a", bytes(900)), "a": lambda m: drain(m, "b"), "b": lambda m: drain(m, "a")}
    assert "takes no message" in network.run(roles | {"c": idle})["b"][2].reason


def test_only_a_public_reason_travels():
    def fail(mailbox):
        raise ValueError("account 007")

    def refuse(mailbox):
        mailbox.close("does not allow \x1b[1mscores" + "!" * 5000, 2)
        raise InputError("account 007")

    network = Network()
    results = network.run(everyone(idle) | {"a": fail, "b": refuse, "c": lambda m: [drain(m, "a"), drain(m, "b")]})
    failed, refused = (departure for *_, departure in results["c"])
    assert failed == Departure("stopped on an error", 1)
    assert refused == Departure("does not allow  [1mscores".ljust(packets.REASON_BYTES, "!"), 2)
    assert not any(b"account" in packet for wire in network.wires.values() for _, packet in wire.sent)


def test_a_coordinator_that_has_finished_goes_on_relaying():
    def late(mailbox):
        drain(mailbox, COORDINATOR)
        mailbox.send("b", b"late")

    results = Network().run(everyone(idle) | {"a": late, "b": lambda m: drain(m, "a")})
    assert results["b"] == ([b"late"], ["a"], Departure("", 0))


def test_a_coordinator_that_fails_ends_the_job_for_all():
    def fail(mailbox):
        mailbox.send("c", b"flushed")
        mailbox.close("found too few parties", 3)

    waits = {"a": lambda m: drain(m, "b"), "b": lambda m: drain(m, "a"), "c": lambda m: drain(m, COORDINATOR)}
    results = Network().run({COORDINATOR: fail, **waits})
    assert results["a"] == ([], ["b"], Departure("is out of reach", None))
    assert results["c"] == ([b"flushed"], [COORDINATOR], Departure("found too few parties", 3))


def test_receive_returns_nothing_at_the_deadline():
    mailbox = Network().mailboxes["a"]
    deadline = mailbox.now() + 0.05
    assert mailbox.receive(["b"], deadline) is None
    assert mailbox.now() >= deadline


@pytest.mark.parametrize("role", [COORDINATOR, "a"])
def test_an_abort_ends_the_wait_at_the_start_and_for_a_frame(role):
    network = Network()
    network.cut.add(role)
    threading.Timer(0.1, network.mailboxes[role].abort).start()
    assert isinstance(network.run({role: lambda m: m.receive(["b"], None)})[role], StoppedError)


def test_settings_out_of_range_are_all_named():
    with pytest.raises(InputError) as raised:
        MailboxSettings(timeout=float("nan"), piece_size=0)
    assert [problem.split(":")[0] for problem in raised.value.problems] == [
        "federation.timeout",
        "federation.piece_size",
    ]
