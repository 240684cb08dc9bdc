"""The parts of the oblivious PRF, each against a plain form of it."""

import os

import numpy as np
import pytest
from nacl import bindings
from scipy.special import gammaln, logsumexp
from scipy.stats import binom

from fedweave.crypto import cuckoo, oprf
from fedweave.crypto.base_transfers import Chooser, both_seeds
from fedweave.crypto.hash_to_curve import P
from fedweave.crypto.keys import KeyPair


def bits(words):
    return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")


@pytest.mark.parametrize("count", [1, 3, 17])
def test_the_transpose_is_that_of_the_bits(count):
    columns = np.random.default_rng(count).integers(2**64, size=(oprf.WIDTH, count), dtype=oprf.WORD)
    expected = bits(columns).reshape(oprf.WIDTH, count, 64).T.reshape(-1, oprf.WIDTH)
    np.testing.assert_array_equal(bits(oprf.transposed(columns)), expected)


def test_the_chooser_gets_just_the_chosen_seeds_and_both_of_its_points_are_in_the_group():
    choices = np.random.default_rng(0).random(40) < 0.5
    chooser, key = Chooser(choices), KeyPair()
    pairs = np.array([[seed.hex() for seed in seeds] for seeds in both_seeds(key, chooser.points)])
    assert [seed.hex() for seed in chooser.seeds(key.public)] == pairs[choices * 1, range(40)].tolist()
    assert len(np.unique(pairs)) == 80
    for point in chooser.points.reshape(-1, 32):  # One on the twist, or with a small part, would give its choice away.
        u = int.from_bytes(point.tobytes(), "little")
        assert bindings.crypto_core_ed25519_is_valid_point(int((u - 1) * pow(u + 1, -1, P) % P).to_bytes(32, "little"))


def test_the_two_sides_agree_on_the_asked_word_alone_and_the_corrections_hide_it():
    holder = oprf.Holder()
    asker = oprf.Asker(holder.points)
    holder.begin(asker.public)
    code, seen = oprf.Code(os.urandom(32)), []
    for count in (1, 200, 64):
        words, bins = code.words(oprf.digests([b"one id"] * count), 0), np.arange(count)
        rows, corrections = asker.ask(words)
        keys, values = holder.keys(corrections), oprf.values(rows, bins)
        np.testing.assert_array_equal(holder.evaluate(keys, words, bins), values)
        for other, table in ((b"another", 0), (b"one id", 1)):
            assert (holder.evaluate(keys, code.words(oprf.digests([other] * count), table), bins) != values).all()
        seen.append(corrections)
    shares = bits(np.vstack(seen)).mean(axis=0)
    assert 0.25 < shares.min() < shares.max() < 0.75  # Eight deviations.
    assert len(np.unique(np.vstack(seen), axis=0)) == 265


def test_code_words_differ_in_half_of_their_bits():
    words = oprf.Code(bytes(32)).words(oprf.digests(b"%d" % number for number in range(2000)), 0)
    distances = bits(words[1:] ^ words[:-1]).sum(axis=1)
    assert (distances.mean(), distances.var()) == pytest.approx((256, 128), rel=0.1)
    assert len(np.unique(words)) == words.size
    assert binom.cdf(127, oprf.WIDTH, 0.5) < 2**-102


@pytest.mark.parametrize("items", [0, 1, 3792, 50_000])
def test_each_item_takes_one_of_its_own_bins(items):
    rng, size = np.random.default_rng(items), cuckoo.table_size(items)
    bins = rng.integers(size, size=(cuckoo.TABLES, items))
    held = cuckoo.place(bins, size, rng)
    tables, places = np.nonzero(held != cuckoo.EMPTY)
    assert sorted(held[tables, places]) == list(range(items))
    np.testing.assert_array_equal(bins[tables, held[tables, places]], places)


def test_four_items_with_the_same_bins_have_no_placement():
    assert cuckoo.place(np.zeros((cuckoo.TABLES, 4), int), 8, np.random.default_rng(0)) is None


@pytest.mark.parametrize("items", [4, 100, 3000, 3792, 3793, 10_000, 10**6])
def test_a_placement_is_missing_less_than_once_in_2_to_the_40(items):
    """The union bound over s items and s - 1 bins. Those hold the most if they are a third of each table's."""

    def log_choose(n, k):
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    bins, s = cuckoo.TABLES * cuckoo.table_size(items), np.arange(4, items + 1)
    assert logsumexp(log_choose(items, s) + log_choose(bins, s - 1) + 3 * s * np.log((s - 1) / bins)) < -40 * np.log(2)
