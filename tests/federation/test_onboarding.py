"""Invitations, an owner's options, tickets, units, proxies and lists of revocations, with no process started."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kit
import pytest
from federation.memory import deploy, eventually, stored
from typer.testing import CliRunner

from fedweave.cli.commands import app
from fedweave.engines.flare import authority, revoking
from fedweave.engines.flare.contact import proxy_for
from fedweave.engines.flare.kit import load_kit
from fedweave.engines.flare.revocations import REVOKED, Revocations, RevocationWatch, keep_revocations, refuse_revoked
from fedweave.errors import FedweaveError, InputError
from fedweave.runs.federation import onboarding, shutout, units
from fedweave.runs.federation.site import SiteHome, decide, waiting

FINGERPRINT = "-".join(["3f1c"] * 10)


def run(line):
    return CliRunner().invoke(app, ["federation", *shlex.split(line)], catch_exceptions=False).stdout


@pytest.fixture
def invited(founded, tmp_path, monkeypatch):
    """In the working folder: the organiser's folder, an invitation for "e", and an export."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(founded.kits / "authority", "authority")
    run("kit invite authority e --out e.invitation")
    Path("rows 50%.csv").write_text("id,label\n")


def test_options_write_the_site_file_and_slips_change_nothing(invited):
    assert Path("e.invitation").stat().st_mode & 0o077 == 0
    line = f"site e --invitation e.invitation --data 'rows=rows 50%.csv' --disclose overlap --peer a={FINGERPRINT}"
    assert run(line) == run(line)
    home = SiteHome(Path("e"))
    assert home.rules.data == {"rows": [str(Path("rows 50%.csv").absolute())]}
    assert (home.rules.disclose, home.rules.approval) == (["overlap"], "ask")
    assert home.rules.peers == {"a": FINGERPRINT, "b": "unconfirmed", "c": "unconfirmed", "d": "unconfirmed"}
    before = home.file.read_text()
    slips = {
        "--data rows=nowhere.csv": "there is no file",
        "--data rows.csv": "must be NAME=PATH",
        "--disclose overlaps": "did you mean",
        "--peer b=3f1c": "is no fingerprint",
        f"--peer b={FINGERPRINT}": "that is the fingerprint of a",
        f"--peer e={FINGERPRINT}": "that is this site",
        "--invitation authority/root.crt": "an invitation",
    }
    for words, problem in slips.items():
        with pytest.raises(InputError, match=problem):
            run(f"site e {words}")
    assert home.file.read_text() == before
    assert [one["event"] for one in home.journal.events()] == ["set"]


