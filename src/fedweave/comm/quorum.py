"""Secure sums that survive parties dropping out (Bonawitz et al., 2017).

1. Each party makes a mask key and a self-mask seed for this round alone. It signs the public key
   with the round's number, and splits both secrets into shares, each sealed for one peer.
2. It masks its vectors with pairwise masks and its self-mask.
3. The coordinator names whose vectors arrived. For each party the others reveal a share of its seed
   if it arrived, or of its mask key if it did not, and never both. So a vector that arrives late
   stays hidden by its self-mask.

The threshold is over half of the parties and each answers once, so the coordinator cannot gather both
secrets of any party. A party also refuses to open a sum in which too few others hide it.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.participation import ABSENT, Participation, TooFewError
from fedweave.comm.sums import SecureSum
from fedweave.crypto.keys import Channel, KeyPair, derive_key
from fedweave.crypto.masks import SHARE_BYTES, add_masks, add_self_mask, combine, split
from fedweave.errors import PartyGoneError, ProtocolError
from fedweave.names import COORDINATOR

MASK_KEYS = "mask keys"
VECTORS = "masked vectors"
UNMASKING = "shares for unmasking"

_LEFT_OUT = {"left out": True}

_CROWD = 3
"""Among this many contributors, none can work out another's vector from the sum."""


def _share_channel(link: Link, peer: str, sender: str, mask_key: bytes) -> Channel:
    secret = derive_key(link.secrets[peer], "shares", mask_key.hex())
    return Channel(secret, sender, peer if sender == link.name else link.name)


def among(one: SecureSum, members: Collection[str]) -> SecureSum:
    """The sum as it is once only these parties are in it."""
    return replace(one, contributors=[party for party in one.contributors if party in members])


def only(one: SecureSum, senders: Sequence[str] | None) -> SecureSum:
    """The sum as it is if only these parties are asked. None stands for all."""
    return one if senders is None else replace(among(one, senders), senders=senders)


