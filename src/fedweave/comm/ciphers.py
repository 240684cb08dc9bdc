"""Paillier keys and ciphertexts on the link, and the decryption of masked values by another role."""

from collections.abc import Iterable, Sequence

from gmpy2 import mpz

from fedweave.comm.disclosure import Kind, Learner
from fedweave.comm.link import Link
from fedweave.crypto.paillier import PrivateKey, PublicKey, decrypt_all, masked
from fedweave.errors import ProtocolError

PUBLIC_KEY = "a public Paillier key"
_PIECE = 2**15
"""Ciphertexts in one message: 16 MB under a key of 2048 bits."""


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
