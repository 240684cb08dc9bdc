"""The label holder's part: it leads the steps, and alone has the labels, the head and the predictions.

Under label DP a second head learns from the randomised labels, and only its gradients are returned. The head that
predicts learns from the true ones, and nothing that depends on it leaves but when to keep and to stop.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.vertical.members import Outputs
from fedweave.core.vertical.session import Labels
from fedweave.errors import RangeError, RefusalError
from fedweave.features.split_network import steps
from fedweave.features.split_network.model import Block
from fedweave.features.split_network.provider import Provider
from fedweave.features.split_network.releasing import Spending, to_max_norm
from fedweave.features.split_network.steps import BATCHES, HEAD, Action, draw_privately, seed_for
from fedweave.names import COORDINATOR
from fedweave.nn.plain import MLP
from fedweave.protocols.alignment import Plan
from fedweave.store.checkpoint import LoopState
from fedweave.store.snapshots import State
from fedweave.training.config import TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.resuming import SavedLoop
from fedweave.training.trainer import LossGuard, watched
from fedweave.training.validation import validate_scores

_SERVER_KEYS = (
    *(f"model.{key}" for key in ("hidden", "embedding", "combine", "middle_layers", "dropout", "initial", "agreement")),
    *(f"training.{key}" for key in ("dtype", "learning_rate", "weight_decay")),
    "privacy.release_once",
)
_SCORED_AT_ONCE = 2**18


def open_server(link: Link, config: TrainingConfig, count: int, rows: int, middle: Mapping[str, Tensor] | None) -> None:
    """Says what to build: for `count` embeddings of this many common rows, with any trained weights."""
    keys = {path: getattr(getattr(config.job, path.split(".")[0]), path.split(".")[1]) for path in _SERVER_KEYS}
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
        inputs = width + hidden if own else width
        self.top = MLP([inputs, hidden, outputs]) if deep else nn.Linear(width, outputs)

    def forward(self, hidden: Tensor, rows: np.ndarray) -> Tensor:
        if self._own:
            block, common = self._own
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

        def outputs(present: Sequence[str]) -> np.ndarray:
            self.link.send(COORDINATOR, Kind.SCHEMA, steps.ORDERS, {"do": "recombine", "present": list(present)})
            with torch.no_grad():
                return self.head.eval()(self._hidden(), rows).cpu().double().numpy()

        return outputs

    def _note_progress(self, title: str, done: int, total: int) -> None:
        """The coordinator shows it, from the next order."""
        self._round = done

    def train_step(self, rows: np.ndarray, learn: Callable[[Tensor], float], mechanism: Spending | None) -> float:
        """One batch at every role. `learn` gives the hidden vectors their gradient, and returns the summed loss."""
        order = self.order("train", rows)
        hidden = self._hidden().requires_grad_()
        loss = learn(hidden)
        assert hidden.grad is not None
        if steps.returns_gradients(self.config.job):
            self._return(rows, hidden.grad.cpu().numpy() * len(rows), mechanism)
        if self.own:
            self.own.learn(order)
        self._step += 1
        return loss

    def _return(self, rows: np.ndarray, gradient: np.ndarray, mechanism: Spending | None) -> None:
        privacy = self.config.privacy
        gradient = to_max_norm(gradient) if privacy.max_norm else gradient
        values = {"values": mechanism(rows, gradient) if mechanism else gradient}
        onward = [(Kind.EMBEDDINGS, other) for other in self.others if not privacy.release_once]
        self.link.send(COORDINATOR, Kind.EMBEDDINGS, steps.HIDDEN_GRADIENTS, values, onward=onward)

    def freeze(self, count: int) -> Tensor:
        """The hidden vectors of all `count` common rows. No other role is asked for any from now on."""
        self._final = torch.cat([hidden for hidden, _ in self._scored(np.arange(count))])
        return self._final

    def _save(self, saved: SavedLoop, state: LoopState, epochs: "_JointEpochs") -> None:
        self._round = state.round
        self.order("save")
        own = self.own and self.own.snapshot()
        saved.save(state.round, {"loop": state, "step": self._step, "epochs": epochs.snapshot(), "own": own})
        saved.confirm(self.link, self.link.name)

    def _begin(self, snapshot: State | None, epochs: "_JointEpochs") -> LoopState:
        if self.own:
            self.own.begin_training(snapshot and snapshot["own"])
        if not snapshot:
            return LoopState({}, [])
        self._step = snapshot["step"]
        epochs.restore(snapshot["epochs"])
        return snapshot["loop"]

    def _last_round(self, state: LoopState, spent: int) -> int:
        """Rounds that were lost under noise stay spent, and to validate a saved round again takes one more."""
        rounds = self.config.training.rounds
        last = rounds - spent + max(state.round - 1, 0) if spent else rounds
        if last < 1:
            raise RefusalError("--resume: the stop lost all the rounds that the noise is sized for; start afresh")
        return last

    def train(
        self, labels: Labels, mechanism: Spending | None, saved: SavedLoop, spent: int
    ) -> tuple[LoopState, dict[str, Tensor]]:
        """Leaves every role with the best round's weights. Returns the loop's state, and the server's weights.

        Args:
            spent: the rounds in which a stopped run has released under noise.
        """
        stopping = EarlyStopping.of(self.config, has_validation=len(labels.val) > 0)
        epochs = _JointEpochs(self, labels, mechanism)
        state = self._begin(saved.restored(), epochs)
        last = self._last_round(state, spent)
        state.finished |= last < state.round

        def save(state: LoopState) -> None:
            if saved.is_due(state.round):
                self._save(saved, state, epochs)

        run_rounds(epochs, replace(stopping, max_rounds=last), self._note_progress, state=state, save=save)
        epochs.load_best()
        if saved.is_new(state.round):  # So that a resumed run scores with these very weights.
            self._save(saved, state, epochs)
        self.order("restore")
        middle = {name: torch.tensor(one) for name, one in self.link.recv(COORDINATOR, steps.MIDDLE).items()}
        if self.decoy and stopping.has_validation:
            to_beat = LoopState({}, [], best=state.best)
            run_rounds(_HeadEpochs(self, labels), replace(stopping, patience=0), state=to_beat)
        return state, middle


class _Epochs(Algorithm):
    """A round is one pass over the training rows. In the end the head has its best weights."""

    def __init__(self, holder: Holder, labels: Labels) -> None:
        self._holder = holder
        self._config = holder.config
        self._labels = labels
        self._y = torch.from_numpy(labels.y).to(holder.config.device)
        self._best_head = copy.deepcopy(holder.head.state_dict())

    @abstractmethod
    def _epoch(self, batches: list[np.ndarray]) -> float | None:
        """Returns the mean loss, if the report shows it."""

    def _keep_best(self) -> None:
        self._best_head = copy.deepcopy(self._holder.head.state_dict())

    def load_best(self) -> None:
        self._holder.head.load_state_dict(self._best_head)

    def validate(self, number: int) -> Validation | None:
        val = self._labels.val
        if not number or not len(val):
            return None
        with watched(self._holder.link.name, number):
            task = self._config.task
            outputs = self._holder.outputs(val)
            return validate_scores(
                task, task.scores(outputs), self._labels.y[val], task.loss(outputs, self._y[val]).item()
            )

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if best and number:
            self._keep_best()
        if stop:
            self.load_best()
            return None
        train = self._labels.train
        shuffled = np.random.default_rng(seed_for(self._config.job, BATCHES, number)).permutation(train)
        count = math.ceil(len(train) / (self._config.training.batch_size or len(train)))
        with watched(self._holder.link.name, number + 1):
            return self._epoch(np.array_split(shuffled, count))


class _JointEpochs(_Epochs):
    """Every role learns."""

    def __init__(self, holder: Holder, labels: Labels, mechanism: Spending | None) -> None:
        super().__init__(holder, labels)
        self._mechanism = mechanism
        self._randomised = torch.from_numpy(labels.randomised).to(holder.config.device)
        self._heads = nn.ModuleList([holder.head, holder.decoy] if holder.decoy else [holder.head])
        self._optimiser = steps.optimiser_for(self._heads.parameters(), holder.config.training)
        self._guard = LossGuard()

    def snapshot(self) -> State:
        return {"heads": self._heads.state_dict(), "optimiser": self._optimiser.state_dict(), "best": self._best_head}

    def restore(self, snapshot: State) -> None:
        self._heads.load_state_dict(snapshot["heads"])
        self._optimiser.load_state_dict(snapshot["optimiser"])
        self._best_head = snapshot["best"]

    def _keep_best(self) -> None:
        super()._keep_best()
        self._holder.order("keep")

    def _learn(self, rows: np.ndarray, hidden: Tensor) -> float:
        decoy = self._holder.decoy
        self._optimiser.zero_grad()
        outputs = self._holder.head.train()(hidden.detach() if decoy else hidden, rows)
        loss = self._config.task.loss(outputs, self._y[rows])
        if not math.isfinite(loss.item()):
            raise RangeError("the loss is not a finite number")
        self._guard.check(loss.item() / len(rows))
        decoy_loss = _decoy_loss(decoy(hidden), self._randomised[rows]) if decoy else 0
        ((loss + decoy_loss) / len(rows)).backward()
        self._optimiser.step()
        return loss.item()

    def _epoch(self, batches: list[np.ndarray]) -> float:
        losses = [self._holder.train_step(rows, partial(self._learn, rows), self._mechanism) for rows in batches]
        return sum(losses) / len(self._labels.train)


class _HeadEpochs(_Epochs):
    """Under label DP the head has chased embeddings that noise kept moving. Now it learns the final ones."""

    def __init__(self, holder: Holder, labels: Labels) -> None:
        super().__init__(holder, labels)
        training = holder.config.training
        self._hidden = holder.freeze(len(labels.y))
        self._optimiser = steps.optimiser_for(holder.head.parameters(), training)
        self._schedule = torch.optim.lr_scheduler.LinearLR(self._optimiser, 1.0, 0.0, training.rounds)

    def _epoch(self, batches: list[np.ndarray]) -> None:
        for rows in batches:
            self._optimiser.zero_grad()
            outputs = self._holder.head.train()(self._hidden[rows], rows)
            (self._config.task.loss(outputs, self._y[rows]) / len(rows)).backward()
            self._optimiser.step()
        self._schedule.step()


def _decoy_loss(outputs: Tensor, randomised: Tensor) -> Tensor:
    """Without class weights, which come from the true labels."""
    if randomised.shape[1] == 1:
        return nn.functional.cross_entropy(outputs, randomised[:, 0].long(), reduction="sum")
    known = (~randomised.isnan()).to(outputs)
    return nn.functional.binary_cross_entropy_with_logits(
        outputs, (randomised == 1).to(outputs), known, reduction="sum"
    )
