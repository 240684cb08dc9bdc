import threading

import pytest
import torch

from fedweave.comm.disclosure import Kind
from fedweave.engines.local import run_local
from fedweave.errors import DisclosureError, PartyGoneError, ProtocolError
from fedweave.names import COORDINATOR


def greet(link):
    link.send(COORDINATOR, Kind.SEALED, "hello", {"name": link.name})


def test_a_deadlock_says_who_waits_for_whom():
    with pytest.raises(ProtocolError, match=r"deadlock: .*a waits for b") as caught:
        run_local({"a": lambda link: link.recv("b", "x"), "b": lambda link: link.recv("a", "x")}, Kind)
    assert "b waits for a" in str(caught.value)


def test_a_role_that_left_is_named_once_its_last_message_has_arrived():
    def coordinator(link):
        first = link.recv("a", "hello")
        with pytest.raises(PartyGoneError, match="coordinator waited for a") as caught:
            link.recv("a", "hello")
        return first, caught.value.gone

    results = run_local({COORDINATOR: coordinator, "a": greet}, Kind, delays={"a": 9}).results
    assert results[COORDINATOR] == ({"name": "a"}, ["a"])


def test_the_clock_jumps_to_arrivals_and_deadlines():
    def party(link):
        link.recv_any([COORDINATOR], "never sent", 5000)
        greet(link)

    def coordinator(link):
        events = []
        for deadline in (60, None, 6000, 9000):
            arrival = link.recv_any("ab", "hello", deadline)
            events.append((arrival and arrival[0], link.now()))
        return events

    results = run_local({COORDINATOR: coordinator, "a": party, "b": party}, Kind, delays={"a": 3000, "b": 10}).results
    assert results[COORDINATOR] == [(None, 60), ("b", 5010), (None, 6000), ("a", 8000)]


def test_each_role_and_the_caller_keep_their_own_random_state():
    def party(link):
        torch.manual_seed(ord(link.name))
        (peer,), drawn = link.peers, []
        for _ in range(3):
            drawn.append(torch.rand(1).item())
            link.send(peer, Kind.SEALED, "turn", {})
            link.recv(peer, "turn")
        return drawn

    before = torch.get_rng_state()
    results = run_local(dict.fromkeys("ab", party), Kind).results
    assert torch.equal(torch.get_rng_state(), before)
    for name, drawn in results.items():
        generator = torch.Generator().manual_seed(ord(name))
        assert drawn == [torch.rand(1, generator=generator).item() for _ in range(3)]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_the_first_error_ends_every_role(error):
    def fail(link):
        raise error

    with pytest.raises(error):
        run_local({"waits": lambda link: link.recv("fails", "x"), "fails": fail}, Kind)
    assert not {"waits", "fails"} & {thread.name for thread in threading.enumerate()}


def test_a_role_is_held_to_the_allowed_kinds():
    with pytest.raises(DisclosureError, match="'raw'"):
        run_local({"a": lambda link: link.send(COORDINATOR, Kind.RAW, "x", {})}, [Kind.SEALED])
