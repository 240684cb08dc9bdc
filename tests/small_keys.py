"""Short Paillier keys, which only a patch can reach."""

from fedweave.crypto.paillier import PrivateKey, keys, workers

_generate = PrivateKey.generate


def use(monkeypatch, bits=512):
    monkeypatch.setattr(keys, "LEAST_BITS", bits)
    monkeypatch.setattr(PrivateKey, "generate", lambda _=None: _generate(bits))
    monkeypatch.setattr(workers, "_WORTH_A_PROCESS", 2**62)  # A process of its own would refuse the key.
