"""The commands of docs/deployment.md, typed as they stand there, with a folder for each machine."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import kit
import psutil
import pytest
from federation.memory import eventually
from federation.proxy import LOGIN, connect_proxy

from fedweave.runs.federation.loopback import free_port
from fedweave.runs.federation.site import SiteHome, waiting

pytest.importorskip("nvflare", reason="needs the flare extra")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]

PAGE = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
BANKS = {"north": "a", "south": "b", "east": "c"}


def block(section, language, number=0):
    text = PAGE.split(f"\n## {section}\n")[1]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[number]


def commands(section, number=0):
    lines = block(section, "sh", number).replace("\\\n", " ").splitlines()
    return [words[1:] for line in lines if (words := shlex.split(line, comments=True))]


class Machines:
    """The only route of "east" is a proxy: its invitation names a port at which nothing listens."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.running, self.port = folder, stack, {}, free_port()
        self.proxy = stack.enter_context(connect_proxy(self.port))
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.closed_port = closed.getsockname()[1]
        for machine in ("hub", *BANKS):
            (folder / machine / "exports").mkdir(parents=True)

    def start(self, machine, words, name=None):
        here = {"hub.example.org": "127.0.0.1", "8002": str(self.port)}
        route = {"HTTPS_PROXY": f"http://{LOGIN}@{self.proxy.address}"} if machine == "east" else {}
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        with (self.folder / f"{name or machine}.out").open("w") as output:
            process = subprocess.Popen(
                [kit.COMMAND, *(here.get(word, word) for word in words)],
                cwd=self.folder / machine,
                env=environment | route,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.stack.callback(lambda: (process.terminate(), process.wait()))
        self.running[name or machine] = process

    def output(self, name):
        return (self.folder / f"{name}.out").read_text()

    def shown(self, name, pattern):
        def found():
            has_ended = self.running[name].poll() is not None
            match = re.search(pattern, self.output(name))
            assert match or not has_ended, self.output(name)
            return match

        return eventually(found, 240)

    def ending(self, name):
        return self.running[name].wait(600), self.output(name)

    def run(self, machine, words):
        self.start(machine, ["federation", *words.split()] if isinstance(words, str) else words, "last")
        return self.ending("last")

    def done(self, machine, words):
        status, output = self.run(machine, words)
        assert status == 0, output
        return output

    def site(self, bank):
        return self.folder / bank / bank

    def invite(self, bank):
        invitation = json.loads((self.folder / "hub/hub" / f"{bank}.invitation").read_text())
        if bank == "east":
            invitation["grant"]["description"]["federation"]["port"] = self.closed_port
        (self.folder / bank / f"{bank}.invitation").write_text(json.dumps(invitation))

    def ticket(self, bank):
        return next(iter(eventually(lambda: waiting(SiteHome(self.site(bank))), 240)))

    def approve(self):
        for bank in BANKS:
            self.done(bank, f"approve {bank} {self.ticket(bank)}")

    def status(self):
        return json.loads(self.done("hub", "status --kit hub/submitter --json"))


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """After the page's first job."""
    with ExitStack() as stack:
        machines = Machines(tmp_path_factory.mktemp("page"), stack)
        typed = commands("Three banks in five commands")
        assert len(typed) == 5
        found, *joins, submit = typed
        machines.start("hub", found)
        root = machines.shown("hub", r"(?s)the root (\S+)\..*Serving")[1]
        parties = kit.toy().parties()
        for (bank, party), join in zip(BANKS.items(), joins, strict=True):
            parties[party]["nodes"].to_csv(machines.folder / bank / "exports/accounts.csv", index=False)
            parties[party]["edges"].to_csv(machines.folder / bank / "exports/payments.csv", index=False)
            machines.invite(bank)
            machines.start(bank, join)
        told = {bank: machines.shown(bank, rf"(?s)root is {root}.*(--peer \S+).*Joined")[1] for bank in BANKS}
        (machines.folder / "hub/job.toml").write_text(block("Three banks in five commands", "toml"))
        machines.start("hub", [*submit, "--set", "training.rounds=3"], "submit")
        for bank in BANKS:
            peers = " ".join(told[other] for other in BANKS if other != bank)
            ticket = machines.ticket(bank)
            assert f"Ticket {ticket}" in machines.done(bank, f"review {bank}")
            machines.done(bank, f"approve {bank} {ticket} {peers}")
        status, output = machines.ending("submit")
        assert status == 0, output
        yield machines


def test_five_commands_lead_to_a_finished_sealed_job(machines):
    assert kit.result(machines.folder / "hub/march")["cross_edges"] == "sealed"
    for bank in BANKS:
        assert len(kit.predictions(machines.site(bank) / "runs/march")) == 60
        assert "is whole" in machines.done(bank, f"verify {bank}")


def test_a_site_whose_only_route_is_a_proxy_took_part(machines):
    assert set(machines.proxy.asked) == {f"CONNECT 127.0.0.1:{machines.closed_port}"}
    assert "p%40ss" not in machines.output("east")


def test_only_the_coordinator_listens_and_on_one_port(machines):
    for name, ports in {"hub": {machines.port}, "north": set(), "east": set()}.items():
        family = psutil.Process(machines.running[name].pid).children(recursive=True)
        sockets = [one for process in family for one in process.net_connections()]
        assert sockets
        assert {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN} == ports
    inner = machines.site("north") / "kit/flare/jobs.socket"
    assert inner.is_socket()
    assert inner.parent.stat().st_mode & 0o077 == 0


def test_a_kit_of_another_federation_is_refused(machines):
    machines.done("hub", "init north --host hub.example.org --port 8002 --out other")
    machines.done("hub", "site stranger --kit other/north")
    for words in ("join stranger", "status --kit other/submitter"):
        status, output = machines.run("hub", words)
        assert (status, "belongs to another federation than the server" in output) == (2, True), output


def test_an_edited_journal_is_detected(machines):
    copy = machines.folder / "north/copy"
    shutil.copytree(machines.site("north"), copy, ignore=shutil.ignore_patterns("kit"))
    journal = copy / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"approved"', '"refused"'))
    status, output = machines.run("north", "verify copy")
    assert (status, "line 4: was changed" in output) == (1, True), output
