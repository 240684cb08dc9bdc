"""Spreads scores over the whole graph: h <- (1 - a) Â h + a s, with Â = D^-1/2 (A + I) D^-1/2.

In each step a party sends each peer one sum for each of that peer's nodes that its own nodes point
at. Many of those sums have a single term, so the peer learns single nodes' scores. Only safe scores
are sent. Along paths that never leave the party, its model's own scores take their place.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.training.subgraph import Subgraph

STEPS = 10
SCORE_SUMS = "sums of neighbours' scores"
"""Rows are the receiver's nodes with an edge from the sender, in the order of their ids. The last
column is the same sum over a column of ones."""


@dataclass(frozen=True)
class Spread:
    """The first two are by own share a."""

    safe: dict[float, np.ndarray]
    """From safe scores alone, so that even training rows can judge it."""
    scores: dict[float, np.ndarray]
    neighbourhood: np.ndarray
    """For each node: its log degree, and the mean safe score and the log weight within one and two hops."""


def spread(link: Link, subgraph: Subgraph, safe: np.ndarray, own: np.ndarray, own_shares: Iterable[float]) -> Spread:
    """Every party calls this at once. The result is a polynomial in Â, so one pass serves every share."""
    degree = subgraph.adjacency.sum(axis=1) + 1.0
    for border in subgraph.borders.values():
        degree[border.receivers] += border.incoming.sum(axis=1)
    scale = degree[:, None] ** -0.5
    width = safe.shape[1]

    # The columns that travel come first: safe scores and ones. The rest stay here.
    power = np.hstack([safe, np.ones((len(safe), 1)), own - safe])
    sums = {share: np.zeros_like(power) for share in own_shares}
    neighbourhood = [np.log(degree)[:, None]]
    for step in range(STEPS):
        for share, total in sums.items():
            total += share * (1 - share) ** step * power
        power = _hop(link, subgraph, power * scale, width + 1) * scale
        if step < 2:
            neighbourhood += [power[:, :width] / power[:, [width]], np.log(power[:, [width]])]
    for share, total in sums.items():
        total += (1 - share) ** STEPS * power
        total /= total[:, [width]]
    return Spread(
        {share: total[:, :width] for share, total in sums.items()},
        {share: total[:, :width] + total[:, width + 1 :] for share, total in sums.items()},
        np.hstack(neighbourhood),
    )


def _hop(link: Link, subgraph: Subgraph, values: np.ndarray, travelling: int) -> np.ndarray:
    """(A + I) times `values`: over the whole graph for the first columns, over own edges for the rest."""
    sums = {
        peer: border.outgoing @ values[border.senders, :travelling]
        for peer, border in subgraph.borders.items()
        if len(border.senders)
    }
    link.disclose_beyond(sums, Kind.SCORES, SCORE_SUMS, sum(one.nbytes for one in sums.values()))
    for peer, own in sums.items():
        link.send(peer, Kind.SCORES, SCORE_SUMS, {"sums": own})
    result = subgraph.adjacency @ values + values
    for peer, border in subgraph.borders.items():
        if len(border.receivers):
            result[border.receivers, :travelling] += link.recv(peer, SCORE_SUMS)["sums"]
    return result
