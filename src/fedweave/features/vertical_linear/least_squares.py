"""The products X_Pᵀ X_Q of every two members' columns, which stay encrypted.

Each member P packs its rows and sends them encrypted, once. Each other member Q weighs them by its own columns, and the
holder by its labels too, which thus never leave. Q then has ⟦X_Pᵀ X_Q⟧, and can form ⟦X_Pᵀ X_Q v_Q⟧ for any weights of
its own at a cost that does not depend on the rows. P learns only the sum of those terms over all Q: its gradient.

Without a coordinator P has the key, and another member adds up the terms for it. Otherwise the coordinator has the key,
P adds up the terms, and has them decrypted under a uniform mask. No score of any row travels in either form.

A ridge fit over all members' columns, by conjugate gradients (Hestenes and Stiefel, 1952).

The second-order Taylor form of the logistic loss (Hardy et al., 2017) is, up to scale, this very fit to the labels.
Each member has whitened its own columns, so only correlations between members are left to slow it down. Besides its
own gradient, a member learns two numbers a round and output: sums over all members, which set the step.
"""

from collections.abc import Mapping
from itertools import chain

import numpy as np
from gmpy2 import mpz

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.session import GRADIENTS, Session
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey
from fedweave.errors import RangeError
from fedweave.names import COORDINATOR

ENCRYPTED_ROWS = "encrypted rows"
TERMS = "encrypted terms of a gradient"
_VALUE_BITS = 20
_WEIGHT_BITS = 30
_LARGEST = 1.5
"""For the root mean square of a column, and of a member's partial scores. Both are 1 at most, but for rounding."""


class CrossProducts:
    """Every member makes the same calls.

    Args:
        widths: of each member's columns.
        x: this member's columns for the training rows, and after them any labels.
    """

    def __init__(self, session: Session, widths: Mapping[str, int], x: np.ndarray) -> None:
        self._session = session
        self._link = session.link
        self._x = x
        self._widths = {name: width for name, width in widths.items() if width}
        self._escrow = session.job.privacy.key_holder == "coordinator"
        self._own_key: PrivateKey | None = None
        self._unit = len(x) << 2 * _VALUE_BITS + _WEIGHT_BITS
        # By Cauchy and Schwarz, no mean of products exceeds the product of the two root mean squares.
        limit = 4 * len(session.members) * self._unit
        self._packings = {name: Packing(key, limit) for name, key in self._keys().items()}
        self._check(x)
        whole = paillier.fixed_point(x, _VALUE_BITS)
        self._send_rows(whole)
        self._products = {name: self._weigh_rows(name, whole) for name in self._widths if name != self._link.name}

    @staticmethod
    def _check(values: np.ndarray) -> None:
        if not (np.square(values).mean(axis=0) < _LARGEST**2).all():
            raise RangeError("a value of the linear model is too large, so an encrypted sum could overflow")

    def _keys(self) -> dict[str, PublicKey]:
        session = self._session
        link = self._link
        keys = {}
        if self._escrow:
            session.report("making a key", key_for=list(session.members))
            return dict.fromkeys(self._widths, ciphers.receive_key(link, COORDINATOR))
        if link.name in self._widths:
            self._own_key = ciphers.publish_key(link, session.others, session.job.privacy.key_bits)
            keys[link.name] = self._own_key.public
        return {name: keys.get(name) or ciphers.receive_key(link, name) for name in self._widths}

    def _send_rows(self, whole: np.ndarray) -> None:
        session = self._session
        link = self._link
        session.report("encrypting rows")
        packing = self._packings.get(link.name)
        if not packing:
            return
        columns = whole[:, : self._widths[link.name]]
        for start in range(0, columns.shape[1], packing.slots):
            rows = list(chain.from_iterable(map(packing.pack, columns[:, start : start + packing.slots].tolist())))
            ciphertexts = paillier.encrypt_all(self._own_key or packing.key, rows, session.cores)
            for other in session.others:
                ciphers.send_ciphertexts(link, other, ENCRYPTED_ROWS, packing.key, ciphertexts)

    def _weigh_rows(self, owner: str, whole: np.ndarray) -> list[list[mpz]]:
        """For each plaintext of the owner's columns, one ciphertext for each own column."""
        packing = self._packings[owner]
        products = []
        for _ in range(packing.count(self._widths[owner])):
            rows = ciphers.receive_ciphertexts(self._link, owner, ENCRYPTED_ROWS, packing.key, len(whole))
            products.append(paillier.products(packing.key, rows, whole, self._session.cores))
        return products

    def _adder(self, owner: str) -> str:
        return owner if self._escrow else next(name for name in self._session.members if name != owner)

    def _added(self, owner: str, terms: list[list[mpz]]) -> list[mpz]:
        link = self._link
        key = self._packings[owner].key
        senders = (name for name in self._session.others if name != owner)
        terms = [*terms, *(ciphers.receive_ciphertexts(link, name, TERMS, key) for name in senders)]
        return [key.add(column) for column in zip(*terms, strict=True)]

    def times(self, weights: np.ndarray, progress: tuple[int, int]) -> np.ndarray:
        """The mean of own row times the others' partial scores: `[own width, outputs]` for `weights` on all of `x`."""
        session = self._session
        link = self._link
        own_terms = {}
        self._check(self._x @ weights)
        whole = paillier.fixed_point(weights, _WEIGHT_BITS)
        for owner, products in self._products.items():
            key = self._packings[owner].key
            terms = [term for one in products for term in paillier.products(key, one, whole, session.cores)]
            terms = paillier.refresh_all(key, terms, session.cores)
            own_terms[owner] = terms
            adder = self._adder(owner)
            if adder != link.name:
                ciphers.send_ciphertexts(link, adder, TERMS, key, terms, onward=[(Kind.UPDATE, owner)])
        for owner in (owner for owner in own_terms if self._adder(owner) == link.name):
            total = self._added(owner, [own_terms[owner]])
            ciphers.send_ciphertexts(link, owner, GRADIENTS, self._packings[owner].key, total, kind=Kind.UPDATE)
        session.report("training", *progress, decrypt_for=list(self._widths) if self._escrow else [])
        return self._opened(weights.shape[1])

    def _opened(self, outputs: int) -> np.ndarray:
        link = self._link
        cores = self._session.cores
        packing = self._packings.get(link.name)
        if not packing:
            return np.zeros((0, outputs))
        if self._own_key:
            total = ciphers.receive_ciphertexts(link, self._adder(link.name), GRADIENTS, packing.key)
            plaintexts = paillier.decrypt_all(self._own_key, total, cores)
        else:
            total = self._added(link.name, [])
            plaintexts = ciphers.Unmasking(link, COORDINATOR, GRADIENTS, packing.key, total, cores).result()
        values = np.array([value / self._unit for value in packing.unpack(plaintexts)])
        return values.reshape(-1, outputs, packing.slots).swapaxes(1, 2).reshape(-1, outputs)[: self._widths[link.name]]


