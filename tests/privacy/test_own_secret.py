"""The secret behind a role's private draws."""

import json
import os
import stat
import sys

import numpy as np
import pytest
import torch

from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import keystream
from fedweave.errors import InputError
from fedweave.privacy.noise import FILE_VARIABLE, own_key, own_rng
from fedweave.training.networks import key_torch


@pytest.fixture
def path(tmp_path, monkeypatch):
    path = tmp_path / "folder" / "secret.json"
    monkeypatch.setenv(FILE_VARIABLE, str(path))
    return path


def test_draws_repeat_with_the_secret_and_differ_by_purpose_and_by_secret(path):
    first = own_rng("folds", "a", 0).random()
    assert own_rng("folds", "a", 0).random() == first
    others = [own_rng(*purpose).random() for purpose in (("folds", "b", 0), ("folds", "a", 1), ("folds", "a0"))]
    path.unlink()
    assert len({first, own_rng("folds", "a", 0).random(), *others}) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="the folder and the modes are those of Linux")
def test_the_secret_is_made_in_the_users_own_folder_for_the_user_alone(tmp_path, monkeypatch):
    monkeypatch.delenv(FILE_VARIABLE)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    own_key("anything")
    (made,) = (tmp_path / "fedweave").iterdir()
    assert stat.S_IMODE(made.stat().st_mode) == 0o600
    assert json.loads(made.read_text())["format"] == 1


def test_of_two_secrets_made_at_once_the_first_stays(path, monkeypatch):
    sync = os.fsync
    keys = []

    def overtaken(descriptor):
        monkeypatch.setattr(os, "fsync", sync)
        keys.append(own_key("anything"))

    monkeypatch.setattr(os, "fsync", overtaken)
    assert [own_key("anything")] == keys
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a secret"),
        (b"\xff\xfe\x00", "not a secret"),
        (b"[]", "not a secret"),
        (b'{"format": 1, "secret": "00"}', "not a secret"),
        (b'{"format": 2}', "upgrade fedweave"),
    ],
)
def test_a_file_that_holds_no_secret_is_refused_and_kept(path, content, message):
    path.parent.mkdir()
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        own_key("anything")
    assert path.read_bytes() == content


def test_a_place_that_cannot_hold_the_secret_is_named(path):
    path.parent.touch()
    with pytest.raises(InputError, match=f"cannot be kept there.*{FILE_VARIABLE}"):
        own_key("anything")


def test_the_key_fills_the_whole_state_of_torchs_generator():
    """NumPy's Mersenne Twister, given the same 624 words, is the independent answer."""
    words = np.empty(624, np.uint64)
    keystream(derive_key(b"key", "cpu"), words)
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": (words >> 32).astype(np.uint32), "pos": 624}}
    with torch.random.fork_rng(devices=[]):
        key_torch(b"key")
        drawn = torch.rand(2000)
    np.testing.assert_array_equal(drawn, twister.random_raw(2000) % 2**24 / 2**24)
