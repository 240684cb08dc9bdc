"""How a vertical job starts: the roles' offers and plan, and the ids that all members hold.

ECDH (Meadows, 1986): the leader blinds its ids with a secret scalar a, and each other member its own with b. Both
lists get the other's scalar too, and the leader compares them. So it learns its overlap with *each* member, and their
sizes. Any other member learns the leader's size, and only the overlap of *all*.

Matcher: the members share a key that the coordinator never gets, and send it a keyed token of each id. It learns the
sizes of all sets and overlaps, but no id. Every member learns only the overlap of all.

Nothing stops a member from listing guessed ids.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.blinding import POINT_BYTES, multiply_all
from fedweave.crypto.keys import KeyPair
from fedweave.errors import InputError, ProtocolError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import random_words

OFFERS = "what each party brings"

BLINDED = "blinded ids"
ANSWERS = "twice blinded ids"
TOKENS = "keyed tokens of ids"
COMMON = "which ids are common"
_KEY = "the key of the tokens"
_TAG_BYTES = 16
"""Of a token, and what is compared of a point. Among 2^32 ids, two agree by chance once in 2^64."""
PIECE = 2**16
"""Ids in one message. Beyond a piece's work, memory grows by under 100 bytes an id."""


class Offer(BaseModel, frozen=True):
    """What one party brings. It is all of the kind `schema`."""

    rows: int
    features: int
    edges: bool
    labels: bool
    words: bool
    """Whether the features are mostly sparse."""


@dataclass(frozen=True)
class Plan:
    offers: Mapping[str, Offer]

    def __post_init__(self) -> None:
        if not self.holders:
            raise RefusalError("no party has the label column; name the right one as data.label")
        if not self.providers:
            raise RefusalError("no party has a feature column or an edge; there is nothing to learn from")

    @property
    def holders(self) -> list[str]:
        return [name for name, offer in self.offers.items() if offer.labels]

    @property
    def providers(self) -> list[str]:
        return [name for name, offer in self.offers.items() if offer.features or offer.edges]

    @property
    def has_edges(self) -> bool:
        return any(offer.edges for offer in self.offers.values())

    @property
    def on_words(self) -> bool:
        return all(self.offers[name].words and self.offers[name].edges for name in self.providers)

    def members(self, holder: str) -> list[str]:
        """Those who take part in one holder's model, with the holder first."""
        return [holder, *(name for name in self.providers if name != holder)]


def refuse_hosted_server(link: Link) -> None:
    if link.hosts and len(link.parties) > 1:
        raise RefusalError(
            f"the coordinator sits at {', '.join(link.hosts)}, but this vertical job needs it to be independent: as "
            "the server it sees every party's embeddings, and as the dealer, matcher or key holder it must not hold a "
            "party's secrets"
        )


def offer_party(link: Link, offer: Offer) -> Plan:
    link.send(COORDINATOR, Kind.SCHEMA, OFFERS, offer.model_dump(), onward=[(Kind.SCHEMA, peer) for peer in link.peers])
    return Plan({name: Offer.model_validate(one) for name, one in link.recv(COORDINATOR, OFFERS)["offers"]})


def offer_coordinator(link: Link) -> Plan:
    offers = {name: Offer.model_validate(link.recv(name, OFFERS)) for name in link.parties}
    for name in link.parties:
        link.send(name, Kind.SCHEMA, OFFERS, {"offers": [[party, one.model_dump()] for party, one in offers.items()]})
    return Plan(offers)


def no_overlap(members: Iterable[str], example: str = "") -> InputError:
    return InputError(
        f"{', '.join(members)} have 0 ids in common{example}; see that all write their ids alike, as 7 is not 007 or "
        "7.0, or declare how to treat them under data.normalise; if they do, a partner may not hold these customers"
    )


def _pieces(count: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, max(count, 1), PIECE)]


def _texts(ids: pa.Array) -> list[bytes]:
    return ids.cast(pa.large_binary()).to_pylist()


def _tags(rows: np.ndarray) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(rows[:, :_TAG_BYTES]))
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(_TAG_BYTES), len(rows), [None, content])


def _send(link: Link, to: str, kind: Kind, tag: str, rows: np.ndarray) -> None:
    for piece in _pieces(len(rows)):
        link.send(to, kind, tag, {"rows": rows[piece], "last": piece.stop >= len(rows)})


def _receive(link: Link, sender: str, tag: str) -> Iterator[np.ndarray]:
    while True:
        message = link.recv(sender, tag)
        yield message["rows"]
        if message["last"]:
            return


