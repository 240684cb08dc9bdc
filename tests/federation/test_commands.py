"""The commands with which owners set a federation up, keep their own keys, and answer jobs."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kit
import pytest
from federation.memory import deploy, eventually
from typer.testing import CliRunner

from fedweave.cli.commands import app
from fedweave.engines.flare.kit import load_kit
from fedweave.errors import InputError
from fedweave.runs.federation.site import SiteHome

FINGERPRINT = r"(?:[0-9a-f]{4}-){7,9}[0-9a-f]{4}"


def run(line, *more):
    return CliRunner().invoke(app, ["federation", *line.split(), *map(str, more)], catch_exceptions=False).output


def refusal(line):
    with pytest.raises(InputError) as raised:
        run(line)
    return str(raised.value)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Founds a federation in the working folder, in which "a" keeps its own key. Gives the root's fingerprint."""
    monkeypatch.chdir(tmp_path)
    return re.findall(FINGERPRINT, run("init a b --out kits --own-key a"))[0]


def test_a_member_keeps_its_own_key_through_approval_and_renewal(root):
    [own] = re.findall(FINGERPRINT, run("kit request mine a"))
    key = Path("mine/tls.key").read_text()
    assert "waits for the organiser's grant" in refusal("site home --kit mine")
    assert re.findall(FINGERPRINT, run("kit approve kits/authority mine/request.pem --out grant")) == [own, root]
    assert root in run("kit accept mine grant")
    assert run("site home --kit mine").startswith(f'a = "{SiteHome(Path("home")).identity.fingerprint}"')

    certificate = Path("mine/tls.crt").read_text()
    run("kit renew kits/authority a --out grant")
    run("kit accept mine grant")
    assert Path("mine/tls.crt").read_text() != certificate
    assert Path("mine/tls.key").read_text() == key
    handed_over = [Path("grant"), Path("mine/request.pem"), *Path("kits").rglob("*.*")]
    assert not [path for path in handed_over if key.splitlines()[-4] in path.read_text()]


def test_a_new_party_is_admitted_before_it_is_approved(root):
    run("kit request new c")
    assert "kit admit" in refusal("kit approve kits/authority new/request.pem --out grant")
    run("kit admit kits/authority c")
    assert "already a member" in refusal("kit admit kits/authority c")
    run("kit approve kits/authority new/request.pem --out grant")
    run("kit accept new grant")
    assert load_kit(Path("new")).federation.parties == ("a", "b", "c")


def test_slips_overwrite_no_key_and_swap_no_identity(root):
    signing_key = Path("kits/authority/root.key").read_bytes()
    assert "is not an earlier grant" in refusal("kit renew kits/authority b --out kits/authority/root.key")
    assert "no such folder" in refusal("kit renew kits/authority b --out nowhere/grant")
    assert Path("kits/authority/root.key").read_bytes() == signing_key
    assert "is the kit of b" in refusal("kit request kits/b a")
    run("kit request other b")
    assert "add --replace" in refusal("kit approve kits/authority other/request.pem --out grant")
    run("kit approve kits/authority other/request.pem --out grant --replace")
    run("kit accept other grant")
    assert run("site home --kit kits/b") == run("site home/site.toml --kit kits/b") == run("site home")
    assert "names another kit" in refusal("site home --kit other")


def test_an_owner_reviews_refuses_and_approves(federation):
    job, site = deploy(federation, kit.job(kit.toy().parties(), training={"rounds": 1})), federation.sites["a"]
    federation.allow("a", approval="ask")
    assert run("review", site) == "No job is waiting.\n"

    def answered(verb, *more):
        future = ThreadPoolExecutor(1).submit(federation.train, job)
        ticket = eventually(lambda: re.match(r"Ticket (\w+)\nTrain the model run ", run("review", site)))[1]
        run(verb, site, ticket, *more)
        return future

    assert "a refused: its owner said no: ask me on Monday" in str(
        answered("refuse", "--reason", "ask me on Monday").exception()
    )
    assert answered("approve").result().result.members == ["a", "b", "c"]
