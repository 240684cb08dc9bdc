"""ECDH private set intersection (Meadows, 1986): which peer holds each id that a party asks about.

With a secret scalar a at the asker and b at the holder, the asker sends a·H(id) for its questions.
The holder returns b·a·H(id) in the same order, and b·H(id) for all that it holds, in an order that
tells nothing. The asker multiplies the latter by a and compares.

The asker learns which of its questions each peer holds, and how many ids that peer has. The holder
learns only how many questions there were. Nothing stops an asker from asking about guessed ids.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.hash_to_curve import hash_to_curve
from fedweave.crypto.keys import KeyPair
from fedweave.errors import ProtocolError

_DOMAIN = b"FEDWEAVE-PSI-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_RO_"
_QUESTIONS = "blinded ids asked about"
_ANSWERS = "blinded ids held"


def _blinded(ids: Iterable[str], key: KeyPair) -> list[bytes]:
    return [key.multiply(hash_to_curve(text.encode(), _DOMAIN)) for text in ids]


def _pack(points: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(points), np.uint8).reshape(-1, 32)


def _multiplied(points: np.ndarray, key: KeyPair) -> list[bytes]:
    return [key.multiply(point.tobytes()) for point in points]


def find_holders(link: Link, asked: Sequence[str], held: Iterable[str]) -> dict[str, np.ndarray]:
    """Every party calls this at once, each with distinct ids.

    Returns:
        By peer, a boolean for each of `asked`.
    """
    asking_key = KeyPair()
    holding_key = KeyPair()
    # Sorting by the blinded value is a shuffle that only the key's owner can undo.
    questions = _blinded(asked, asking_key)
    order = sorted(range(len(questions)), key=questions.__getitem__)
    shuffled = _pack(questions[index] for index in order)
    for peer in link.peers:
        link.send(peer, Kind.OVERLAP, _QUESTIONS, {"points": shuffled})

    own_points = None
    for peer in link.peers:
        theirs = link.recv(peer, _QUESTIONS)["points"]
        if len(theirs):
            if own_points is None:
                own_points = _pack(sorted(_blinded(held, holding_key)))
            answer = {"asked": _pack(_multiplied(theirs, holding_key)), "held": own_points}
            link.send(peer, Kind.OVERLAP, _ANSWERS, answer)

    holders = {peer: np.zeros(len(asked), bool) for peer in link.peers}
    for peer in link.peers if asked else ():
        answer = link.recv(peer, _ANSWERS)
        if len(answer["asked"]) != len(asked):
            raise ProtocolError(f"{peer} did not answer every id that {link.name} asked about")
        peer_holds = set(_multiplied(answer["held"], asking_key))
        holders[peer][order] = [point.tobytes() in peer_holds for point in answer["asked"]]
    return holders
