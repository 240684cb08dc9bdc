"""Paillier on the link: keys, ciphertexts, masked decryption, and sums that the coordinator cannot read.

The first party makes a key for this run and gives it to the others over their encrypted channels. Each
party decrypts one slice of a sum and passes it to the rest, since decryption is most of the work. Any party
could read another's ciphertexts, so the coordinator must not show them to one.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from gmpy2 import mpz

from fedweave.comm.disclosure import Kind, Learner
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey, decrypt_all, masked
from fedweave.errors import ProtocolError, RefusalError
from fedweave.names import COORDINATOR

KEY = "the Paillier key"

PUBLIC_KEY = "a public Paillier key"
_PIECE = 2**15
"""Ciphertexts in one message: 16 MB under a key of 2048 bits."""


def _refuse_hosts(link: Link) -> None:
    if link.hosts:
        raise RefusalError(
            f"privacy.encryption: the coordinator sits at {link.hosts[0]}, which holds the key and could read "
            'every update; run the coordinator elsewhere, or use "masks"'
        )


class KeyHolder:
    """A party's side. The sums' own ring encodes the values, so a total is the very one that masks would give."""

    def __init__(self, link: Link, bits: int) -> None:
        _refuse_hosts(link)
        if link.name == link.parties[0]:
            key = PrivateKey.generate(bits)
            for peer in link.peers:
                link.send(peer, Kind.SEALED, KEY, {"numbers": list(map(hex, key.numbers))})
            link.send(COORDINATOR, Kind.SEALED, KEY, {"numbers": list(map(hex, key.public.numbers))})
        else:
            key = PrivateKey(*(int(number, 16) for number in link.recv(link.parties[0], KEY)["numbers"]))
        if key.public.bits != bits:
            raise ProtocolError(f"{link.parties[0]} made a key of {key.public.bits} bits, not of {bits}")
        count = len(link.parties)
        self._link = link
        self._key = key
        self._packing = Packing(key.public, (2**63 - 1) // count, count)

    def contribute(self, one: SecureSum, values: np.ndarray) -> None:
        """Raises `RangeError`, before anything is sent, if the values do not fit."""
        link = self._link
        key = self._key
        packed = self._packing.pack(one.encode(link, values).view(np.int64).tolist())
        ciphertexts = key.public.to_array(key.encrypt_many(packed))
        onward = {(kind, viewer) for kind, viewer in one.learners(link) if viewer != COORDINATOR}
        link.send(COORDINATOR, Kind.SEALED, one.tag, {"ciphertexts": ciphertexts}, onward=onward)

    def total(self, one: SecureSum, size: int) -> np.ndarray:
        link = self._link
        key = self._key
        count = len(self._link.parties)
        ciphertexts = key.public.from_array(link.recv(COORDINATOR, one.tag)["ciphertexts"])
        own = np.array(self._packing.unpack(map(key.decrypt, ciphertexts), count), np.int64)
        for peer in link.peers:
            link.send(peer, one.kind_for(peer), one.tag, {"slice": own})
        slices = [own if party == link.name else link.recv(party, one.tag)["slice"] for party in link.parties]
        return one.ring.decode(np.concatenate(slices)[:size].view(np.uint64), count, count)


class Adder:
    """The coordinator's side."""

    def __init__(self, link: Link) -> None:
        _refuse_hosts(link)
        self._link = link
        self._key = PublicKey(*(int(number, 16) for number in link.recv(link.parties[0], KEY)["numbers"]))

    def collect(self, one: SecureSum) -> np.ndarray:
        """The ciphertexts of the sum."""
        link = self._link
        key = self._key
        vectors = [key.from_array(link.recv(party, one.tag)["ciphertexts"]) for party in link.parties]
        if len(set(map(len, vectors))) > 1:
            raise ProtocolError(f"the parties sent {one.tag} of different sizes")
        # No refreshing is needed: each party's own randomness already hides its term in the product.
        return key.to_array([key.add(column) for column in zip(*vectors, strict=True)])

    def deal(self, one: SecureSum, total: np.ndarray) -> None:
        """Give each party its slice to decrypt."""
        link = self._link
        for party, part in zip(link.parties, np.array_split(total, len(link.parties)), strict=True):
            link.send(party, one.kind_for(party), one.tag, {"ciphertexts": part})


def publish_key(link: Link, receivers: Iterable[str], bits: int) -> PrivateKey:
    """A fresh key, whose public half the receivers get."""
    key = PrivateKey.generate(bits)
    for receiver in receivers:
        link.send(receiver, Kind.SEALED, PUBLIC_KEY, {"numbers": list(map(hex, key.public.numbers))})
    return key


def receive_key(link: Link, owner: str) -> PublicKey:
    return PublicKey(*(int(number, 16) for number in link.recv(owner, PUBLIC_KEY)["numbers"]))


def send_ciphertexts(
    link: Link,
    to: str,
    tag: str,
    key: PublicKey,
    ciphertexts: Sequence[mpz],
    *,
    kind: Kind = Kind.SEALED,
    onward: Iterable[Learner] = (),
) -> None:
    """`kind` is what they tell a receiver that has the private key."""
    onward = list(onward)
    for start in range(0, max(len(ciphertexts), 1), _PIECE):
        piece = {"values": key.to_array(ciphertexts[start : start + _PIECE]), "more": start + _PIECE < len(ciphertexts)}
        link.send(to, kind, tag, piece, onward=onward)


def receive_ciphertexts(link: Link, sender: str, tag: str, key: PublicKey, count: int | None = None) -> list[mpz]:
    ciphertexts = []
    more = True
    while more:
        piece = link.recv(sender, tag)
        ciphertexts += key.from_array(piece["values"])
        more = piece["more"]
    if count not in (None, len(ciphertexts)):
        raise ProtocolError(f"{sender} sent {len(ciphertexts):,} ciphertexts as {tag}, in place of {count:,}")
    return ciphertexts


class Unmasking:
    """Has the key's owner decrypt some ciphertexts, of which it sees only uniform values. It must call `answer`."""

    def __init__(
        self, link: Link, owner: str, tag: str, key: PublicKey, ciphertexts: Sequence[mpz], cores: int | None = None
    ) -> None:
        hidden, self._masks = masked(key, ciphertexts, cores)
        send_ciphertexts(link, owner, tag, key, hidden)
        self._link = link
        self._owner = owner
        self._tag = tag
        self._key = key

    def result(self) -> list[mpz]:
        """The plaintexts, signed."""
        key = self._key
        values = receive_ciphertexts(self._link, self._owner, f"{self._tag}, decrypted", key, len(self._masks))
        return [key.signed(value // key.n - mask) for value, mask in zip(values, self._masks, strict=True)]


def answer(link: Link, asker: str, tag: str, key: PrivateKey, kind: Kind, cores: int | None = None) -> None:
    """The owner's side of an `Unmasking`. `kind` is what the asker learns."""
    plaintexts = decrypt_all(key, receive_ciphertexts(link, asker, tag, key.public), cores)
    send_ciphertexts(link, asker, f"{tag}, decrypted", key.public, [*map(key.public.in_clear, plaintexts)], kind=kind)
