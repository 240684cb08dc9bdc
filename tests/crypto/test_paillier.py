"""Paillier against `phe`, and packed sums against Python's integers."""

import random

import numpy as np
import phe
import pytest
import small_keys

from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey, kernels, keys, workers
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
        ours += key.public.refresh_many(ours[:1])
        assert len({*ours, key.public.in_clear(plaintext)}) == 5
        assert {theirs.raw_decrypt(int(one)) for one in ours} == {plaintext}
        assert key.decrypt(theirs.public_key.raw_encrypt(plaintext)) == plaintext


@pytest.mark.parametrize(("limit", "terms"), [(1, 1), (1000, 7), ((2**63 - 1) // 3, 3), (2**700, 2)])
def test_packed_sums_are_exact_up_to_the_limit(key, limit, terms):
    rng, packing, public = random.Random(terms), Packing(key.public, limit, terms), key.public
    vectors = [[limit, -limit, 0, *(rng.randint(-limit, limit) for _ in range(30)), -limit] for _ in range(terms)]
    sent = [public.from_array(public.to_array(list(map(key.encrypt, packing.pack(one))))) for one in vectors]
    total = packing.unpack([key.decrypt(public.add(column)) for column in zip(*sent, strict=True)], terms)
    assert total[:34] == list(map(sum, zip(*vectors, strict=True))) and not any(total[34:])


def test_overflow_short_keys_and_malformed_ciphertexts_are_refused(key):
    packing = Packing(key.public, 100, 2)
    for wrong in (
        lambda: packing.pack([-101]),
        lambda: packing.unpack([sum(packing.pack([100]) * 3)], 3),
        lambda: packing.unpack([sum(packing.pack([-70]) * 3)], 2),
        lambda: Packing(key.public, 2**2047, 1).pack([0]),
        lambda: key.encrypt(key.public.n),
        lambda: key.encrypt(-key.public.n // 2),
        lambda: paillier.encrypt_all(key, [0, key.public.n]),
        lambda: paillier.fixed_point(np.array([np.nan]), 20),
        lambda: paillier.fixed_point(np.array([2.0**42]), 20),
        lambda: paillier.products(key.public, [key.encrypt(1)], np.array([[-(2**63)]])),
    ):
        with pytest.raises(RangeError):
            wrong()
    with pytest.raises(ProtocolError, match="1024 bits is refused"):
        PublicKey(key.p, 2)
    for array in (np.zeros((1, 512), np.uint8), np.full((1, 512), 255, np.uint8), np.ones((1, 511), np.uint8), [1]):
        with pytest.raises(ProtocolError, match="other than ciphertexts"):
            key.public.from_array(array)


@pytest.fixture
def small_key(monkeypatch):
    small_keys.use(monkeypatch, 256)
    return PrivateKey.generate()


def signed(key, ciphertexts):
    return [key.public.signed(one) for one in paillier.decrypt_all(key, ciphertexts)]


@pytest.mark.parametrize(
    ("rows", "columns", "bits", "by_tables"),
    [(0, 2, 8, None), (3, 0, 8, None), (1, 1, 0, None), (400, 2, 24, False), (5, 60, 61, True), (90, 3, 1, None)],
)
def test_products_and_histograms_equal_those_of_python_integers(small_key, rows, columns, bits, by_tables):
    rng, public = np.random.default_rng(rows), small_key.public
    values = rng.integers(-(2**40), 2**40, rows).astype(object)
    matrix = rng.integers(1 - 2**bits, 2**bits, (rows, columns))
    assert by_tables in (None, kernels.plan(rows, columns, bits + 1)[2])
    ciphertexts = paillier.encrypt_all(public, values.tolist())
    assert signed(small_key, paillier.products(public, ciphertexts, matrix)) == list(values @ matrix.astype(object))
    cells, size = rng.integers(3, size=(rows, columns)) + 4 * np.arange(columns), 4 * columns + 1
    expected = [sum(values[(cells == cell).any(axis=1)]) for cell in range(size)]
    sums, packing = paillier.histograms(public, ciphertexts, cells, size), Packing(public, 2**50)
    assert packing.unpack(paillier.decrypt_all(small_key, paillier.compress(packing, sums)))[:size] == expected


@pytest.mark.parametrize(("count", "window"), [(3, 8), (20_000, 11)])
def test_a_value_is_hidden_by_a_power_with_half_the_keys_bits(small_key, count, window):
    public, (width, digits) = small_key.public, keys._random_exponents(count, 128)
    assert (width, digits.shape) == (window, (-(-128 // window), count)) and digits.max() >= 2 ** (window - 1)
    exponents = [sum(digit << place * width for place, digit in enumerate(one)) for one in digits.T[:3].tolist()]
    (powers := keys._FixedBase(public.base, public.square)).times_powers([1], width, digits[:2, :1])
    found = powers.times_powers([1] * 3, width, digits[:, :3])
    assert found == [pow(public.base, exponent, public.square) for exponent in exponents]


def test_masks_are_uniform_and_come_off(small_key):
    public = small_key.public
    hidden, masks = paillier.masked(public, [small_key.encrypt(-7)] * 400)
    seen = paillier.decrypt_all(small_key, hidden)
    assert {public.signed(one - mask) for one, mask in zip(seen, masks, strict=True)} == {-7}
    assert np.bincount([int(4 * one // public.n) for one in seen], minlength=4).min() > 50


def test_several_processes_give_what_one_does(key, monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_A_PROCESS", 1)
    public, matrix = key.public, np.arange(-20, 20).reshape(5, 8)
    ciphertexts = paillier.encrypt_all(key, [3, -1, 0, 2**70, 5], cores=2)
    assert signed(key, ciphertexts) == [3, -1, 0, 2**70, 5]
    for work in (
        lambda cores: paillier.products(public, ciphertexts, matrix, cores),
        lambda cores: paillier.histograms(public, ciphertexts, np.array([[0], [0], [1], [4], [0]]), 6, cores),
        lambda cores: paillier.compress(Packing(public, 2**900), ciphertexts, cores),
    ):
        assert work(2) == work(1)
