"""How a vertical job starts: the roles' offers and plan, and the ids that all members hold.

ECDH (Meadows, 1986): the leader blinds its ids with a secret scalar a, and each other member its own with b. Both
lists get the other's scalar too, and the leader compares them. So it learns its overlap with *each* member, and their
sizes. Any other member learns the leader's size, and only the overlap of *all*.

Where their sets are large, the leader and a member use the OPRF of `oprf_psi` in its place, which tells them the same.

Matcher: the members share a key that the coordinator never gets, and send it a keyed token of each id. It learns the
sizes of all sets and overlaps, but no id. Every member learns only the overlap of all.

Nothing stops a member from listing guessed ids.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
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
from fedweave.protocols import oprf_psi
from fedweave.protocols.pieces import TAG_BYTES, pieces, places_among, received_rows, send_rows, tags, texts

OFFERS = "what each party brings"

SIZES = "numbers of ids"
BLINDED = "blinded ids"
ANSWERS = "twice blinded ids"
TOKENS = "keyed tokens of ids"
COMMON = "which ids are common"
_KEY = "the key of the tokens"
_FEW = 4096
"""With fewer ids on both sides together, ECDH is done before the oblivious transfers have paid off."""
_UNEVEN = 100
_MOST_UNEVEN = 2**15
"""Where one set dwarfs the other, ECDH sends at most two thirds of the bytes, which is worth a few seconds."""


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


class _Blinder:
    def __init__(self, cores: int | None) -> None:
        self._key = KeyPair()
        self._cores = cores

    def _points(self, values: Sequence[bytes], *, hashed: bool) -> np.ndarray:
        points = multiply_all(values, self._key, hashed=hashed, cores=self._cores)
        return np.frombuffer(points, np.uint8).reshape(-1, POINT_BYTES)

    def own(self, ids: pa.Array) -> np.ndarray:
        return np.vstack([self._points(texts(ids[piece]), hashed=True) for piece in pieces(len(ids))])

    def theirs(self, link: Link, sender: str) -> np.ndarray:
        blinded = received_rows(link, sender, BLINDED)
        return np.vstack(
            [self._points([row.tobytes() for row in rows], hashed=False)[:, :TAG_BYTES] for rows in blinded]
        )


def suits_oprf(one: int, other: int) -> bool:
    """For two sets of these sizes."""
    smaller, larger = sorted((one, other))
    is_uneven = smaller * _UNEVEN < larger <= _MOST_UNEVEN
    return one + other >= _FEW and not is_uneven


def _sizes_for_oprf(link: Link, count: int, others: Sequence[str]) -> dict[str, int]:
    """Of those of the others with whom the OPRF takes the place of ECDH."""
    for other in others:
        link.send(other, Kind.OVERLAP, SIZES, {"ids": count})
    sizes = {other: link.recv(other, SIZES)["ids"] for other in others}
    return {other: size for other, size in sizes.items() if suits_oprf(count, size)}


def _by_ecdh(link: Link, ids: pa.Array, others: Sequence[str], cores: int | None) -> dict[str, tuple[np.ndarray, int]]:
    """By member: each id's place among that member's or -1, and their number."""
    if not others:
        return {}
    blinder = _Blinder(cores)
    places = {}
    own = blinder.own(ids)
    for other in others:
        send_rows(link, other, BLINDED, own)
    for other in others:
        theirs = blinder.theirs(link, other)
        answers = np.vstack(list(received_rows(link, other, ANSWERS)))
        if len(answers) != len(ids):
            raise ProtocolError(f"{other} did not answer every id of {link.name}")
        places[other] = places_among(answers, theirs), len(theirs)
    return places


def _lead(link: Link, ids: pa.Array, others: Sequence[str], sizes: Mapping[str, int], cores: int | None) -> np.ndarray:
    places = _by_ecdh(link, ids, [other for other in others if other not in sizes], cores)
    if sizes:
        digests = oprf_psi.digests_of(ids)
        places |= {other: (oprf_psi.ask(link, other, digests, size), size) for other, size in sizes.items()}
    shared = np.all([place >= 0 for place, _ in places.values()], axis=0)
    for other, (place, count) in places.items():
        send_rows(link, other, COMMON, np.bincount(place[shared], minlength=count) > 0)
    return shared


def _follow(link: Link, ids: pa.Array, leader: str, sizes: Mapping[str, int], cores: int | None) -> np.ndarray:
    if sizes:
        oprf_psi.hold(link, leader, oprf_psi.digests_of(ids), sizes[leader])
    else:
        blinder = _Blinder(cores)
        send_rows(link, leader, BLINDED, blinder.own(ids))
        send_rows(link, leader, ANSWERS, blinder.theirs(link, leader))
    return np.concatenate(list(received_rows(link, leader, COMMON)))


def _in_pairs(link: Link, ids: pa.Array, members: Sequence[str], cores: int | None, *, only_ecdh: bool) -> np.ndarray:
    leader, *others = members
    partners = others if link.name == leader else [leader]
    sizes = {} if only_ecdh else _sizes_for_oprf(link, len(ids), partners)
    if link.name == leader:
        return _lead(link, ids, others, sizes, cores)
    return _follow(link, ids, leader, sizes, cores)


def _by_matcher(link: Link, ids: pa.Array, members: Sequence[str]) -> np.ndarray:
    if link.name == members[0]:
        key = os.urandom(32)
        for other in members[1:]:
            link.send(other, Kind.SEALED, _KEY, {"key": key.hex()})
    else:
        key = bytes.fromhex(link.recv(members[0], _KEY)["key"])

    def tokens(piece: slice) -> bytes:
        return b"".join([hashlib.blake2b(text, digest_size=TAG_BYTES, key=key).digest() for text in texts(ids[piece])])

    rows = np.frombuffer(b"".join(map(tokens, pieces(len(ids)))), np.uint8).reshape(-1, TAG_BYTES)
    link.disclose([(Kind.OVERLAP, other) for other in members if other != link.name], TOKENS, rows.nbytes)
    send_rows(link, COORDINATOR, TOKENS, rows)
    return np.concatenate(list(received_rows(link, COORDINATOR, COMMON)))


def match(link: Link, members: Sequence[str]) -> None:
    """Coordinator: play the matcher."""
    tokens = {member: tags(np.vstack(list(received_rows(link, member, TOKENS)))) for member in members}
    shared = reduce(lambda so_far, other: so_far.filter(pc.is_in(so_far, other)), tokens.values())
    for member, own in tokens.items():
        send_rows(link, member, COMMON, np.asarray(pc.is_in(own, shared)))


def align(
    link: Link,
    ids: pa.Array,
    members: Sequence[str],
    *,
    matcher: bool,
    only_ecdh: bool = False,
    cores: int | None = None,
) -> np.ndarray:
    """Every member calls this at once, with distinct ids. The first one leads."""
    rows = np.argsort(random_words(len(ids)))  # The order of a table could tell the ids that are not common.
    if len(members) > 1:
        shuffled = ids.take(rows)
        if matcher:
            shared = _by_matcher(link, shuffled, members)
        else:
            shared = _in_pairs(link, shuffled, members, cores, only_ecdh=only_ecdh)
        if shared.shape != rows.shape or shared.dtype != bool:
            raise ProtocolError(f"the answer to {link.name} on which ids are common does not fit its ids")
        rows = rows[shared]
    return rows[np.asarray(pc.sort_indices(ids.take(rows)), np.int64)]
