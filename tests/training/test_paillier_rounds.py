"""Aggregation under Paillier gives the masked result, and the coordinator only ciphertexts."""

import dealt
import numpy as np
import pytest
from torch import nn

import fedweave
from fedweave import InputError
from fedweave.crypto.paillier import PrivateKey
from fedweave.errors import DivergenceError
from fedweave.names import COORDINATOR

PAILLIER = {"privacy.encryption": "paillier"}


@pytest.fixture(scope="module", autouse=True)
def one_key():
    """Finding primes is slow, and has its own test."""
    key = PrivateKey.generate()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PrivateKey, "generate", lambda bits: key)
        yield key


def normalised(in_channels, out_channels):
    return nn.Sequential(nn.BatchNorm1d(in_channels), nn.Linear(in_channels, out_channels))


def job(**tables):
    return dealt.job(dealt.table(150), **{"model": {"hidden": 8}} | tables)


@pytest.mark.parametrize(
    "tables",
    [
        {"training": {"rounds": 30, "patience": 1, "learning_rate": 0.5}},
        {"training": {"strategy": "scaffold", "local_steps": 2, "validate_every": 2}},
        {"training": {"strategy": "fedadam", "local_steps": 2}, "model": {"name": normalised}},
    ],
)
def test_the_model_is_the_masked_one_bit_for_bit(tables):
    masked, encrypted = fedweave.run(job(**tables)), fedweave.run(job(**tables), overrides=PAILLIER)
    assert encrypted.model_version == masked.model_version
    assert encrypted.curves["federated"].validation_loss == masked.curves["federated"].validation_loss


def test_the_coordinator_neither_gets_nor_sends_weights_or_the_key(one_key):
    seen = []
    result = fedweave.run(job(), overrides=PAILLIER, observer=lambda *arrival: seen.append(arrival))
    passed = [message for receiver, sender, message in seen if COORDINATOR in (receiver, sender)]
    updates = [message.payload for message in passed if message.tag == "model updates"]
    assert len(updates) == 4 * 6 and all(list(payload) == ["ciphertexts"] for payload in updates)
    floats = (
        one for one in passed for value in one.payload.values() if getattr(value, "dtype", None) in (np.float32, float)
    )
    assert {message.tag for message in floats} == {"column statistics"}
    assert hex(one_key.p) not in str([message.payload for message in passed])
    told = {(one.kind, one.to) for one in result.parties["a"].disclosed if "model updates" in one.topics}
    assert told == {("sealed", COORDINATOR), ("totals", "b"), ("totals", "c")}


def test_divergence_is_named_and_going_on_is_refused(tmp_path):
    with pytest.raises(DivergenceError, match=r"round 2 at [abc]"):
        fedweave.run(job(training={"learning_rate": 1e30}), overrides=PAILLIER)
    fedweave.run(job(training={"rounds": 1}), tmp_path / "first")
    with pytest.raises(InputError, match=r"--from.*paillier"):
        fedweave.run(job(), overrides=PAILLIER, start_from=tmp_path / "first")


@pytest.mark.parametrize(
    "keys",
    [
        {"topology": "peers"},
        {"privacy.secure_aggregation": False},
        {"privacy.min_parties": 2},
        {"training.aggregation": "median"},
        {"training.strategy": "fedbuff"},
        {"training.compression": "quantise"},
        {"training.parties_per_round": 2},
        {"training.deadline": 5},
        {"report.contributions": True},
    ],
)
def test_unsound_pairs_are_refused(keys):
    with pytest.raises(InputError, match="paillier"):
        fedweave.load_job(job(), PAILLIER | keys)


def test_short_keys_are_refused():
    with pytest.raises(InputError, match="key_bits"):
        fedweave.load_job(job(), PAILLIER | {"privacy.key_bits": 1024})
