"""Paillier against `phe`, and packed sums against Python's integers."""

import random

import numpy as np
import phe
import pytest

from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey
from fedweave.errors import ProtocolError, RangeError


@pytest.fixture(scope="module")
def key():
    return PrivateKey.generate()


def test_phe_reads_our_ciphertexts_and_we_read_its(key):
    n = int(key.public.n)
    assert (n.bit_length(), key.p % 4, key.q % 4) == (2048, 3, 3)
    theirs = phe.PaillierPrivateKey(phe.PaillierPublicKey(n), int(key.p), int(key.q))
    for plaintext in (0, 1, n - 1, random.Random(0).randrange(n)):
        ours = [key.encrypt(plaintext), key.encrypt(plaintext), key.public.encrypt(plaintext)]
        ours.append(key.public.refresh(ours[0]))
        assert len({*ours, key.public.in_clear(plaintext)}) == 5
        assert {theirs.raw_decrypt(int(one)) for one in ours} == {plaintext}
        assert key.decrypt(theirs.public_key.raw_encrypt(plaintext)) == plaintext


@pytest.mark.parametrize(("limit", "terms"), [(1, 1), (1000, 7), ((2**63 - 1) // 3, 3), (2**700, 2)])
def test_packed_sums_are_exact_up_to_the_limit(key, limit, terms):
    rng, packing, public = random.Random(terms), Packing(2048, limit, terms), key.public
    vectors = [[limit, -limit, 0, *(rng.randint(-limit, limit) for _ in range(30)), -limit] for _ in range(terms)]
    sent = [public.from_array(public.to_array(list(map(key.encrypt, packing.pack(one))))) for one in vectors]
    total = packing.unpack([key.decrypt(public.add(column)) for column in zip(*sent, strict=True)], terms)
    assert total[:34] == list(map(sum, zip(*vectors, strict=True))) and not any(total[34:])


def test_overflow_short_keys_and_malformed_ciphertexts_are_refused(key):
    packing = Packing(2048, 100, 2)
    for wrong in (
        lambda: packing.pack([-101]),
        lambda: packing.unpack([sum(packing.pack([100]) * 3)], 3),
        lambda: packing.unpack([sum(packing.pack([50]) * 3)], 2),
        lambda: Packing(2048, 2**2047, 1).pack([0]),
        lambda: key.encrypt(key.public.n),
        lambda: key.encrypt(-1),
    ):
        with pytest.raises(RangeError):
            wrong()
    with pytest.raises(ProtocolError, match="1024 bits is refused"):
        PublicKey(key.p, 2)
    for array in (np.zeros((1, 512), np.uint8), np.full((1, 512), 255, np.uint8), np.ones((1, 511), np.uint8), [1]):
        with pytest.raises(ProtocolError, match="other than ciphertexts"):
            key.public.from_array(array)
