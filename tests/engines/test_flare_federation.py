"""A server and three sites as real processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from fedweave.engines.flare import authority
from fedweave.engines.flare.kit import AUTHORITY, SUBMITTER, load_kit
from fedweave.engines.flare.order import Order, write_job
from fedweave.engines.flare.process import start_server, start_site
from fedweave.engines.flare.session import ServerUnreachableError, open_session
from fedweave.engines.mailbox import Departure, MailboxSettings
from fedweave.errors import FedweaveError, InputError
from fedweave.names import COORDINATOR

pytest.importorskip("nvflare", reason="needs the flare extra")
pytestmark = pytest.mark.xdist_group("flare")

NUMBERS = {"north": 1, "server": 10, "7": 100}
"""FLARE would misread the last two as names of sites."""
PARTIES = list(NUMBERS)
CLASSES = {"controller": "flare_roles.Coordinator", "executor": "flare_roles.Party"}
TEXT = "{JOB_ID} {HOME} ${PATH} {{ é"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Federation:
    """One party keeps its own key, and all kits are moved to a path with a space before use."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.running = folder, stack, {}
        made = folder / "made"
        authority.create_kits(made, "test", PARTIES, host="127.0.0.1", port=free_port(), own_keys=["north"])
        authority.approve(made / AUTHORITY, authority.request_kit(made / "north", "north"), folder / "grant")
        authority.accept(made / "north", folder / "grant")
        self.kits = made.rename(folder / "our kits")
        for member in [COORDINATOR, *PARTIES]:
            (folder / member).mkdir()
            (folder / member / "number").write_text(str(NUMBERS.get(member)))

    def start(self, member):
        if member in self.running:
            self.running[member].close()
        self.running[member] = stack = self.stack.enter_context(ExitStack())
        start, path = (start_server, "controller") if member == COORDINATOR else (start_site, "executor")
        return stack.enter_context(start(load_kit(self.kits / member), self.folder / member, CLASSES[path]))

    def session(self, member):
        return open_session(load_kit(self.kits / member))

    def outcome(self, session, job):
        phase = session.wait(job, 120).phase
        departures = session.download(job, self.folder / job)
        return phase, {path.name: path.read_text() for path in (self.folder / job).glob("*")}, departures


def submit(session, request, parties=PARTIES, start_timeout=60, **classes):
    settings = MailboxSettings(timeout=5, start_timeout=start_timeout, piece_size=200_000)
    return session.submit({"text": {"path": TEXT}, **request}, parties, settings, **CLASSES | classes)


def check_that_code_and_commands_are_refused(session, folder):
    flare = session._flare
    write_job(folder, Order({}, ("north",), MailboxSettings()), ["north"], **CLASSES)
    (folder / "app/custom").mkdir()
    (folder / "app/custom/extra.py").write_text("")
    state = session.wait(flare.submit_job(str(folder)), 60)
    assert state.phase == "failed"
    eventually(lambda: "BYOC not permitted" in session.state(state.id).detail)
    assert session.download(state.id, folder / "results") == {}
    for command in (flare.get_working_directory, flare.report_resources):
        with pytest.raises(Exception, match="not authorized"):
            command("server")


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("PATH", "")
    with ExitStack() as stack:
        yield Federation(tmp_path, stack)


