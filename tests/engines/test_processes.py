"""The engine that forks, against the one that does not."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import numpy as np
import psutil
import pytest
import torch

from fedweave.comm.disclosure import Gate, Kind
from fedweave.core.ledgers import traffic
from fedweave.engines.local import run_local
from fedweave.engines.processes import Errand, Group, run_in_processes
from fedweave.errors import (
    DisclosureError,
    DivergenceError,
    FedweaveError,
    InputError,
    PartyGoneError,
    ProtocolError,
)
from fedweave.names import COORDINATOR

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children()
    yield
    assert [one for one in psutil.Process().children() if one not in before] == []


def forked(party, coordinator, groups=("ab", "c"), allowed=Kind, errand=None, gates=None):
    roles = dict.fromkeys(sorted("".join(groups)), party) | {COORDINATOR: coordinator}
    gates = gates or {name: Gate(name, allowed) for name in roles}
    groups = [Group(list(names), nullcontext()) for names in groups]
    return run_in_processes(roles, groups, gates, errand or Errand(print), pair_keys=True)


def wait_for_all(link):
    return {name: link.recv(name, "done") for name in link.parties}


def wait_in_vain(link):
    link.recv(COORDINATOR, "never sent")


@pytest.mark.parametrize("seed", range(3))
def test_random_traffic_arrives_and_is_entered_as_on_threads(seed):
    names = [*"abcd", COORDINATOR]
    rng = np.random.default_rng(seed)
    # Some frames are far larger than a socket's buffer, and all are sent before any is read.
    script = [(*rng.choice(names, 2, replace=False).tolist(), int(10 ** rng.uniform(0, 6))) for _ in range(60)]

    def role(link):
        torch.manual_seed(names.index(link.name))
        for number, (sender, to, size) in enumerate(script):
            if sender == link.name:
                link.send(to, Kind.SCORES, "numbers", {"values": np.full(size, number, np.uint8)})
        link.disclose([(Kind.TOTALS, "a")], "an opening", 8)
        heard = []
        for sender in (sender for sender, to, _ in script if to == link.name):
            values = link.recv(sender, "numbers")["values"]
            heard.append([len(values), int(values.sum()), torch.rand(()).item()])
        return {"heard": heard}

    expected = run_local(dict.fromkeys(names, role), Kind)
    outcome = forked(role, role, ("ac", "b", "d"))
    assert outcome.results == expected.results
    assert traffic(outcome.gates) == traffic(expected.gates)


def test_each_group_has_a_process_and_secrets_of_its_own():
    def party(link):
        return {"process": os.getpid(), "secrets": sorted(one.hex() for one in link.secrets.values())}

    results = forked(party, lambda _: os.getpid()).results
    assert results[COORDINATOR] == os.getpid()
    assert results["a"]["process"] == results["b"]["process"]
    assert len({os.getpid(), results["a"]["process"], results["c"]["process"]}) == 3
    assert len({secret for name in "abc" for secret in results[name]["secrets"]}) == 3


def test_groups_work_at_the_same_time(tmp_path):
    def party(link):
        (tmp_path / link.name).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.001)
        return {"saw": sorted(path.name for path in tmp_path.iterdir())}

    assert forked(party, id, ("a", "b")).results["a"] == {"saw": ["a", "b"]}


def test_every_role_learns_that_another_has_left_after_its_last_message():
    def role(link):
        if link.name == "a":
            for to in (*link.peers, COORDINATOR):
                link.send(to, Kind.SEALED, "last", {"word": to})
            return {}
        last = link.recv("a", "last")
        with pytest.raises(PartyGoneError):
            link.recv("a", "last")
        if link.name != COORDINATOR:
            with pytest.raises(PartyGoneError):
                wait_in_vain(link)
        return last

    results = forked(role, role).results
    assert results == {"a": {}} | {name: {"word": name} for name in ("b", "c", COORDINATOR)}


def test_an_errand_is_done_in_the_callers_process():
    done = []
    errand = Errand(lambda: done.append(os.getpid()))
    forked(lambda _: errand() or {}, id, errand=errand)
    assert done == [os.getpid()] * 3


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (InputError(["one", "two\nlines"]), InputError, "one\ntwo\nlines"),
        (DivergenceError("too far"), DivergenceError, "too far"),
        (PartyGoneError("c", ["a"]), ProtocolError, "c waited for a, which left the run"),
        (PermissionError(13, "denied"), OSError, "[Errno 13] denied"),
        (KeyError("x"), RuntimeError, "KeyError: 'x'"),
    ],
)
def test_a_partys_error_ends_the_run(error, kind, text):
    def party(link):
        if link.name == "c":
            raise error
        wait_in_vain(link)

    with pytest.raises(kind) as caught:
        forked(party, wait_for_all)
    assert (type(caught.value), str(caught.value)) == (kind, text)
    assert getattr(caught.value, "problems", None) == getattr(error, "problems", None)
    assert "in party" in str(caught.value.__cause__)


def test_the_gate_refuses_before_anything_leaves():
    heard = []
    gates = {name: Gate(name, [Kind.SEALED]) for name in (*"abc", COORDINATOR)}
    with pytest.raises(DisclosureError, match="may not disclose 'raw'"):
        forked(
            lambda link: link.send(COORDINATOR, Kind.RAW, "done", {}),
            lambda link: heard.append(wait_for_all(link)),
            gates=gates,
        )
    assert not heard
    assert {kind for gate in gates.values() for kind, _ in gate.ledger} == {Kind.SEALED}


def test_a_killed_process_is_named():
    def party(link):
        if link.name == "c":
            os.kill(os.getpid(), signal.SIGKILL)
        wait_in_vain(link)

    with pytest.raises(FedweaveError, match=r"the process of c was ended.*training.threads = 1"):
        forked(party, wait_for_all)


def test_the_coordinators_error_ends_parties_that_are_at_work():
    def party(link):
        link.send(COORDINATOR, Kind.SEALED, "done", {})
        time.sleep(600)

    def coordinator(link):
        wait_for_all(link)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        forked(party, coordinator, ("a", "b"))


def test_a_frame_within_a_group_is_entered_though_the_run_fails(tmp_path):
    def party(link):
        if link.name == "a":
            link.send("b", Kind.SCORES, "rows", {})
            wait_in_vain(link)
        link.recv("a", "rows")
        (tmp_path / "heard").touch()
        time.sleep(600)

    def coordinator(_):
        patience = time.monotonic() + 60
        while not (tmp_path / "heard").exists() and time.monotonic() < patience:
            time.sleep(0.001)
        raise InputError("enough")

    gates = {name: Gate(name, Kind) for name in ("a", "b", COORDINATOR)}
    with pytest.raises(InputError):
        forked(party, coordinator, ["ab"], gates=gates)
    assert (Kind.SCORES, "b") in gates["a"].ledger


@pytest.mark.parametrize("engine", ["threads", "processes"])
def test_an_interrupted_run_ends_only_when_its_roles_have_unwound(engine):
    saved = []

    def coordinator(link):
        try:
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
            link.recv("a", "never sent")
        finally:
            time.sleep(0.05)
            saved.append("the ledger")

    with pytest.raises(KeyboardInterrupt):
        if engine == "threads":
            run_local({COORDINATOR: coordinator, "a": wait_in_vain}, Kind, pair_keys=False)
        else:
            forked(wait_in_vain, coordinator)
    assert saved == ["the ledger"]


@pytest.fixture
def restarted_waits():
    """As RDKit leaves a process after its first search for a substructure."""
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.siginterrupt(signal.SIGINT, True)


@pytest.mark.parametrize("engine", ["threads", "processes"])
def test_ctrl_c_stops_a_run_though_it_ends_no_wait(engine, restarted_waits):
    rounds = []

    def party(link):
        while not link.recv(COORDINATOR, "round")["last"]:
            link.send(COORDINATOR, Kind.SCHEMA, "done", {})

    def coordinator(link):
        for number in range(500):
            time.sleep(0.02)
            if number == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            link.send_each(link.parties, Kind.SCHEMA, "round", {"last": False})
            wait_for_all(link)
            rounds.append(number)
        link.send_each(link.parties, Kind.SCHEMA, "round", {"last": True})

    with pytest.raises(KeyboardInterrupt):
        if engine == "threads":
            run_local({COORDINATOR: coordinator, "a": party}, Kind, pair_keys=False)
        else:
            forked(party, coordinator)
    assert 3 <= len(rounds) < 500


def test_a_deadline_is_refused():
    with pytest.raises(ProtocolError, match="coordinator has set a deadline"):
        forked(wait_in_vain, lambda link: link.recv_any(link.parties, "done", 5.0))


_BUSY_FOR_GOOD = """
import contextlib, os, subprocess
from fedweave.comm.disclosure import Gate
from fedweave.engines.processes import Errand, Group, run_in_processes

def party(link):
    worker = subprocess.Popen(["sleep", "100"])
    os.write(1, b"%d\\n" % os.getpid())
    while True:
        pass

roles = {"a": party, "b": party, "coordinator": lambda link: link.recv("a", "never sent")}
groups = [Group([name], contextlib.nullcontext()) for name in "ab"]
run_in_processes(roles, groups, {name: Gate(name, []) for name in roles}, Errand(print), pair_keys=False)
"""


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_no_process_outlives_the_callers(ending):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _BUSY_FOR_GOOD], stdout=pipe, stderr=pipe) as caller:
        assert len({int(caller.stdout.readline()) for _ in "ab"} - {caller.pid}) == 2
        caller.send_signal(signal.Signals[ending])
        # The pipes close only when every process that inherited them has ended.
        _, said = caller.communicate(timeout=60)
    assert said.count(b"KeyboardInterrupt") == (ending == "SIGINT")
