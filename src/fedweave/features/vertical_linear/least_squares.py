"""Least squares over the whitened columns of several parties, whose products stay encrypted.

Each member P packs its rows and sends them encrypted, once. Each other member Q weighs them by its own columns, and the
holder by its labels too, which thus never leave. Q then has ⟦X_Pᵀ X_Q⟧, and can form ⟦X_Pᵀ X_Q v_Q⟧ for any weights of
its own at a cost that does not depend on the rows. P learns only the sum of those terms over all Q: its gradient.

Without a coordinator P has the key, and another member adds up the terms for it. Otherwise the coordinator has the key,
P adds up the terms, and has them decrypted under a uniform mask. No score of any row travels in either form.

A ridge fit over all members' columns, by conjugate gradients (Hestenes and Stiefel, 1952).

The second-order Taylor form of the logistic loss (Hardy et al., 2017) is, up to scale, this very fit to the labels.
Each member has whitened its own columns, so only correlations between members are left to slow it down. Besides its
own gradient, a member learns two numbers a round and output: sums over all members, which set the step.

Under sample weights the holder weighs its own rows, and passes the others' encrypted rows on, times the weights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain

import numpy as np
import scipy.linalg
from gmpy2 import mpz

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.session import GRADIENTS, Session
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing, PrivateKey, PublicKey
from fedweave.errors import RangeError
from fedweave.features.vertical_linear.weighted import SAMPLE_WEIGHT_BITS
from fedweave.names import COORDINATOR
from fedweave.trees.bins import common_categories

_TAIL = 0.01
_DEPENDENT = 1e-9
"""A direction of standardised columns with less variance than this is taken to have none."""
_LONE = 0.9
"""A row with more leverage all but makes up a direction by itself."""

ENCRYPTED_ROWS = "encrypted rows"
TERMS = "encrypted terms of a gradient"
_VALUE_BITS = 20
_WEIGHT_BITS = 30
_LARGEST = 1.5
"""For the root mean square of a column, and of a member's partial scores. Both are 1 at most, but for rounding."""


def _fence(values: np.ndarray, ranks: Sequence[int]) -> tuple[float, float]:
    """One range beyond the range of all but the most extreme values, by the first of the ranks that leaves one."""
    values = np.sort(values[~np.isnan(values)])
    for rank in (rank for rank in ranks if 2 * rank <= len(values)):
        low = values[rank - 1]
        high = values[-rank]
        if low < high:
            return 2 * low - high, 2 * high - low
    middle = values[len(values) // 2] if len(values) else 0.0
    return middle, middle


def _raw(
    numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray], flagged: np.ndarray, hot: np.ndarray
) -> np.ndarray:
    flags = [np.isnan(numbers[index]) for index in flagged] + [categories[column] == value for column, value in hot]
    return np.column_stack([np.zeros((len([*numbers, *categories][0]), 0)), *numbers, *flags])


@dataclass(frozen=True)
class Fenced:
    """Numbers, then a flag for each of those with gaps, then one for each category. Outliers are drawn in."""

    flagged: np.ndarray
    hot: np.ndarray
    """`[count, 2]`: a column of categories, and one of its most frequent values."""
    low: np.ndarray
    high: np.ndarray
    fill: np.ndarray

    @classmethod
    def fit(
        cls, numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray], *, fewest: int, tight: bool
    ) -> "Fenced":
        """A column that stands out in under `fewest` rows becomes constant. `tight` fences a hundredth at each end."""
        flagged = np.flatnonzero([np.isnan(values).any() for values in numbers])
        kept = common_categories(categories, [values.max() + 1 for values in categories], np.asarray)
        hot = np.array([(column, one) for column, some in enumerate(kept) for one in some], np.int64).reshape(-1, 2)
        raw = _raw(numbers, categories, flagged, hot)
        ranks = [max(fewest, int(_TAIL * len(raw))), fewest] if tight else [fewest]
        low, high = np.array([_fence(values, ranks) for values in raw.T]).reshape(-1, 2).T
        fill = np.nansum(raw.clip(low, high), axis=0) / np.maximum((~np.isnan(raw)).sum(axis=0), 1)
        return cls(flagged, hot, low, high, fill)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Fenced":
        return cls(*(arrays[one.name] for one in fields(cls)))

    def matrix(self, numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray]) -> np.ndarray:
        raw = _raw(numbers, categories, self.flagged, self.hot)
        return np.where(np.isnan(raw), self.fill, raw.clip(self.low, self.high))


