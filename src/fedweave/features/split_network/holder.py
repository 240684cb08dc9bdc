"""The label holder's part: it leads the steps, and alone has the labels, the head and the predictions.

Under label DP a second head learns from the randomised labels, and only its gradients are returned. The head that
predicts learns from the true ones, and nothing that depends on it leaves but when to keep and to stop.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.contributions import Outputs
from fedweave.core.vertical.randomised_labels import randomised_labels
from fedweave.errors import RangeError
from fedweave.features.split_network import steps
from fedweave.features.split_network.blocks import Block
from fedweave.features.split_network.provider import Provider
from fedweave.features.split_network.seeds import BATCHES, HEAD, draw_privately, seed_for
from fedweave.features.split_network.steps import Action
from fedweave.names import COORDINATOR
from fedweave.nn.plain import MLP
from fedweave.privacy.releases import RowMechanism, to_max_norm
from fedweave.protocols.vertical_plan import Plan
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import TrainingConfig
from fedweave.training.validation import is_best
from fedweave.training.worker import LossGuard, watched

_TOLD_TO_THE_SERVER = (
    *(f"model.{key}" for key in ("hidden", "embedding", "combine", "middle_layers", "dropout", "initial", "agreement")),
    *(f"training.{key}" for key in ("dtype", "learning_rate", "weight_decay")),
    "privacy.release_once",
)
_SCORED_AT_ONCE = 2**18


def open_server(link: Link, config: TrainingConfig, count: int, rows: int, middle: Mapping[str, Tensor] | None) -> None:
    """Says what to build: for `count` embeddings of this many common rows, with any trained weights."""
    keys = {path: getattr(getattr(config.job, path.split(".")[0]), path.split(".")[1]) for path in _TOLD_TO_THE_SERVER}
    weights = {name: tensor.cpu().numpy() for name, tensor in (middle or {}).items()}
    kind = Kind.EMBEDDINGS if weights else Kind.SCHEMA
    link.send(COORDINATOR, kind, steps.MIDDLE, {"keys": keys, "count": count, "rows": rows, **weights})


class _Head(nn.Module):
    """Beside the server's hidden vectors it may read the holder's own block, which then needs no noise."""

    def __init__(self, config: TrainingConfig, width: int, own: tuple[Block, np.ndarray] | None, *, deep: bool) -> None:
        super().__init__()
        hidden = config.model.hidden
        outputs = config.task.width
        self._own = own
        if own:
            self.bottom = own[0].network(config.job.changed({"privacy.release_once": False, "model.embedding": hidden}))
        self.top = MLP([width + hidden * bool(own), hidden, outputs]) if deep else nn.Linear(width, outputs)

    def forward(self, hidden: Tensor, rows: np.ndarray) -> Tensor:
        if self._own:
            (block, common) = self._own
            bottom = self.bottom
            if block.graph:
                own = bottom(bottom.initial(block.features()), block.graph)[torch.tensor(common[rows])]
            else:
                own = bottom(bottom.initial(block.features(common[rows])), None)
            # Scaled alike, or strong noise would drown the part that has none.
            hidden = torch.cat([nn.functional.rms_norm(part, part.shape[1:]) for part in (hidden, own)], dim=1)
        return self.top(hidden)


class Holder:
    """Rows are positions among the common ids. `weights` are those of a trained head."""

    def __init__(
        self,
        link: Link,
        config: TrainingConfig,
        plan: Plan,
        own: Provider | None,
        count: int,
        weights: Mapping[str, Tensor] | None,
        *,
        private_head: bool,
    ) -> None:
        self.link = link
        self.config = config
        self.own = own
        self.others = plan.members(link.name)[1:]
        self._agrees = bool(config.model.agreement) and count > 1
        model = config.model
        self._step = 0
        self._round = 0
        assert model.embedding
        width = model.hidden if model.middle_layers else model.embedding * (count if model.combine == "concat" else 1)
        if weights is None:
            draw_privately(config.job, HEAD)
        once = config.privacy.release_once
        head = _Head(config, width, own.blocks[0] if own and once else None, deep=private_head or once)
        self._final: Tensor | None = None
        self.head = head.to(config.device, config.dtype)
        if weights is not None:
            self.head.load_state_dict(weights)
        self.decoy = nn.Linear(width, config.task.width).to(config.device, config.dtype) if private_head else None

    def order(self, do: Action, rows: np.ndarray | None = None) -> dict:
        order = {"do": do, "step": self._step, "round": self._round, "rows": np.zeros(0, int) if rows is None else rows}
        order["all"] = do == "train" and self._agrees
        for role in (*self.others, COORDINATOR):
            self.link.send(role, Kind.OVERLAP, steps.ORDERS, order)
        if self.own:
            self.own.obey(order)
        return order

    def _hidden(self) -> Tensor:
        return torch.tensor(self.link.recv(COORDINATOR, steps.HIDDEN)["values"], device=self.config.device)

    def _scored(self, rows: np.ndarray) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The hidden vectors of these rows, in pieces."""
        for piece in np.split(rows, range(_SCORED_AT_ONCE, len(rows), _SCORED_AT_ONCE)):
            if self._final is None:
                self.order("score", piece)
            yield self._hidden() if self._final is None else self._final[piece], piece

    def outputs(self, rows: np.ndarray) -> Tensor:
        with torch.no_grad():
            return torch.cat([self.head.eval()(*piece) for piece in self._scored(rows)])

    def without_some(self, rows: np.ndarray) -> Outputs:
        """The server keeps these rows' embeddings, and puts an absent party's mean in place of each of its own."""
        self.order("value", rows)

        def outputs(present: Sequence[str]) -> Tensor:
            self.link.send(COORDINATOR, Kind.SCHEMA, steps.ORDERS, {"do": "recombine", "present": list(present)})
            with torch.no_grad():
                return self.head.eval()(self._hidden(), rows)

        return outputs

    def _decoy_loss(self, hidden: Tensor, told: Tensor) -> Tensor:
        """Without class weights, which come from the true labels."""
        assert self.decoy
        outputs = self.decoy(hidden)
        if told.shape[1] == 1:
            return nn.functional.cross_entropy(outputs, told[:, 0].long(), reduction="sum")
        known = (~told.isnan()).to(outputs)
        return nn.functional.binary_cross_entropy_with_logits(outputs, (told == 1).to(outputs), known, reduction="sum")

    def _return(self, rows: np.ndarray, gradient: np.ndarray, mechanism: RowMechanism | None) -> None:
        privacy = self.config.privacy
        gradient = to_max_norm(gradient) if privacy.max_norm else gradient
        values = {"values": mechanism(rows, gradient) if mechanism else gradient}
        onward = [(Kind.EMBEDDINGS, other) for other in self.others if not privacy.release_once]
        self.link.send(COORDINATOR, Kind.EMBEDDINGS, steps.HIDDEN_GRADIENTS, values, onward=onward)

    def _batches(self, train: np.ndarray, number: int) -> list[np.ndarray]:
        shuffled = np.random.default_rng(seed_for(self.config.job, BATCHES, number)).permutation(train)
        return np.array_split(shuffled, math.ceil(len(train) / (self.config.training.batch_size or len(train))))

    def _validated(self, y: np.ndarray, val: np.ndarray) -> tuple[float | None, float]:
        """The metric and the loss."""
        task = self.config.task
        outputs = self.outputs(val)
        loss = task.loss(outputs, torch.from_numpy(y[val]).to(outputs.device)).item() / len(val)
        return task.validation_metric(task.totals(task.scores(outputs), y[val])), loss

    def _finish_head(self, y: np.ndarray, train: np.ndarray, val: np.ndarray, state: LoopState) -> None:
        """Under label DP the head has chased embeddings that noise kept moving. Now it learns the final ones."""
        config = self.config
        best = copy.deepcopy(state)
        kept = copy.deepcopy(self.head.state_dict())
        self._final = final = torch.cat([hidden for hidden, _ in self._scored(np.arange(len(y)))])
        labels = torch.from_numpy(y).to(config.device)
        optimiser = steps.optimiser_for(self.head.parameters(), config.training)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, config.training.rounds)
        for number in range(config.training.rounds):
            for rows in self._batches(train, number):
                optimiser.zero_grad()
                (config.task.loss(self.head.train()(final[rows], rows), labels[rows]) / len(rows)).backward()
                optimiser.step()
            schedule.step()
            if is_best(best, config, *self._validated(y, val)):
                kept = copy.deepcopy(self.head.state_dict())
        self.head.load_state_dict(kept)

    def train(
        self, y: np.ndarray, train: np.ndarray, val: np.ndarray, mechanism: RowMechanism | None
    ) -> tuple[LoopState, dict[str, Tensor]]:
        """Leaves every role with the best round's weights. Returns the course, and the server's weights."""
        config = self.config
        task = self.config.task
        training = self.config.training
        labels, told = (torch.from_numpy(one).to(config.device) for one in (y, randomised_labels(config, y, train)))
        heads = nn.ModuleList([self.head, *([self.decoy] if self.decoy else [])])
        optimiser = steps.optimiser_for(heads.parameters(), training)
        guard = LossGuard()
        state = LoopState({}, [], history=[[None] * 3])
        kept = self.head.state_dict()

        def step(rows: np.ndarray) -> float:
            order = self.order("train", rows)
            hidden = self._hidden().requires_grad_()
            optimiser.zero_grad()
            loss = task.loss(self.head.train()(hidden.detach() if self.decoy else hidden, rows), labels[rows])
            if not math.isfinite(loss.item()):
                raise RangeError("the loss is not a finite number")
            guard.check(loss.item() / len(rows))
            ((loss + (self._decoy_loss(hidden, told[rows]) if self.decoy else 0)) / len(rows)).backward()
            optimiser.step()
            assert hidden.grad is not None
            if steps.returns_gradients(config.job):
                self._return(rows, hidden.grad.cpu().numpy() * len(rows), mechanism)
            if self.own:
                self.own.learn(order)
            self._step += 1
            return loss.item()

        while (
            state.round < training.rounds
            and not 0 < training.patience * bool(len(val)) <= state.round - state.improved_in
        ):
            with watched(self.link.name, state.round + 1):
                state.history[-1][0] = sum(map(step, self._batches(train, state.round))) / len(train)
                self._round = state.round = state.round + 1
                metric, loss = self._validated(y, val) if len(val) else (None, None)
            state.history.append([None, loss, metric])
            if loss is None or is_best(state, config, metric, loss) or not state.kept_round:
                state.kept_round = state.round
                kept = copy.deepcopy(self.head.state_dict())
                self.order("keep")
        self.order("restore")
        self.head.load_state_dict(kept)
        middle = {name: torch.tensor(one) for name, one in self.link.recv(COORDINATOR, steps.MIDDLE).items()}
        if self.decoy and len(val):
            self._finish_head(y, train, val, state)
        return state, middle