class Quorum:
    """One round's sums, opened together over the parties that stay.

    Args:
        threshold: the fewest parties with which a round is opened. None if it needs every party:
            the masks then come from the session's keys, which spares two round trips.
    """

    def __init__(self, threshold: int | None) -> None:
        self._threshold = threshold
        self._last_round = -1

    def suffices(self, members: Collection[str], sums: Iterable[SecureSum]) -> bool:
        assert self._threshold is not None
        crowd = min(_CROWD, self._threshold)
        hidden = (len(among(one, members).contributors) >= min(crowd, len(one.contributors)) for one in sums)
        return len(members) >= self._threshold and all(hidden)

    def decline(self, link: Link, sums: Sequence[SecureSum]) -> None:
        """Party: sit this round out."""
        masked = sums[0].masked
        for tag in [MASK_KEYS] if masked else [one.tag for one in sums]:
            link.send(COORDINATOR, Kind.SEALED, tag, ABSENT)
        if masked:
            link.recv(COORDINATOR, MASK_KEYS)

    def contribute(self, link: Link, vectors: Sequence[tuple[SecureSum, np.ndarray]], number: int = 0) -> None:
        """Party: add a vector to each of the round's sums. `number` names the round, and must rise."""
        if number <= self._last_round:
            raise ProtocolError(f"{link.name} will not take part in round {number + 1} again")
        self._last_round = number
        if self._threshold is None or not vectors or not vectors[0][0].masked:
            for one, values in vectors:
                if self._threshold is not None and self._threshold < _CROWD and one.shared:
                    # Nobody will ask before a sum of two is opened.
                    link.disclose([(Kind.UPDATE, peer) for peer in link.peers], one.tag, values.nbytes)
                one.contribute(link, values)
            return
        encoded = [one.encode(link, values) for one, values in vectors]
        keys = KeyPair()
        seed = os.urandom(32)
        secrets, shares = self._swap_keys(link, vectors[0][0].group(link), keys, seed, self._threshold)
        if not shares:
            return
        for index, ((one, _), vector) in enumerate(zip(vectors, encoded, strict=True)):
            add_masks(vector, one.ring, link.name, secrets, index)
            add_self_mask(vector, one.ring, seed, index)
        masked = {one.tag: vector for (one, _), vector in zip(vectors, encoded, strict=True)}
        # Once the vectors have left, the others' shares can open them. So the gate is asked first.
        for one, _ in vectors:
            link.disclose(one.learners(link), one.tag, masked[one.tag].nbytes)
        link.send(COORDINATOR, Kind.SEALED, VECTORS, masked)

        answer = link.recv(COORDINATOR, UNMASKING)
        if answer == _LEFT_OUT:
            return
        arrived = set(answer["arrived"])
        if not (link.name in arrived <= shares.keys() and self.suffices(arrived, (one for one, _ in vectors))):
            raise ProtocolError(f"{link.name} will not open a sum over just {', '.join(sorted(arrived))}")
        for one, _ in vectors:
            # Fewer parties tell more only if two are left, and then the sum does not open without this one.
            more = among(one, arrived).learners(link) - one.learners(link)
            if more:
                link.disclose(more, one.tag, masked[one.tag].nbytes)
        revealed = {
            party: (of_seed if party in arrived else of_key).hex() for party, (of_key, of_seed) in shares.items()
        }
        link.send(COORDINATOR, Kind.SEALED, UNMASKING, {"shares": revealed})

    def _swap_keys(
        self, link: Link, group: Sequence[str], keys: KeyPair, seed: bytes, threshold: int
    ) -> tuple[dict[str, bytes], dict[str, tuple[bytes, bytes]]]:
        """By party in this round: the secret agreed with it, and this party's shares of its key and seed.

        Both are empty if the round goes on without this party.
        """
        if len(group) >= 2 * threshold:
            raise ProtocolError(f"{link.name} will not share its secrets among {len(group)} parties; they are too many")
        of_key, of_seed = (split(secret, threshold, len(group)) for secret in (keys.secret, seed))
        dealt = dict(zip(group, zip(of_key, of_seed, strict=True), strict=True))
        sealed = {
            peer: _share_channel(link, peer, link.name, keys.public).seal(b"".join(dealt[peer])).hex()
            for peer in group
            if peer != link.name
        }
        vouched = link.trust.vouch(keys.public, "mask", link.name, str(self._last_round))
        advert = {"vouched": vouched, "shares": sealed, "seed": hashlib.sha256(seed).hexdigest()}
        link.send(COORDINATOR, Kind.SEALED, MASK_KEYS, advert)

        answer = link.recv(COORDINATOR, MASK_KEYS)
        if answer == _LEFT_OUT:
            return {}, {}
        secrets = {}
        shares = {link.name: dealt[link.name]}
        for peer, (vouched, share) in answer["adverts"].items():
            public = link.trust.accept(peer, vouched, "mask", peer, str(self._last_round))
            both = _share_channel(link, peer, peer, public).open(bytes.fromhex(share))
            secrets[peer] = keys.multiply(public)
            shares[peer] = (both[:SHARE_BYTES], both[SHARE_BYTES:])
        if len(shares) < threshold:
            raise ProtocolError(f"{link.name} will not mask a vector among just {', '.join(shares)}")
        return secrets, shares

    def collect(
        self,
        link: Link,
        invited: Sequence[str],
        sums: Sequence[SecureSum],
        before_opening: Callable[[list[str]], None] = lambda members: None,
        attendance: Participation | None = None,
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """Coordinator: the totals by tag, and the parties whose vectors are in them.

        Raises:
            TooFewError: naming those who left, if too few remain. Nothing has been opened.
        """
        if self._threshold is None or not sums:
            before_opening(list(invited))
            return {one.tag: one.collect(link) for one in sums}, list(invited)
        attendance = attendance or Participation(link)
        group = sums[0].group(link)
        if not sums[0].masked:
            return self._collect_unmasked(link, invited, sums, before_opening, attendance)

        def gather(parties: Collection[str], tag: str, next_tag: str) -> dict[str, dict[str, Any]]:
            answers = attendance.gather(parties, tag, lambda members: self.suffices(members, sums))
            enough = self.suffices(answers, sums)
            for party in parties:
                if party not in attendance.gone and not (enough and party in answers):
                    link.send(party, Kind.SEALED, next_tag, _LEFT_OUT)
            if not enough:
                raise TooFewError(link.name, [party for party in group if party not in answers])
            return answers

        adverts = gather(invited, MASK_KEYS, MASK_KEYS)
        for party in adverts:
            others = {peer: [one["vouched"], one["shares"][party]] for peer, one in adverts.items() if peer != party}
            link.send(party, Kind.SEALED, MASK_KEYS, {"adverts": others})
        vectors = gather(adverts, VECTORS, UNMASKING)
        arrived = list(vectors)
        before_opening(arrived)
        for party in arrived:
            link.send(party, Kind.SEALED, UNMASKING, {"arrived": arrived})
        totals = {one.tag: one.add_up((party, vectors[party][one.tag]) for party in arrived) for one in sums}
        revealed = attendance.gather(arrived, UNMASKING, lambda members: self.suffices(members, ()))
        if not self.suffices(revealed, ()):
            raise PartyGoneError(link.name, [party for party in group if party not in revealed], TooFewError.WHY)
        answers = {group.index(party): one["shares"] for party, one in revealed.items()}
        for party in adverts:
            secret = combine({position: bytes.fromhex(shares[party]) for position, shares in answers.items()})
            _remove_masks(party, secret, adverts, arrived, [(one, totals[one.tag]) for one in sums])
        return {one.tag: one.ring.decode(totals[one.tag], len(link.parties), len(arrived)) for one in sums}, arrived

    def _collect_unmasked(
        self,
        link: Link,
        invited: Sequence[str],
        sums: Sequence[SecureSum],
        before_opening: Callable[[list[str]], None],
        attendance: Participation,
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        arrived = list(invited)
        answers = {}
        for one in sums:
            attendance.write_off([party for party in invited if party not in arrived], one.tag)
            answers[one.tag] = attendance.gather(arrived, one.tag, lambda members: self.suffices(members, sums))
            arrived = list(answers[one.tag])
        if not self.suffices(arrived, sums):
            raise TooFewError(link.name, [party for party in sums[0].group(link) if party not in arrived])
        before_opening(arrived)
        totals = {one.tag: one.add_up((party, answers[one.tag][party]["vector"]) for party in arrived) for one in sums}
        return {one.tag: one.ring.decode(totals[one.tag], len(link.parties), len(arrived)) for one in sums}, arrived


def _remove_masks(
    party: str,
    secret: bytes,
    adverts: Mapping[str, Mapping[str, Any]],
    arrived: Collection[str],
    totals: Sequence[tuple[SecureSum, np.ndarray]],
) -> None:
    """Take away a party's self-mask or, if it dropped out, add the pairwise masks that it would have."""
    if party in arrived and hashlib.sha256(secret).hexdigest() == adverts[party]["seed"]:
        for index, (one, total) in enumerate(totals):
            add_self_mask(total, one.ring, secret, index, sign=-1)
    elif party not in arrived and KeyPair(secret).public.hex() == adverts[party]["vouched"]["key"]:
        keys = KeyPair(secret)
        secrets = {peer: keys.multiply(bytes.fromhex(adverts[peer]["vouched"]["key"])) for peer in arrived}
        for index, (one, total) in enumerate(totals):
            add_masks(total, one.ring, party, secrets, index)
    else:
        raise ProtocolError(f"the shares of a secret of {party} do not fit together, so the round cannot be opened")