@dataclass(frozen=True)
class Whitening:
    """In the coordinates `(x - mean) @ basis`, the Hessian of a ridge fit to these columns alone is the identity."""

    mean: np.ndarray
    basis: np.ndarray
    penalty: np.ndarray
    """The ridge's part of that Hessian, a diagonal."""
    rank: int
    """How many of the columns are independent."""

    @classmethod
    def fit(cls, x: np.ndarray, l2: float, *, hide_lone_rows: bool) -> "Whitening":
        """`l2` weighs the squared weights of standardised columns against the summed squared errors.

        With `hide_lone_rows`, directions that single rows make up are left out: a sum along one is that row's term.
        """
        mean = x.mean(axis=0)
        deviation = x.std(axis=0)
        scale = np.divide(1, deviation, out=np.zeros_like(mean), where=(np.ptp(x, axis=0) > 0) & (deviation > 0))
        standard = (x - mean) * scale
        axes = np.eye(x.shape[1])
        rank = None
        covariance = standard.T @ standard / len(x)
        while True:
            variances, turned = np.linalg.eigh(axes.T @ covariance @ axes)
            axes = axes @ turned[:, variances > _DEPENDENT]
            variances = variances[variances > _DEPENDENT]
            rank = len(variances) if rank is None else rank
            along = standard @ axes
            lone = np.square(along) @ (1 / variances) > _LONE * len(x)
            if not (hide_lone_rows and lone.any()):
                break
            axes = axes @ scipy.linalg.null_space(along[lone])
        curvature = variances + l2 / len(x)
        return cls(mean, scale[:, None] * axes / np.sqrt(curvature), l2 / len(x) / curvature, rank)

    def under_weights(self, x: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> tuple["Whitening", np.ndarray]:
        """Also turns `x`, which like its weighted moments is in these coordinates."""
        if not len(mean):
            return self, x
        penalty, turned = scipy.linalg.eigh(np.diag(self.penalty), covariance + np.diag(self.penalty + _DEPENDENT))
        scale = np.linalg.norm(self.basis, axis=1)
        scale[scale == 0] = 1
        moved = mean @ np.linalg.pinv(self.basis / scale[:, None]) / scale
        return Whitening(self.mean + moved, self.basis @ turned, penalty, self.rank), (x - mean) @ turned


class CrossProducts:
    """Every member makes the same calls.

    Args:
        widths: of each member's columns.
        x: this member's columns for the training rows, and after them any labels.
        gram: the weighted means of their products.
        weights: the holder's sample weights, if it has any.
    """

    def __init__(
        self, session: Session, widths: Mapping[str, int], x: np.ndarray, gram: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self._session = session
        self._link = session.link
        self._gram = gram
        self._weights = weights
        self._widths = {name: width for name, width in widths.items() if width}
        self._escrow = session.job.privacy.key_holder == "coordinator"
        self._own_key: PrivateKey | None = None
        more_bits = SAMPLE_WEIGHT_BITS if session.is_weighted else 0
        self._unit = len(x) << 2 * _VALUE_BITS + _WEIGHT_BITS + more_bits
        # By Cauchy and Schwarz, no mean of products exceeds the product of the two root mean squares.
        limit = 4 * len(session.members) * self._unit
        self._packings = {name: Packing(key, limit) for name, key in self._keys().items()}
        self._check(np.diag(gram))
        if weights is None:
            whole = paillier.fixed_point(x, _VALUE_BITS)
        else:
            whole = paillier.fixed_point(x * weights[:, None], _VALUE_BITS + more_bits)
        self._send_rows(whole)
        self._products = {name: self._weigh_rows(name, whole) for name in self._widths if name != self._link.name}

    @staticmethod
    def _check(mean_squares: np.ndarray) -> None:
        if not (mean_squares < _LARGEST**2).all():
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
            for other in [session.holder] if session.is_weighted and not session.leads else session.others:
                ciphers.send_ciphertexts(link, other, ENCRYPTED_ROWS, packing.key, ciphertexts)

    def _pass_on(self, owner: str, rows: list[mpz], weights: np.ndarray) -> None:
        session = self._session
        key = self._packings[owner].key
        receivers = [other for other in session.others if other != owner]
        if not receivers:
            return
        factors = paillier.fixed_point(weights, SAMPLE_WEIGHT_BITS).tolist()
        weighted = paillier.refresh_all(key, list(map(key.times, rows, factors)), session.cores)
        for other in receivers:
            ciphers.send_ciphertexts(self._link, other, ENCRYPTED_ROWS, key, weighted)

    def _weigh_rows(self, owner: str, whole: np.ndarray) -> list[list[mpz]]:
        """For each plaintext of the owner's columns, one ciphertext for each own column."""
        packing = self._packings[owner]
        session = self._session
        sender = session.holder if session.is_weighted and not session.leads else owner
        products = []
        for _ in range(packing.count(self._widths[owner])):
            rows = ciphers.receive_ciphertexts(self._link, sender, ENCRYPTED_ROWS, packing.key, len(whole))
            if self._weights is not None:
                self._pass_on(owner, rows, self._weights)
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
        self._check((self._gram @ weights * weights).sum(axis=0))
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
    session: Session,
    widths: Mapping[str, int],
    x: np.ndarray,
    penalty: np.ndarray,
    targets: np.ndarray,
    outputs: int,
    sample_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """This member's weights `[width, outputs]`, its first step, and the loss before each round and after the last.

    `targets` are standardised. They have no columns but at the holder, which alone has any `sample_weights`.
    """
    width = x.shape[1]
    both = np.hstack([x, targets])
    if session.is_weighted and sample_weights is None:
        gram = np.diag(1 - penalty)  # Its columns have been whitened under the weights.
    else:
        gram = both.T @ (both if sample_weights is None else both * sample_weights[:, None]) / len(x)
    cross = CrossProducts(session, widths, both, gram, sample_weights) if session.others else None
    own = gram[:width, :width] + np.diag(penalty)
    losses = [0.5]
    rounds = session.job.training.rounds

    def from_others(weights: np.ndarray, of_targets: float) -> np.ndarray | float:
        extended = np.vstack([weights, np.eye(targets.shape[1], outputs) * of_targets])
        return cross.times(extended, (len(losses) - 1, rounds)) if cross else 0.0

    def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        total = session.add_up(Kind.UPDATE, LENGTHS, (left * right).sum(axis=0), announced=True)
        return session.announce(Kind.UPDATE, LENGTHS, total)

    weights = np.zeros((x.shape[1], outputs))
    residual = from_others(weights, 1.0) + (gram[:width, width:] if session.leads else weights)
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