def test_a_unit_quotes_paths_and_keeps_a_password_out(invited, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://user:hunter2@proxy.example.org:3128")
    monkeypatch.setenv("NO_PROXY", "inner.example.org")
    unit = run("join 'my 5% $site' --invitation e.invitation --systemd")
    assert unit.startswith("[Unit]\n")
    assert f'-m fedweave federation "join" "{Path.cwd()}/my 5%% $$site"\n' in unit
    assert 'Environment="NO_PROXY=inner.example.org"' in unit
    assert "hunter2" not in unit
    with pytest.raises(InputError, match="control character"):
        units.unit("site", ["join", "a\nExecStartPre=/bin/false"])


def test_the_proxy_is_that_of_the_environment(monkeypatch):
    for name in ("https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example.org:3128")
    monkeypatch.setenv("NO_PROXY", ".inner.example.org")
    assert proxy_for("hub.example.org", 8002).netloc == "proxy.example.org:3128"
    assert [proxy_for(host, 8002) for host in ("hub.inner.example.org", "localhost")] == [None, None]
    monkeypatch.setenv("HTTPS_PROXY", "socks5://user:hunter2@proxy.example.org:1080")
    with pytest.raises(InputError, match="HTTPS_PROXY must be http://") as raised:
        proxy_for("hub.example.org", 8002)
    assert "hunter2" not in str(raised.value)


def test_a_revoked_key_falls_with_its_renewals_and_no_list_takes_that_back(invited):
    organiser = Path("authority")
    stolen = authority.accept_invitation(Path("stolen"), Path("e.invitation"))
    authority.renew(organiser, "e", Path("grant"))
    authority.accept(stolen.folder, Path("grant"))
    first = revoking.revoke(organiser, "authority/issued/e.crt")
    for one in (stolen, load_kit(stolen.folder)):
        with pytest.raises(InputError, match="has revoked this certificate of e"):
            refuse_revoked(one, first)
    with pytest.raises(InputError, match="has been revoked"):
        authority.renew(organiser, "e", Path("grant"))
    authority.invite(organiser, "e", Path("second.invitation"))
    fresh = onboarding.set_up(Path("e"), onboarding.Wishes.parse(), invitation=Path("second.invitation")).kit
    refuse_revoked(fresh, first)

    watch = RevocationWatch(fresh.folder)
    second = keep_revocations(fresh.folder, revoking.revoke(organiser, "e"))
    assert (watch.current(), keep_revocations(fresh.folder, first)) == (second, second)
    edited = json.dumps(second.model_dump() | {"parties": []})
    with pytest.raises(InputError, match="is not a list of revocations that this federation's organiser signed"):
        Revocations.checked(edited.encode(), fresh.folder, "the list")
    (fresh.folder / REVOKED).write_text(edited)
    assert watch.current() == second
    with pytest.raises(InputError, match="under another name"):
        authority.invite(organiser, "e", Path("third.invitation"))


def test_a_ticket_lists_columns_receivers_computing_parties_and_cost(federation):
    parties = kit.toy().parties()
    parties["a"]["nodes"]["Name\nforged line"] = "x"
    parties["a"]["nodes"]["salary"] = 1
    job = deploy(federation, kit.job(parties, privacy={"cross_edges": "sealed"}) | {"model": {}})
    peers = SiteHome(federation.sites["a"]).rules.peers
    federation.allow("a", disclose=["overlap"], withheld=["salary"], peers=peers | {"b": "unconfirmed"})
    for party in "bc":
        federation.allow(party, disclose=["overlap"])
    home = SiteHome(federation.sites["a"])
    future = ThreadPoolExecutor(1).submit(federation.train, job)
    [(ticket, text)] = eventually(lambda: future.result() if future.done() else waiting(home)).items()
    read = [name for name in parties["a"]["nodes"] if name != "salary"]
    assert f"with 60 rows, it reads: {', '.join(map(repr, read))}\n  and leaves out: 'salary'\n" in text
    assert "Computing parties: a, b, c.\n" in text
    assert "  totals -> b, c, coordinator\n" in text
    assert "  results -> b, c\n" in text
    assert re.search(r"sends [\d.]+ MB to start and [\d.]+ MB a round", text)
    with pytest.raises(InputError, match="add --peer b=FINGERPRINT"):
        decide(home, ticket, approved=True)
    decide(home, ticket, approved=False)
    assert "its owner said no" in str(future.exception())


def test_the_journal_has_what_the_ledger_has_and_a_later_ticket_recalls_the_cost(federation):
    job = deploy(federation, kit.job(kit.toy().parties(), training={"rounds": 3}))
    seen = []
    federation.when("a", "model updates", lambda _: seen.append(federation.started[-1].progress), after=2)
    result = federation.train(job).result
    curve = result.curves["federated"]
    assert (seen[0]["round"], seen[0]["rounds"], seen[0]["metric"]) == (2, 3, result.metric)
    assert seen[0]["validation_metric"] == curve.validation_metric[1]

    home = SiteHome(federation.sites["a"])
    events = list(home.journal.events())
    told = {(one["kind"], one["to"]) for event in events if event["event"] == "disclosing" for one in event["what"]}
    ledger = stored(federation, "a", "ledgers/train-run.json")["ledger"]
    assert told == {(one["kind"], one["to"]) for one in ledger["disclosed"]} != set()
    assert (events[0]["event"], events[-1]["ledger"]) == ("admitted", ledger)

    federation.allow("a", approval="ask")
    future = ThreadPoolExecutor(1).submit(federation.train, job, "next")
    [(ticket, text)] = eventually(lambda: future.result() if future.done() else waiting(home)).items()
    decide(home, ticket, approved=False)
    assert future.exception()
    assert "The last such run here, run, sent " in text


def test_a_site_leaves_a_job_in_which_the_coordinator_keeps_a_revoked_member(federation, monkeypatch):
    monkeypatch.setattr(shutout, "SECONDS_TO_DISMISS", 0)
    kits = federation.sites["a"].parent / "kits"
    job = deploy(federation, kit.job(kit.toy().parties(), training={"rounds": 3}))

    def revoke(mailbox):
        keep_revocations(kits / "a", revoking.revoke(kits / "authority", "c"))
        eventually(lambda: "a" in mailbox.departures())

    federation.when("a", "model updates", revoke)
    with pytest.raises(FedweaveError, match="a refused: c was revoked by the organiser"):
        federation.train(job)
    with pytest.raises(InputError, match="a refused: c was revoked by the organiser"):
        federation.train(job, "next")


def test_a_revoked_submitter_s_jobs_end_whether_they_run_or_wait(federation, monkeypatch):
    monkeypatch.setattr(shutout, "SECONDS_TO_DISMISS", 0)
    kits = federation.sites["a"].parent / "kits"
    job = deploy(federation, kit.job(kit.toy().parties(), training={"rounds": 3}))
    federation.kit = kits / "submitter"
    federation.serve()
    federation.allow("a", approval="ask")
    future = ThreadPoolExecutor(1).submit(federation.train, job)
    eventually(lambda: waiting(SiteHome(federation.sites["a"])))
    for member in ("submitter", "a"):
        keep_revocations(kits / member, revoking.revoke(kits / "authority", "submitter"))
    assert "a refused: submitter was revoked by the organiser" in str(future.exception())
    federation.queued = 600
    with pytest.raises(InputError, match="while this job waited"):
        federation.train(job, "queued")
