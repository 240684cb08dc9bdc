"""Keystreams, curve operations, shares and signatures, against other libraries and published vectors."""

import hashlib
import itertools

import gmpy2
import numpy as np
import pytest
from Crypto.Cipher import AES
from Crypto.Hash import SHA256
from Crypto.Protocol.KDF import HKDF
from nacl import bindings

from fedweave.crypto.hash_to_curve import encode_to_curve, hash_to_curve, times_cofactor
from fedweave.crypto.keys import Channel, Identity, KeyPair, Trust, derive_key, labelled
from fedweave.crypto.masks import PRIME, SHARE_BYTES, add_masks, add_self_mask, combine, keystream, split
from fedweave.crypto.rings import RING64, WIDE
from fedweave.errors import IdentityError, ProtocolError

KEY = bytes(range(32))


@pytest.mark.parametrize("words", [0, 1, 3, 2**15, 2**16 + 5])
def test_keystream_is_aes_256_ctr(words):
    stream = np.empty(words, np.uint64)
    keystream(KEY, stream)
    assert stream.tobytes() == AES.new(KEY, AES.MODE_CTR, nonce=b"").encrypt(bytes(8 * words))


def test_keys_are_hkdf_of_an_unambiguous_purpose():
    assert derive_key(KEY, "mask", 1) == HKDF(KEY, 32, b"", SHA256, context=labelled("mask", 1))
    assert len({derive_key(KEY, *purpose) for purpose in [("ab", "c"), ("a", "bc"), ("abc",), ("abc", "")]}) == 4


@pytest.mark.parametrize("ring", [RING64, WIDE])
def test_pairwise_masks_cancel_and_none_repeats(ring):
    keys, zeros = {name: KeyPair() for name in "abcd"}, ring.encode(np.zeros(5), 4)
    seen = set()
    for number in (1, 2):
        total = np.zeros_like(zeros)
        for name, own in keys.items():
            mask = np.zeros_like(zeros)
            secrets = {peer: own.multiply(other.public) for peer, other in keys.items() if peer != name}
            add_masks(mask, ring, name, secrets, number)
            ring.add(total, mask)
            seen |= set(mask.tolist())
        assert not total.any()
    assert len(seen) == 2 * 4 * len(zeros)


@pytest.mark.parametrize("ring", [RING64, WIDE])
def test_only_its_own_seed_and_number_remove_a_self_mask(ring):
    plain = ring.encode(np.arange(4.0), 1)
    for seed, number in [(KEY, 0), (KEY, 1), (KEY[::-1], 0)]:
        vector = plain.copy()
        add_self_mask(vector, ring, KEY, 0)
        add_self_mask(vector, ring, seed, number, sign=-1)
        assert np.array_equal(vector, plain) == ((seed, number) == (KEY, 0))


@pytest.mark.parametrize(
    ("message", "x"),
    [
        (b"", "2de3780abb67e861289f5749d16d3e217ffa722192d16bbd9d1bfb9d112b98c0"),
        (b"abc", "2b4419f1f2d48f5872de692b0aca72cc7b0a60915dd70bde432e826b6abc526d"),
        (b"abcdef0123456789", "68ca1ea5a6acf4e9956daa101709b1eee6c1bb0df1de3b90d4602382a104c036"),
    ],
)
def test_hash_to_curve_gives_the_vectors_of_rfc_9380(message, x):
    assert hash_to_curve(message, b"QUUX-V01-CS02-with-curve25519_XMD:SHA-512_ELL2_RO_")[::-1].hex() == x


@pytest.mark.parametrize(
    ("message", "x"),
    [
        (b"", "1bb913f0c9daefa0b3375378ffa534bda5526c97391952a7789eb976edfe4d08"),
        (b"abc", "7c22950b7d900fa866334262fcaea47a441a578df43b894b4625c9b450f9a026"),
    ],
)
def test_encode_to_curve_gives_the_vectors_of_rfc_9380(message, x):
    point = encode_to_curve(message, b"QUUX-V01-CS02-with-curve25519_XMD:SHA-512_ELL2_NU_")
    assert times_cofactor(int.from_bytes(point, "little"))[::-1].hex() == x


def test_hashed_points_lie_in_the_prime_order_group():
    prime = 2**255 - 19
    for number in range(100):
        x = int.from_bytes(hash_to_curve(str(number).encode(), b"test"), "little")
        edwards_y = (x - 1) * pow(x + 1, -1, prime) % prime
        assert bindings.crypto_core_ed25519_is_valid_point(edwards_y.to_bytes(32, "little"))


def test_x25519_equals_libsodium():
    for number in range(20):
        secret, point = hashlib.sha256(bytes([number])).digest(), hash_to_curve(bytes([number]), b"test")
        assert KeyPair(secret).public == bindings.crypto_scalarmult_base(secret)
        assert KeyPair(secret).multiply(point) == bindings.crypto_scalarmult(secret, point)


@pytest.mark.parametrize("point", [bytes(32), (1).to_bytes(32, "little"), b"short"])
def test_unusable_points_are_refused(point):
    with pytest.raises(ProtocolError, match="curve point"):
        KeyPair().multiply(point)


def test_the_field_of_the_shares_is_prime():
    assert gmpy2.next_prime(2**256) == PRIME


@pytest.mark.parametrize("secret", [KEY, bytes(32), b"\xff" * 32])
@pytest.mark.parametrize(("threshold", "count"), [(2, 3), (3, 5), (4, 7), (5, 5)])
def test_every_subset_of_shares_gives_the_secret_only_from_the_threshold_on(secret, threshold, count):
    shares = split(secret, threshold, count)
    for size in range(1, count + 1):
        for positions in itertools.combinations(range(count), size):
            found = combine({position: shares[position] for position in reversed(positions)})
            assert (found == secret) == (size >= threshold)


def test_shares_are_points_of_a_fresh_polynomial():
    points = {x - 1: (1234 + 166 * x + 94 * x * x).to_bytes(SHARE_BYTES, "big") for x in (2, 4, 5)}
    assert int.from_bytes(combine(points), "big") == 1234
    assert not set(split(KEY, 2, 3)) & set(split(KEY, 2, 3))


def test_a_channel_is_aes_gcm_with_counted_nonces():
    channel = Channel(KEY, "a", "b")
    for number in (1, 2):
        sealed = channel.seal(b"text")
        cipher = AES.new(derive_key(KEY, "channel", "a", "b"), AES.MODE_GCM, nonce=number.to_bytes(12, "big"))
        assert cipher.decrypt_and_verify(sealed[: -Channel.OVERHEAD], sealed[-Channel.OVERHEAD :]) == b"text"


def test_a_signed_key_holds_for_one_party_session_and_purpose():
    own, other = Identity(), Identity()
    fingerprints = {"a": own.fingerprint, "b": other.fingerprint}
    vouched = Trust(Identity(own.to_pem()), fingerprints, "job 1").vouch(KEY, "mask")
    trust = Trust(other, fingerprints, "job 1")
    assert trust.accept("a", vouched, "mask") == KEY
    for judge, party, offered, purpose in [
        (trust, "b", vouched, "mask"),
        (trust, "stranger", vouched, "mask"),
        (trust, "a", vouched, "session"),
        (Trust(other, fingerprints, "job 2"), "a", vouched, "mask"),
        (trust, "a", vouched | {"key": KEY[::-1].hex()}, "mask"),
        (trust, "a", vouched | {"signature": 7}, "mask"),
        (trust, "a", {}, "mask"),
    ]:
        with pytest.raises(IdentityError, match=party):
            judge.accept(party, offered, purpose)
