"""Secure sums that survive parties dropping out (Bonawitz et al., 2017).

1. Each party makes a mask key and a self-mask seed for this round alone. It splits both secrets into
   shares, each sealed for one peer. A share opens only with that public key and the round's number.
2. It masks its vectors with its self-mask, and with a pairwise mask for each neighbour on the round's `Circle`.
3. The coordinator names whose vectors arrived. For each party the others reveal a share of its seed
   if it arrived, or of its mask key if it did not, and never both. So a vector that arrives late
   stays hidden by its self-mask.

The threshold is over half of the parties and each answers once, so the coordinator cannot gather both
secrets of any party. A party also refuses to open a sum in which too few others hide it, or whose
parties the circle no longer connects. Shares go to all, so any `threshold` of them can open a round.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.participation import ABSENT, Answers, Participation, TooFewError
from fedweave.comm.sums import SecureSum
from fedweave.crypto.keys import Envelopes, KeyPair, labelled
from fedweave.crypto.masks import SHARE_BYTES, PairMasks, add_self_mask, combine, split
from fedweave.crypto.neighbours import Circle, joint_seed
from fedweave.errors import PartyGoneError, ProtocolError
from fedweave.names import COORDINATOR

MASK_KEYS = "mask keys"
VECTORS = "masked vectors"
UNMASKING = "shares for unmasking"

_LEFT_OUT = {"left out": True}

_CROWD = 3
"""Among this many contributors, none can work out another's vector from the sum."""


def _circle(mask_keys: Mapping[str, bytes]) -> Circle:
    return Circle(mask_keys, joint_seed(mask_keys.values()))


def _hides(circle: Circle, members: Collection[str], link: Link) -> bool:
    """The coordinator knows the masks of a party at which it sits, so that one joins no two others."""
    return circle.connects(members) and circle.connects(set(members) - set(link.hosts))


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
        series: names these rounds among others with the same numbers, so that no mask key serves in both.
    """

    def __init__(self, threshold: int | None, series: str = "") -> None:
        self._threshold = threshold
        self._series = series
        self._last_round = -1
        self._envelopes: dict[tuple[str, str], Envelopes] = {}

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
        mask_keys, shares = self._swap_keys(link, vectors[0][0].group(link), keys, seed, self._threshold)
        if not shares:
            return
        circle = _circle(mask_keys)
        masks = PairMasks(link.name, {peer: keys.multiply(mask_keys[peer]) for peer in circle.neighbours(link.name)})
        for index, ((one, _), vector) in enumerate(zip(vectors, encoded, strict=True)):
            masks.add_to(vector, one.ring)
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
        is_hidden = self.suffices(arrived, (one for one, _ in vectors)) and _hides(circle, arrived, link)
        if not (link.name in arrived <= shares.keys() and is_hidden):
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

    def _between(self, link: Link, sender: str, receiver: str) -> Envelopes:
        if (sender, receiver) not in self._envelopes:
            secret = link.secrets[receiver if sender == link.name else sender]
            self._envelopes[sender, receiver] = Envelopes(secret, sender, receiver)
        return self._envelopes[sender, receiver]

    def _swap_keys(
        self, link: Link, group: Sequence[str], keys: KeyPair, seed: bytes, threshold: int
    ) -> tuple[dict[str, bytes], dict[str, tuple[bytes, bytes]]]:
        """By party in this round: its public mask key, and this party's shares of its key and seed.

        Both are empty if the round goes on without this party.
        """
        if len(group) >= 2 * threshold:
            raise ProtocolError(f"{link.name} will not share its secrets among {len(group)} parties; they are too many")
        of_key, of_seed = (split(secret, threshold, len(group)) for secret in (keys.secret, seed))
        dealt = dict(zip(group, zip(of_key, of_seed, strict=True), strict=True))
        this_round = labelled("mask key", self._series, self._last_round)
        sealed = {
            peer: self._between(link, link.name, peer).seal(b"".join(dealt[peer]), this_round + keys.public).hex()
            for peer in group
            if peer != link.name
        }
        advert = {"key": keys.public.hex(), "shares": sealed, "seed": hashlib.sha256(seed).hexdigest()}
        link.send(COORDINATOR, Kind.SEALED, MASK_KEYS, advert)

        answer = link.recv(COORDINATOR, MASK_KEYS)
        if answer == _LEFT_OUT:
            return {}, {}
        mask_keys = {link.name: keys.public}
        shares = {link.name: dealt[link.name]}
        for peer, (key, share) in answer["adverts"].items():
            if peer not in sealed:
                raise ProtocolError(f"{link.name} will not mask a vector with {peer!r}, which is not in this sum")
            mask_keys[peer] = bytes.fromhex(key)
            both = self._between(link, peer, link.name).open(bytes.fromhex(share), this_round + mask_keys[peer])
            shares[peer] = (both[:SHARE_BYTES], both[SHARE_BYTES:])
        if len(shares) < threshold:
            raise ProtocolError(f"{link.name} will not mask a vector among just {', '.join(shares)}")
        return mask_keys, shares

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

        def gather(parties: Collection[str], tag: str, next_tag: str, circle: Circle | None = None) -> Answers:
            def are_enough(members: Collection[str]) -> bool:
                return self.suffices(members, sums) and (circle is None or _hides(circle, members, link))

            answers = attendance.gather(parties, tag, are_enough)
            enough = are_enough(answers)
            for party in parties:
                if party not in attendance.gone and not (enough and party in answers):
                    link.send(party, Kind.SEALED, next_tag, _LEFT_OUT)
            if not enough:
                raise TooFewError(link.name, [party for party in group if party not in answers])
            return answers

        adverts = gather(invited, MASK_KEYS, MASK_KEYS)
        for party in adverts:
            others = {peer: [one["key"], one["shares"][party]] for peer, one in adverts.items() if peer != party}
            link.send(party, Kind.SEALED, MASK_KEYS, {"adverts": others})
        circle = _circle({party: bytes.fromhex(one["key"]) for party, one in adverts.items()})
        vectors = gather(adverts, VECTORS, UNMASKING, circle)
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
            _remove_masks(party, secret, adverts, circle, arrived, [(one, totals[one.tag]) for one in sums])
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
    circle: Circle,
    arrived: Collection[str],
    totals: Sequence[tuple[SecureSum, np.ndarray]],
) -> None:
    """Take away a party's self-mask or, if it dropped out, add the pairwise masks that it would have."""
    if party in arrived and hashlib.sha256(secret).hexdigest() == adverts[party]["seed"]:
        for index, (one, total) in enumerate(totals):
            add_self_mask(total, one.ring, secret, index, sign=-1)
    elif party not in arrived and KeyPair(secret).public.hex() == adverts[party]["key"]:
        keys = KeyPair(secret)
        peers = (peer for peer in circle.neighbours(party) if peer in arrived)
        masks = PairMasks(party, {peer: keys.multiply(bytes.fromhex(adverts[peer]["key"])) for peer in peers})
        for one, total in totals:
            masks.add_to(total, one.ring)
    else:
        raise ProtocolError(f"the shares of a secret of {party} do not fit together, so the round cannot be opened")