@pytest.mark.slow
def test_a_federation_outlives_its_members(federation):
    homes = federation.folder
    services = {member: federation.start(member) for member in [COORDINATOR, *PARTIES]}
    with pytest.raises(InputError, match="another process is running from this kit"):
        start_site(services["7"].kit, homes, CLASSES["executor"]).__enter__()

    with federation.session(SUBMITTER) as session:
        # After the first round, one party's job process is killed, and another's whole site.
        first = submit(session, {"hold": True})
        assert eventually(lambda: session.progress(first)) == {"sums": [111], "torch": False}
        orphan = psutil.Process(int((homes / "7/pid").read_text()))
        os.kill(services["7"].pid, signal.SIGKILL)
        os.kill(int((homes / "server/pid").read_text()), signal.SIGKILL)
        eventually(lambda: not is_running(orphan))
        assert session.reachable([*PARTIES, "stranger"]) == ["north", "server"]
        (homes / COORDINATOR / "go on").touch()
        services["7"] = federation.start("7")
        phase, results, departures = federation.outcome(session, first)
        assert (phase, results) == ("completed", {"text.txt": TEXT, "sums.txt": "[111, 2]"})
        silent, done = Departure("was silent for 5 s", None), Departure("", 0)
        assert departures == {"north": done, "server": silent, "7": silent, COORDINATOR: done}

        # Both take part in the next job, in which one party raises, and one that is named has no site.
        request = {"raise": "north", "swap": {"server": "7", "7": "server"}}
        second = submit(session, request, [*PARTIES, "stranger"])
        phase, results, departures = federation.outcome(session, second)
        assert (phase, results["sums.txt"]) == ("completed", "[110, 220]")
        assert departures["north"] == Departure("stopped on an error", 1)
        assert departures["stranger"] == Departure("could not be reached when the job started", None)
        assert "a private value of a party" in services["north"].log.read_text()
        assert "a private value" not in services[COORDINATOR].log.read_text()
        assert (homes / "7/swapped").read_bytes() == b"server" * 100_000
        assert "server 7 600000" in (homes / COORDINATOR / f"{second}.relayed").read_text().splitlines()

        # The server, and a site, each refuse a class that they were not started with.
        at_server = submit(session, {}, ["north"], start_timeout=3, controller="flare_roles.Unlisted")
        at_site = submit(session, {"fail": True}, ["7"], start_timeout=3, executor="flare_roles.UnlistedParty")
        assert federation.outcome(session, at_server) == ("failed", {}, {})
        phase, _, departures = federation.outcome(session, at_site)
        assert (phase, departures[COORDINATOR]) == ("failed", Departure("stopped on an error", 1))
        assert departures["7"] == Departure("did not show up within 3 s", None)
        for member in (COORDINATOR, "7"):
            eventually(lambda member=member: "is not in allow_list" in services[member].log.read_text())
        assert not list(homes.glob("*/unlisted"))
        check_that_code_and_commands_are_refused(session, homes / "job")

        (homes / COORDINATOR / "go on").unlink()
        stopped, cut_short = (submit(session, {"hold": True}, [party]) for party in ("server", "7"))
        eventually(lambda: session.progress(stopped) and session.progress(cut_short))
        session.abort(stopped)
        assert session.wait(stopped, 60).phase == "aborted"
        with pytest.raises(InputError, match="has no job"):
            session.state("00000000-0000-4000-8000-000000000000")

        # A site that is frozen keeps its connection, and is still not reachable.
        os.kill(services["north"].pid, signal.SIGSTOP)
        assert session.reachable(PARTIES) == ["server", "7"]
        os.kill(services["north"].pid, signal.SIGCONT)

        os.kill(services[COORDINATOR].pid, signal.SIGKILL)
        with pytest.raises(ServerUnreachableError):
            session.state(cut_short)

    # With a renewed certificate the server restarts, its sites return, and its own kit can follow the jobs.
    authority.renew(federation.kits / AUTHORITY, COORDINATOR, homes / "grant")
    authority.accept(federation.kits / COORDINATOR, homes / "grant")
    services[COORDINATOR] = federation.start(COORDINATOR)
    with federation.session(COORDINATOR) as session:
        phases = ["completed", "completed", "failed", "failed", "failed", "aborted", "abandoned"]
        assert [state.phase for state in session.jobs()] == phases
        eventually(lambda: session.reachable(PARTIES) == PARTIES)
        assert federation.outcome(session, submit(session, {}))[1]["sums.txt"] == "[111, 222]"
        with pytest.raises(FedweaveError, match="none of the parties"):
            submit(session, {}, ["stranger"])

    leaders = [psutil.Process(service.pid) for service in services.values()]
    feature = leaders + [child for leader in leaders for child in leader.children(recursive=True)]
    federation.stack.close()
    eventually(lambda: not any(map(is_running, feature)))


SERVE = """
import pathlib, sys
from fedweave.engines.flare import kit, process
with process.start_server(kit.load_kit(pathlib.Path(sys.argv[1])), pathlib.Path(), "roles.Coordinator") as service:
    print(service.pid, flush=True)
    service.wait(120)
"""


def test_a_server_ends_with_the_process_that_started_it_and_starts_again(tmp_path):
    kits = authority.create_kits(tmp_path, "test", ["north"], host="localhost", port=free_port())
    for number, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 128 + signal.SIGTERM)]:
        with subprocess.Popen([sys.executable, "-c", SERVE, kits[COORDINATOR].folder], stdout=subprocess.PIPE) as owner:
            server = psutil.Process(int(owner.stdout.readline()))
            listening = {link.laddr.ip for link in server.net_connections() if link.status == psutil.CONN_LISTEN}
            owner.send_signal(number)
        assert (owner.returncode, listening) == (status, {"127.0.0.1"})
        eventually(lambda server=server: not is_running(server))


def test_a_taken_port_and_the_wrong_kit_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        kits = authority.create_kits(tmp_path, "test", ["north"], host="localhost", port=port)
        with pytest.raises(InputError, match=f"cannot listen on port {port}: address already in use"):
            start_server(kits[COORDINATOR], tmp_path, CLASSES["controller"]).__enter__()
    with pytest.raises(InputError, match="is a party's kit; this needs the kit of a coordinator"):
        start_server(kits["north"], tmp_path, CLASSES["controller"]).__enter__()
    with pytest.raises(InputError, match="this needs the kit of a submitter or a coordinator"):
        open_session(kits["north"]).__enter__()


def test_a_missing_server_is_named(tmp_path):
    kits = authority.create_kits(tmp_path, "test", ["north"], host="127.0.0.1", port=free_port())
    with pytest.raises(ServerUnreachableError, match=r"cannot reach the server at 127\.0\.0\.1"):
        open_session(kits[SUBMITTER], patience=0.5).__enter__()
    with pytest.raises(FedweaveError, match="north could not join the server"):
        start_site(kits["north"], tmp_path, CLASSES["executor"], patience=0.5).__enter__()
