"""A ridge fit over all members' columns, by conjugate gradients (Hestenes and Stiefel, 1952).

The second-order Taylor form of the logistic loss (Hardy et al., 2017) is, up to scale, this very fit to the labels.
Each member has whitened its own columns, so only correlations between members are left to slow it down. Besides its
own gradient, a member learns two numbers a round and output: sums over all members, which set the step.
"""

from collections.abc import Mapping

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.protocols.vertical.encrypted.cross import CrossProducts
from fedweave.protocols.vertical.encrypted.session import Session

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
    losses, rounds = [0.5], session.job.training.rounds

    def from_others(weights: np.ndarray, of_targets: float) -> np.ndarray | float:
        extended = np.vstack([weights, np.eye(targets.shape[1], outputs) * of_targets])
        return cross.times(extended, (len(losses) - 1, rounds)) if cross else 0.0

    def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        total = session.add_up(Kind.UPDATE, LENGTHS, (left * right).sum(axis=0), announced=True)
        return session.announce(Kind.UPDATE, LENGTHS, total)

    weights = np.zeros((x.shape[1], outputs))
    residual = from_others(weights, 1.0) + (x.T @ targets / len(x) if session.leads else weights)
    first = direction = residual
    squared = squared_direction = inner(residual, residual)
    while (active := squared > _CONVERGED**2).any() and len(losses) <= rounds:
        unit = direction * active / np.sqrt(np.where(active, squared_direction, 1))
        curved = own @ unit + from_others(unit, 0.0)
        slope = squared * active / np.sqrt(np.where(active, squared_direction, 1))
        step = slope / np.maximum(inner(unit, curved), 1e-12)
        weights, residual = weights + step * unit, residual - step * curved
        losses.append(losses[-1] - float(np.mean(step * slope)) / 2)
        before, squared = squared, inner(residual, residual)
        kept = squared * active / np.where(active, before, 1)
        direction, squared_direction = residual + kept * direction, squared + kept**2 * squared_direction
    return weights, first, losses