LENGTHS = "squared lengths of gradients and steps"
_CONVERGED = 1e-8
"""The gradient's length, for targets whose mean square is 1."""


def solve(
    session: Session, widths: Mapping[str, int], x: np.ndarray, penalty: np.ndarray, targets: np.ndarray, outputs: int
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """This member's weights `[width, outputs]`, its first step, and the loss before each round and after the last.

    `targets` are standardised. They have no columns but at the holder.
    """
    cross = CrossProducts(session, widths, np.hstack([x, targets])) if session.others else None
    own = x.T @ x / len(x) + np.diag(penalty)
    losses = [0.5]
    rounds = session.job.training.rounds

    def from_others(weights: np.ndarray, of_targets: float) -> np.ndarray | float:
        extended = np.vstack([weights, np.eye(targets.shape[1], outputs) * of_targets])
        return cross.times(extended, (len(losses) - 1, rounds)) if cross else 0.0

    def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        total = session.add_up(Kind.UPDATE, LENGTHS, (left * right).sum(axis=0), announced=True)
        return session.announce(Kind.UPDATE, LENGTHS, total)

    weights = np.zeros((x.shape[1], outputs))
    residual = from_others(weights, 1.0) + (x.T @ targets / len(x) if session.leads else weights)
    first = residual
    direction = residual
    squared = inner(residual, residual)
    squared_direction = squared
    while (active := squared > _CONVERGED**2).any() and len(losses) <= rounds:
        length = np.sqrt(np.where(active, squared_direction, np.inf))  # An output that has converged stays put.
        unit = direction / length
        curved = own @ unit + from_others(unit, 0.0)
        slope = squared / length
        step = slope / np.maximum(inner(unit, curved), 1e-12)
        weights = weights + step * unit
        residual = residual - step * curved
        losses.append(losses[-1] - float(np.mean(step * slope)) / 2)
        before = squared
        squared = inner(residual, residual)
        beta = squared / np.where(active, before, np.inf)
        direction = residual + beta * direction
        squared_direction = squared + beta**2 * squared_direction
    return weights, first, losses
