"""The commands of docs/deployment.md, typed as they stand there, with a folder for each machine."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import kit
import numpy as np
import pandas as pd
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

    def start(self, machine, words, name=None, program=kit.COMMAND):
        here = {"hub.example.org": "127.0.0.1", "8002": str(self.port), "8000": "0"}
        route = {"HTTPS_PROXY": f"http://{LOGIN}@{self.proxy.address}"} if machine == "east" else {}
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        with (self.folder / f"{name or machine}.out").open("w") as output:
            process = subprocess.Popen(
                [program, *(here.get(word, word) for word in words)],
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

    def approve(self, banks=BANKS):
        for bank in banks:
            self.done(bank, f"approve {bank} {self.ticket(bank)}")

    def status(self):
        return json.loads(self.done("hub", "status --kit hub/submitter --json"))

    def job(self, name, condition):
        def found():
            return next((job for job in self.status()["jobs"] if job["name"] == name and condition(job)), None)

        return eventually(found, 240)

    def submit_endless(self, name):
        endless = "--set training.rounds=9000 --set training.patience=0 --set model.name=boosted-trees"
        self.start("hub", f"federation submit job.toml --kit hub/submitter --out {name} {endless}".split(), name)

    def listening(self, name):
        """The ports of a command's processes, with those of its jobs."""
        leader = psutil.Process(self.running[name].pid)
        sockets = [one for process in (leader, *leader.children(recursive=True)) for one in process.net_connections()]
        assert sockets
        return {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}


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


@pytest.mark.needs("boosting")
def test_one_applicant_is_scored_through_running_sites(machines):
    rng, ids = np.random.default_rng(0), [f"c{number}" for number in range(200)]
    income, debt = rng.normal(size=(2, 200)).round(2)
    income[17] = 2.5
    exports = {"north": {"income": income, "label": (income + debt > 0).astype(int)}, "south": {"debt": debt}}
    for bank, columns in exports.items():
        pd.DataFrame({"id": ids, **columns}).to_csv(machines.folder / bank / "exports/applicants.csv", index=False)
        machines.done(bank, f"site {bank} --data applicants=exports/applicants.csv")
    (machines.folder / "hub/loans.toml").write_text(block("One applicant at a time", "toml"))
    stand, by_id, by_columns, serve, withdraw = commands("One applicant at a time")
    train = "federation submit loans.toml --kit hub/submitter --out loans --set training.rounds=3"
    for words in (train.split(), stand):
        machines.start("hub", words, "loans")
        machines.approve(exports)
        status, output = machines.ending("loans")
        assert status == 0, output

    batch = pd.read_csv(machines.site("north") / "runs/loans/parties/north/predictions.csv", index_col="id").score_1
    assert batch["c17"] != batch.median()
    for words in (by_id, by_columns):
        assert json.loads(machines.done("north", words))["score_1"] == pytest.approx(batch["c17"], abs=1e-6)
    (machines.folder / "north/token.txt").write_text("t" * 32)
    machines.start("north", serve, "serve")
    url = machines.shown("serve", r"Listening on (\S+): ")[1]
    request = urllib.request.Request(
        f"{url}/predict",
        b'{"rows": [{"id": "c3"}]}',
        {"Content-Type": "application/json", "Authorization": "Bearer " + "t" * 32},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        assert json.load(answer)["predictions"][0]["score_1"] == pytest.approx(batch["c3"], abs=1e-6)
    events = SiteHome(machines.site("south")).journal.events()
    assert [one["id"] for one in events if one["event"] == "query"] == ["c17", "c17", "c3"]

    machines.done("south", withdraw)
    machines.job("loans-queries", lambda job: job["state"] != "running")
    status, output = machines.run("north", by_id)
    assert (status, "no job takes queries" in output) == (1, True), output


def test_a_stolen_kit_is_shut_out_and_its_owner_comes_back_as_a_service(machines):
    shutil.copytree(machines.site("north"), machines.folder / "north/stolen", ignore=shutil.ignore_patterns("flare"))
    _, revoke, invite = commands("Revocation")
    machines.done("hub", revoke)
    for status, output in (machines.ending("north"), machines.run("north", "join stolen")):
        assert (status, "the organiser has revoked this certificate of north" in output) == (2, True), output
    assert machines.status()["parties"]["north"] == {"connected": False, "revoked": False}

    machines.done("hub", invite)
    shutil.move(machines.folder / "hub/north.invitation", machines.folder / "north/north.invitation")
    unit = machines.done("north", "join north --invitation north.invitation --systemd")
    program, *words = shlex.split(re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1])
    machines.start("hub", words, "north", program)
    eventually(lambda: machines.status()["parties"]["north"]["connected"], 240)


def test_a_running_job_is_watched_and_a_revoked_member_ends_it(machines):
    machines.submit_endless("endless")
    machines.approve(["north", "east"])
    job = machines.job("endless", lambda job: job["waiting_for"] == ["south"])
    assert (job["state"], job["round"], job["parties"]) == ("running", None, list(BANKS))
    machines.approve(["south"])
    job = machines.job("endless", lambda job: job["round"])
    assert (job["stage"], job["rounds"], job["metric"]) == ("training on shares", 9000, "accuracy")
    assert job["validation_loss"] > 0

    assert [machines.listening(name) for name in ("hub", "north", "east")] == [{machines.port}, set(), set()]
    inner = machines.site("north") / "kit/flare/jobs.socket"
    assert inner.is_socket()
    assert inner.parent.stat().st_mode & 0o077 == 0

    machines.done("hub", commands("Revocation")[0])
    status, output = machines.ending("endless")
    assert (status != 0, "east was revoked by the organiser" in output) == (True, True), output
    status, output = machines.ending("east")
    assert (status, "the organiser has revoked east" in output) == (2, True), output
    assert machines.status()["parties"]["east"] == {"connected": False, "revoked": True}
    machines.submit_endless("after")
    status, output = machines.ending("after")
    assert (status, "east was revoked by the organiser" in output) == (2, True), output
