"""A checkpoint, an account or a model with a changed bit is refused, or else is read as it was written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from fedweave import InputError
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.model import from_files, load_model, save_model, to_files

STORED = Path(__file__).parents[1] / "stored" / "0.2.0"


def flipped(content, count):
    """Copies with one bit changed, spread over the whole."""
    rng = np.random.default_rng(0)
    for at in np.unique(np.linspace(0, len(content) - 1, count).astype(int)):
        copy = bytearray(content)
        copy[at] ^= 1 << int(rng.integers(8))
        yield bytes(copy)


@pytest.fixture
def checkpoint(tmp_path):
    """One of this version."""
    checkpoint = Checkpoint(STORED / "nodes" / "stopped" / "checkpoint.safetensors")
    checkpoint.identity = checkpoint.load()
    checkpoint.path = tmp_path / "checkpoint.safetensors"
    checkpoint.save()
    return checkpoint


def test_any_changed_bit_of_a_checkpoint_is_found(checkpoint):
    Checkpoint(checkpoint.path, checkpoint.identity).restore()
    for content in flipped(checkpoint.path.read_bytes(), 300):
        checkpoint.path.write_bytes(content)
        with pytest.raises(InputError, match="the checkpoint is damaged"):
            Checkpoint(checkpoint.path, checkpoint.identity).restore()


@pytest.mark.parametrize(
    "change", [{"checksum": None}, {"format": "1"}, {"format": "3"}, {"format": "1", "checksum": None}]
)
def test_a_checkpoint_does_not_pass_for_one_of_another_format(checkpoint, change):
    with safetensors.safe_open(checkpoint.path, "numpy") as file:
        metadata = {name: text for name, text in (file.metadata() | change).items() if text}
    arrays = safetensors.numpy.load(checkpoint.path.read_bytes())
    checkpoint.path.write_bytes(safetensors.numpy.save(arrays, metadata))
    with pytest.raises(InputError, match="the checkpoint is damaged"):
        checkpoint.restore()


@pytest.mark.parametrize("name", ["0.json", "0.noise.safetensors"])
def test_any_changed_bit_of_an_account_is_found(tmp_path, name):
    def reopened():
        account = Account(tmp_path / "0.json")
        account.restore()
        return account.steps("noise"), account.kept("noise")["scores"].tolist()

    account = Account(tmp_path / "0.json")
    account.keep("noise", {"scores": np.arange(3.0)})
    account.pay("noise", 1.5, 1.0, 7)
    assert reopened() == (7, [0, 1, 2])
    for content in flipped((tmp_path / name).read_bytes(), 200):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match="the privacy account is damaged"):
            reopened()


def test_the_noise_that_a_released_account_kept_is_still_used(tmp_path):
    keys = {"format": 1, "key": "0" * 16, "spent": {"noise": [1.5, 1.0, 1]}, "identity": {}}
    (tmp_path / "0.json").write_text(json.dumps(keys))
    safetensors.numpy.save_file({"scores": np.arange(3.0)}, tmp_path / "0.noise.safetensors")
    for _ in range(2):
        account = Account(tmp_path / "0.json")
        account.restore()
        account.save()
        assert account.kept("noise")["scores"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", ["scores", "transfer", "own-module"])
def test_any_changed_bit_of_any_file_of_a_model_is_found(kind):
    model = load_model(STORED / kind / "run" / "parties" / "a" / "model")
    files = to_files(model)
    assert from_files(files.__getitem__, "it").version() == model.version()
    for name, whole in files.items():
        for content in (*flipped(whole, 40), whole[:-1], b""):
            with pytest.raises(InputError, match="the model is damaged"):
                from_files((files | {name: content}).__getitem__, "it")


@pytest.fixture
def model(tmp_path):
    save_model(load_model(STORED / "nodes" / "run" / "parties" / "a" / "model"), tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("change", [{"checksum": ...}, {"format": 1}, {"format": 1, "checksum": ...}, {"files": ...}])
def test_a_model_does_not_pass_for_one_of_another_format(model, change):
    keys = json.loads((model / "model.json").read_bytes()) | change
    (model / "model.json").write_text(json.dumps({name: value for name, value in keys.items() if value is not ...}))
    with pytest.raises(InputError, match="the model is damaged"):
        load_model(model)


def test_weights_from_another_run_are_found_and_other_line_endings_do_no_harm(model):
    card = model / "model.json"
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(model).party == "a"
    shutil.copy(
        STORED / "scores" / "run" / "parties" / "a" / "model" / "fold-0.safetensors", model / "weights.safetensors"
    )
    with pytest.raises(InputError, match=r"checksum of weights\.safetensors"):
        load_model(model)
