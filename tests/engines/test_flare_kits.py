"""Kits and their certificates. None of this needs FLARE."""

import importlib.util
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from fedweave.engines.flare import authority, kit
from fedweave.engines.flare.kit import AUTHORITY, SUBMITTER, load_kit
from fedweave.engines.flare.process import start_site
from fedweave.errors import InputError
from fedweave.names import COORDINATOR


def found(folder, parties=("north", "south"), **options):
    return authority.create_kits(folder, "banks", parties, **{"host": "localhost", "port": 8002} | options)


def days_left(member):
    return round((member.expires - datetime.now(UTC)) / timedelta(days=1))


def test_each_member_gets_a_kit_that_describes_itself_wherever_it_is(tmp_path):
    kits = found(tmp_path / "kits")
    roles = {COORDINATOR: "coordinator", SUBMITTER: "submitter", "north": "party", "south": "party"}
    assert {member: made.role for member, made in kits.items()} == roles
    assert len({made.root_fingerprint for made in kits.values()}) == 1
    moved = load_kit(kits["north"].folder.rename(tmp_path / "moved"))
    assert moved.federation == kit.Federation(name="banks", host="localhost", port=8002, parties=("north", "south"))
    assert (moved.member, days_left(moved)) == ("north", 360)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.key")} == {0o600}


def test_all_problems_of_a_new_federation_are_named_and_nothing_is_written(tmp_path):
    with pytest.raises(InputError) as raised:
        found(tmp_path, ["St. Mary", "Submitter", "a", "A", "b\n"], host="http://x", port=0, own_keys=["c"])
    named = ["'http://x'", "port", "'St. Mary'", "'Submitter'", "'A'", r"'b\n'", "'c'"]
    assert all(name in problem for name, problem in zip(named, raised.value.problems, strict=True))
    assert not list(tmp_path.iterdir())


def test_kits_are_never_overwritten(tmp_path):
    found(tmp_path)
    with pytest.raises(InputError, match="not an empty folder"):
        found(tmp_path)


def test_a_requested_kit_keeps_its_key_at_home(tmp_path):
    organiser, site, grant = tmp_path / "organiser", tmp_path / "site", tmp_path / "grant"
    kits = found(organiser, own_keys=["north"])
    request = authority.request_kit(site, "north")
    authority.approve(organiser / AUTHORITY, request, grant)
    north = authority.accept(site, grant)
    assert "north" not in kits
    assert (north.member, north.root_fingerprint) == ("north", kits["south"].root_fingerprint)
    certified = kit.read_certificate(site / kit.CERTIFICATE).public_key()
    assert authority.read_request(request) == ("north", kit.fingerprint(certified))
    secret = (site / kit.KEY).read_text().splitlines()[10]
    assert not any(secret in path.read_text() for path in [request, grant, *organiser.rglob("*.*")])


def test_a_newcomer_is_approved_only_once_admitted(tmp_path):
    found(tmp_path)
    request = authority.request_kit(tmp_path / "east", "east")
    with pytest.raises(InputError, match="'east' is no member of banks"):
        authority.approve(tmp_path / AUTHORITY, request, tmp_path / "grant")
    authority.admit(tmp_path / AUTHORITY, "east")
    authority.approve(tmp_path / AUTHORITY, request, tmp_path / "grant")
    assert authority.accept(tmp_path / "east", tmp_path / "grant").federation.parties == ("north", "south", "east")


def test_renewal_keeps_the_root_and_mends_an_expired_kit(tmp_path, monkeypatch):
    class LastYear(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(days=365)

    with monkeypatch.context() as patch:
        patch.setattr(authority, "datetime", LastYear)
        north = found(tmp_path)["north"]
    root = north.root_fingerprint
    with pytest.raises(InputError, match="the certificate expired on"):
        north.require("party")
    authority.renew(tmp_path / AUTHORITY, "north", tmp_path / "grant", days=90)
    renewed = authority.accept(north.folder, tmp_path / "grant")
    assert (days_left(renewed), renewed.root_fingerprint) == (90, root)


def test_a_grant_for_another_key_or_federation_is_refused(tmp_path):
    ours, grant = found(tmp_path / "ours"), tmp_path / "grant"
    authority.renew(tmp_path / "ours" / AUTHORITY, "south", grant)
    with pytest.raises(InputError, match="was made for a key of south"):
        authority.accept(ours["north"].folder, grant)
    found(tmp_path / "theirs")
    authority.approve(
        tmp_path / "theirs" / AUTHORITY, authority.request_kit(ours["north"].folder, "north"), grant, replace=True
    )
    with pytest.raises(InputError, match="another federation"):
        authority.accept(ours["north"].folder, grant)


def test_files_of_the_wrong_kind_are_named(tmp_path):
    with pytest.raises(InputError, match="expected the description of a kit"):
        load_kit(tmp_path)
    (tmp_path / kit.DESCRIPTION).write_text('{"format": 2}')
    with pytest.raises(InputError, match="that this fedweave can read"):
        load_kit(tmp_path)
    with pytest.raises(InputError, match="is not a request"):
        authority.read_request(tmp_path / kit.DESCRIPTION)


def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    north = found(tmp_path)["north"]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"fedweave\[flare\].*pip install '\.\[flare\]'"):
        start_site(north, tmp_path, "roles.Party").__enter__()


def test_the_long_lived_processes_import_neither_torch_nor_flare_up_front():
    script = "import sys, fedweave.engines.flare.process, fedweave.engines.flare.session; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "nvflare"} & set(modules)
