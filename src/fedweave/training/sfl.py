"""Structured federated learning (Chen et al., 2022): the coordinator mixes the parties' models along a graph of them.

With the trained models as the rows of V, the personal ones are U = Ã^hops V, and the shared one is the mean of U.
Unlike in the paper, Ã and that mean also weigh each party by its rows, so a complete graph gives FedAvg.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.training.compression import Order
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.rounds import Rounds
from fedweave.training.trainer import LocalTrainer
from fedweave.training.weights import as_arrays
from fedweave.training.worker import Worker

_PARTS = ("parameters", "buffers")
_MIXING = "mixing"


def given_graph(pairs: Sequence[Sequence[str]], parties: Sequence[str]) -> np.ndarray:
    graph = np.eye(len(parties))
    for one, other in (map(parties.index, pair) for pair in pairs):
        graph[one, other] = 1
        graph[other, one] = 1
    return graph


def similarity_graph(models: np.ndarray) -> np.ndarray:
    """Entry (i, j) is exp(1 - d²/m²), where d is the distance between the two models, and m is i's least to any.

    Parties that differ by chance alone are all about as far apart, and so get FedAvg. Those that differ for a reason
    drift further apart with each round in which they are mixed less.
    """
    centred = models - models.mean(axis=0)
    products = (centred @ centred.T).astype(np.float64)
    squares = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 1e-30)
    np.fill_diagonal(squares, np.inf)
    np.fill_diagonal(squares, np.minimum(squares.min(axis=1), 1e300))
    return np.exp(1 - squares / squares.diagonal()[:, None])


def mixing_matrix(graph: np.ndarray, shares: np.ndarray, hops: int) -> np.ndarray:
    """Each row sums to one. A party that reaches none with training rows gets the mean of all."""
    weighted = graph * shares
    weighted[~weighted.any(axis=1)] = shares
    return np.linalg.matrix_power(weighted / weighted.sum(axis=1, keepdims=True), hops)


class _PersonalWorker(Worker):
    def finish(self, order: Order) -> int:
        """Leaves the shared weights in the model, and the personal ones in the config."""
        super().finish({**order, **{part: order[f"personal {part}"] for part in _PARTS}})
        self.config.personal.update(as_arrays(self.trainer.model.state_dict()))
        return super().finish(order)


def sfl_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    return _PersonalWorker(link, config, stage, trainer).serve()


class GraphRounds(Rounds):
    """The state has a row for each party in "personal parameters" and "personal buffers"."""

    def run(self) -> None:
        arrays = self.state.arrays
        count = len(self.stage.sizes)
        for part in _PARTS:
            arrays.setdefault(f"personal {part}", np.tile(arrays[part], (count, 1)))
        super().run()

    def send(self, party: str, order: Mapping[str, Any], number: int, **flags: bool) -> None:
        """A party trains and validates its personal weights. At the end it gets both kinds."""
        arrays = self.state.arrays
        row = list(self.stage.sizes).index(party)
        if flags.get("final"):
            own = {f"personal {part}": arrays[f"kept personal {part}"][row] for part in _PARTS}
        else:
            own = {part: arrays[f"personal {part}"][row] for part in _PARTS}
        super().send(party, {**order, **own}, number, **flags)

    def _step(self, updated: Mapping[str, np.ndarray], members: list[str]) -> float | None:
        train_loss = super()._step(updated, members)
        arrays = self.state.arrays
        parties = list(self.stage.sizes)
        training = self.config.training
        shares = np.array([self.stage.share(party) for party in parties])
        size = len(arrays["parameters"])
        for row in np.flatnonzero(shares):
            moved = updated[parties[row]] / shares[row]
            arrays["personal parameters"][row] += moved[:size]
            arrays["personal buffers"][row] += moved[size:-1]
        graph = given_graph(training.peer_graph, parties)
        if not training.peer_graph:
            graph[np.ix_(shares > 0, shares > 0)] = similarity_graph(arrays["personal parameters"][shares > 0])
        arrays[_MIXING] = mixing_matrix(graph, shares, training.hops)
        for part in _PARTS:
            trained = arrays[f"personal {part}"]
            mixed = arrays[_MIXING].astype(trained.dtype) @ trained
            arrays[f"personal {part}"] = mixed
            arrays[part] = shares.astype(mixed.dtype) @ mixed
        return train_loss

    def keep_best(self) -> None:
        super().keep_best()
        arrays = self.state.arrays
        names = (*(f"personal {part}" for part in _PARTS), _MIXING)
        arrays |= {f"kept {name}": arrays[name].copy() for name in names if name in arrays}

    def send_final(self) -> None:
        super().send_final()
        mixing = self.state.arrays.get(f"kept {_MIXING}")
        if mixing is not None:
            self.config.findings["client_graph"] = {
                "parties": list(self.stage.sizes),
                "mixing": mixing.round(4).tolist(),
            }
