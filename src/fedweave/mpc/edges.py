"""Sums of shared values along edges that one party knows (Araki and others, 2021).

Each party's edges and one marker for each node fill a row of slots. In the order of the sources, a running sum carries
each node's value to its edges. In the order of the targets, another adds the edges up. Three oblivious permutations
lead from the nodes to the first order, on to the second, and back. The others learn only a rounded count of edges.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedweave.mpc.base import Mpc, inverse
from fedweave.mpc.values import WORD, Masked, Shared, concatenate


def rounded_up(count: int) -> int:
    """To three binary digits, and 64 at least."""
    step = max(64, 2 ** max(0, count.bit_length() - 3))
    return max(1, -(-count // step)) * step


def _running(x: Shared, *, back: bool) -> Shared:
    if back:
        return x.each(lambda part: np.cumsum(part[..., ::-1], axis=-1, dtype=WORD)[..., ::-1])
    return x.each(lambda part: np.cumsum(part, axis=-1, dtype=WORD))


def _steps(x: Shared, *, back: bool) -> Shared:
    """Undoes `_running`."""
    if back:
        return x.each(lambda part: np.negative(np.diff(part, append=WORD(0))))
    return x.each(lambda part: np.diff(part, prepend=WORD(0)))


def _orders(markers: int, slots: int, source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Slots that are neither markers nor edges come last in both orders."""
    nodes = np.arange(markers)
    spare = np.full(slots - markers - len(source), 2 * markers)
    by_source = np.argsort(np.concatenate([2 * nodes, 2 * source + 1, spare]), kind="stable")
    by_target = np.argsort(np.concatenate([2 * nodes + 1, 2 * target, spare]), kind="stable")
    return [by_source, inverse(by_source)[by_target], inverse(by_target)]


class EdgeSums:
    """Values have the nodes on their last axis. A value for each slot is a list, with an array for each party.

    Args:
        counts: by party, a public bound on its edges.
        targets: by party, how many nodes its edges may lead to.
        ends: this party's own sources and targets.
    """

    def __init__(
        self,
        mpc: Mpc,
        counts: Mapping[str, int],
        sources: int,
        targets: Mapping[str, int],
        ends: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        self.mpc = mpc
        self._sources = sources
        self._targets = [targets[party] for party in counts]
        self._markers = {party: max(sources, targets[party]) for party in counts}
        self._slots = {party: self._markers[party] + count for party, count in counts.items()}
        self.cost = sum(self._slots.values())
        """The values that one column takes."""
        own: Sequence[np.ndarray | None] = [None] * 3
        if ends is not None:
            own = _orders(self._markers[mpc.name], self._slots[mpc.name], *ends)
        self._by_source = own[0]
        self._shuffles = [[mpc.shuffle(party, size, order) for party, size in self._slots.items()] for order in own]

    def share(self, values: np.ndarray | None) -> list[Shared]:
        """Each party gives a whole number for each of its edges. Every other slot gets zero."""
        own = None
        if self._by_source is not None and values is not None:
            start = self._markers[self.mpc.name]
            own = np.pad(values, (start, len(self._by_source) - start - len(values)))[self._by_source]
        return self.mpc.share_each({party: (size,) for party, size in self._slots.items()}, own)

    def _spread(self, nodes: Sequence[Shared], *, back: bool) -> list[Shared]:
        """Into the first slots, as the steps from node to node."""
        filled = []
        for x, (party, size) in zip(nodes, self._slots.items(), strict=True):
            rest = x.shape[:-1]
            steps = _steps(concatenate([x, self.mpc.zeros(*rest, self._markers[party] - x.shape[-1])], -1), back=back)
            filled.append(concatenate([steps, self.mpc.zeros(*rest, size - steps.shape[-1])], -1))
        return filled

    def _collect(self, slots: Sequence[Shared], sizes: Sequence[int], *, back: bool) -> list[Shared]:
        cut = zip(slots, self._markers.values(), sizes, strict=True)
        return [_steps(x[..., :markers], back=back)[..., :size] for x, markers, size in cut]

    def _permute(self, slots: Sequence[Shared], step: int, *, back: bool) -> list[Shared]:
        return self.mpc.permute(slots, self._shuffles[step], back=back)

    def of_sources(self, x: Shared) -> list[Shared]:
        """For each edge, the value of its source."""
        slots = self._permute(self._spread([x] * len(self._slots), back=False), 0, back=False)
        return [_running(one, back=False) for one in slots]

    def of_targets(self, nodes: Sequence[Shared]) -> list[Shared]:
        slots = self._permute(self._spread(nodes, back=True), 2, back=True)
        return self._permute([_running(one, back=True) for one in slots], 1, back=True)

    def at_targets(self, slots: Sequence[Shared]) -> list[Shared]:
        """For each party's targets, the sum over its edges. Slots that are no edges must hold zero."""
        running = [_running(one, back=False) for one in self._permute(slots, 1, back=False)]
        return self._collect(self._permute(running, 2, back=False), self._targets, back=False)

    def at_sources(self, slots: Sequence[Shared]) -> Shared:
        running = self._permute([_running(one, back=True) for one in slots], 0, back=True)
        return added(self._collect(running, [self._sources] * len(running), back=True))

    def weighted(self, slots: Sequence[Shared], weights: Sequence[Masked]) -> list[Shared]:
        pairs = zip(self.mpc.mask(*slots), weights, strict=True)
        return [self.mpc.product(x, weight.broadcast_to(*[1] * (len(x.shape) - 1), len(weight))) for x, weight in pairs]

    def _by_columns(self, count: int, sums: Callable[[slice], Sequence[Shared]]) -> list[Shared]:
        pieces = [sums(block) for block in self.mpc.blocks(count, self.cost, 2**21)]
        return [concatenate(same) for same in zip(*pieces, strict=True)]

    def forward(self, x: Shared, weights: Sequence[Masked]) -> list[Shared]:
        """`[columns, sources]` gives each party's `[columns, targets]`, not rescaled."""
        return self._by_columns(
            len(x), lambda block: self.at_targets(self.weighted(self.of_sources(x[block]), weights))
        )

    def backward(self, nodes: Sequence[Shared], weights: Sequence[Masked]) -> Shared:
        """The transpose of `forward`."""

        def sums(block: slice) -> list[Shared]:
            return [self.at_sources(self.weighted(self.of_targets([x[block] for x in nodes]), weights))]

        return self._by_columns(len(nodes[0]), sums)[0]

    def plain(self, x: Shared, *, back: bool = False) -> Shared:
        """Over all parties' edges, or `back` against them, where each counts 1 and the sources are the targets.

        It takes no product. A node's marker carries its own value along, which is taken off again.
        """

        def sums(block: slice) -> list[Shared]:
            if back:
                return [self.at_sources(self.of_targets([x[block]] * len(self._slots)))]
            return [added(self.at_targets(self.of_sources(x[block])))]

        return self._by_columns(len(x), sums)[0] - x * len(self._slots)


def added(arrays: Sequence[Shared]) -> Shared:
    return sum(arrays[1:], arrays[0])