class _Blinder:
    def __init__(self, cores: int | None) -> None:
        self._key = KeyPair()
        self._cores = cores

    def _points(self, values: Sequence[bytes], *, hashed: bool) -> np.ndarray:
        points = multiply_all(values, self._key, hashed=hashed, cores=self._cores)
        return np.frombuffer(points, np.uint8).reshape(-1, POINT_BYTES)

    def own(self, ids: pa.Array) -> np.ndarray:
        return np.vstack([self._points(_texts(ids[piece]), hashed=True) for piece in _pieces(len(ids))])

    def theirs(self, link: Link, sender: str) -> np.ndarray:
        pieces = _receive(link, sender, BLINDED)
        return np.vstack(
            [self._points([row.tobytes() for row in rows], hashed=False)[:, :_TAG_BYTES] for rows in pieces]
        )


def _lead(link: Link, ids: pa.Array, others: Sequence[str], cores: int | None) -> np.ndarray:
    blinder = _Blinder(cores)
    places = {}
    own = blinder.own(ids)
    for other in others:
        _send(link, other, Kind.OVERLAP, BLINDED, own)
    for other in others:
        theirs = blinder.theirs(link, other)
        answers = np.vstack(list(_receive(link, other, ANSWERS)))
        if len(answers) != len(ids):
            raise ProtocolError(f"{other} did not answer every id of {link.name}")
        places[other] = np.asarray(pc.fill_null(pc.index_in(_tags(answers), _tags(theirs)), -1)), len(theirs)
    shared = np.all([place >= 0 for place, _ in places.values()], axis=0)
    for other, (place, count) in places.items():
        _send(link, other, Kind.OVERLAP, COMMON, np.bincount(place[shared], minlength=count) > 0)
    return shared


def _follow(link: Link, ids: pa.Array, leader: str, cores: int | None) -> np.ndarray:
    blinder = _Blinder(cores)
    _send(link, leader, Kind.OVERLAP, BLINDED, blinder.own(ids))
    _send(link, leader, Kind.OVERLAP, ANSWERS, blinder.theirs(link, leader))
    return np.concatenate(list(_receive(link, leader, COMMON)))


def _by_matcher(link: Link, ids: pa.Array, members: Sequence[str]) -> np.ndarray:
    if link.name == members[0]:
        key = os.urandom(32)
        for other in members[1:]:
            link.send(other, Kind.SEALED, _KEY, {"key": key.hex()})
    else:
        key = bytes.fromhex(link.recv(members[0], _KEY)["key"])

    def tokens(piece: slice) -> bytes:
        return b"".join(
            [hashlib.blake2b(text, digest_size=_TAG_BYTES, key=key).digest() for text in _texts(ids[piece])]
        )

    rows = np.frombuffer(b"".join(map(tokens, _pieces(len(ids)))), np.uint8).reshape(-1, _TAG_BYTES)
    link.disclose([(Kind.OVERLAP, other) for other in members if other != link.name], TOKENS, rows.nbytes)
    _send(link, COORDINATOR, Kind.OVERLAP, TOKENS, rows)
    return np.concatenate(list(_receive(link, COORDINATOR, COMMON)))


def match(link: Link, members: Sequence[str]) -> None:
    """Coordinator: play the matcher."""
    tokens = {member: _tags(np.vstack(list(_receive(link, member, TOKENS)))) for member in members}
    shared = reduce(lambda so_far, other: so_far.filter(pc.is_in(so_far, other)), tokens.values())
    for member, own in tokens.items():
        _send(link, member, Kind.OVERLAP, COMMON, np.asarray(pc.is_in(own, shared)))


def align(link: Link, ids: pa.Array, members: Sequence[str], *, matcher: bool, cores: int | None = None) -> np.ndarray:
    """Every member calls this at once, with distinct ids. The first one leads."""
    rows = np.argsort(random_words(len(ids)))  # The order of a table could tell the ids that are not common.
    if len(members) > 1:
        shuffled = ids.take(rows)
        if matcher:
            shared = _by_matcher(link, shuffled, members)
        elif link.name == members[0]:
            shared = _lead(link, shuffled, members[1:], cores)
        else:
            shared = _follow(link, shuffled, members[0], cores)
        if shared.shape != rows.shape or shared.dtype != bool:
            raise ProtocolError(f"the answer to {link.name} on which ids are common does not fit its ids")
        rows = rows[shared]
    return rows[np.asarray(pc.sort_indices(ids.take(rows)), np.int64)]
