"""The part of a party that has columns or edges: it embeds the rows that the label holder asks for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.features.split_network import steps
from fedweave.features.split_network.joint import JointLayer
from fedweave.features.split_network.model import Block, FixedBottom
from fedweave.features.split_network.releasing import Releases
from fedweave.features.split_network.steps import FIRST_BOTTOM, draw_privately
from fedweave.names import COORDINATOR
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.store.snapshots import State
from fedweave.training.resuming import SavedLoop

_SHARE = "share"


class _JointSteps:
    """Turns a member's gradient of the joint embedding into its term of a step of the shared weights.

    Adam would need the weights' own gradient in the clear. In its place a member divides its gradient by the
    running length, and sizes the step so that the weights move about as far as under Adam.
    """

    def __init__(self, job: Settings, block: Block, widths: Mapping[str, int]) -> None:
        training = job.training
        assert training.learning_rate is not None and training.weight_decay is not None
        self._plain = training.optimizer == "sgd"
        self._rate = training.learning_rate
        self.square = 0.0
        self.decay = 1 - training.learning_rate * training.weight_decay
        if not self._plain:
            length = math.sqrt((block.matrix * block.matrix).sum() / block.matrix.shape[0]) or 1.0
            self._rate *= math.sqrt(sum(widths.values()) * job.model.hidden) / (3 * length * len(widths))

    def change(self, gradient: np.ndarray) -> np.ndarray:
        if self._plain:
            return self._rate * gradient
        square = float(np.square(gradient).sum())
        self.square = 0.9 * self.square + 0.1 * square if self.square else square
        return self._rate * gradient / (math.sqrt(self.square) + 1e-12)


class Provider:
    """For one label holder's model.

    Args:
        blocks: each with its own rows of the common ids. Only a pooled baseline has several.
        weights: those of a trained model, as `state` gave them.
    """

    def __init__(
        self,
        link: Link,
        job: Settings,
        plan: Plan,
        holder: str,
        blocks: Sequence[tuple[Block, np.ndarray]],
        protect: Releases,
        weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.link = link
        self.job = job
        self.plan = plan
        self.blocks = blocks
        self.protect = protect
        self.holder = holder
        self.first = FIRST_BOTTOM + plan.providers.index(link.name)
        self.networks = nn.ModuleList()
        for index, (block, _) in enumerate(blocks):
            if weights is None:
                draw_privately(job, self.first + index)
            network = block.network(job)
            self.networks.append(network)
            if isinstance(network, FixedBottom) and weights is None:
                network.fit(block.features())
        self._whole = [block.features() if block.graph else None for block, _ in blocks]
        self.joint = None
        self._best = dict(weights or {})
        self._opened: Tensor | None = None
        widths = steps.joint_widths(plan, job)
        if widths:
            ((block, common),) = blocks
            self.joint = JointLayer(link, widths, block.matrix[common], job.model.hidden)
            self._steps = _JointSteps(job, block, widths)
        self.optimiser = steps.optimiser_for(self.networks.parameters(), job.training)
        self._outputs: list[Tensor] = []
        if weights is not None:
            self._load(weights)

    def state(self) -> dict[str, Tensor]:
        state = {name: tensor.clone() for name, tensor in self.networks.state_dict().items()}
        return state | ({_SHARE: torch.from_numpy(self.joint.share.view(np.int64).copy())} if self.joint else {})

    def _load(self, weights: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict({name: tensor for name, tensor in weights.items() if name != _SHARE})
        self._opened = None
        if self.joint:
            self.joint.share = weights[_SHARE].numpy().view(np.uint64).copy()

    def snapshot(self) -> State:
        training = {"optimiser": self.optimiser.state_dict(), "square": self.joint and self._steps.square}
        return training | {"weights": self.state(), "best": self._best}

    def begin_training(self, snapshot: State | None) -> None:
        if snapshot:
            self._load(snapshot["weights"])
            self._best = snapshot["best"]
            self.optimiser.load_state_dict(snapshot["optimiser"])
            if self.joint:
                self._steps.square = snapshot["square"]
        if self.job.privacy.release_once:
            self._settle()
            ((_, common),) = self.blocks
            self.networks.eval()
            with torch.no_grad():  # All rows at once, so that one entry in the account holds their noise.
                self.protect(common, self._embedded(0, np.arange(len(common))).cpu().numpy())

    def _settle(self) -> None:
        if self.protect.spending:
            self.protect.spending.settle(self.state())

    @property
    def spent(self) -> int:
        """The rounds in which it has sent embeddings under noise."""
        return self.protect.spending.spent if self.protect.spending else 0

    def _embedded(self, index: int, rows: np.ndarray) -> Tensor:
        """With edges, every node of the party passes messages, in the overlap or not."""
        block, common = self.blocks[index]
        network = self.networks[index]
        whole = self._whole[index]
        initial: Callable[[Any], Tensor] = network.initial  # type: ignore[assignment]
        if self._opened is None:
            h = initial(block.features(common[rows]) if whole is None else whole)
        elif whole is None:
            h = self._opened[torch.tensor(rows)] if self.plan.has_edges else self._opened
        elif len(common) < whole.shape[0]:
            h = initial(whole).index_copy(0, torch.tensor(common, device=block.device), self._opened)
        else:
            h = self._opened[torch.tensor(np.argsort(common))]
        return network(h, None) if whole is None else network(h, block.graph)[torch.tensor(common[rows])]

    def _publish(self, order: Mapping[str, Any]) -> None:
        rows = np.arange(len(self.blocks[0][1])) if order["all"] else order["rows"]
        trains = order["do"] == "train"
        like = next(iter(self.networks.state_dict().values()))
        if self.joint and (self._opened is None or not self.plan.has_edges):
            opened = self.joint.forward(steps.joint_rows(self.plan, order))
            self._opened = torch.from_numpy(opened).to(like).requires_grad_()
        self.networks.train(trains)
        self._outputs = []
        with torch.set_grad_enabled(trains):
            for index in range(len(self.blocks)):
                if trains:
                    draw_privately(self.job, self.first + index, order["step"])
                self._outputs.append(self._embedded(index, rows))
        values = [
            self.protect(common[rows], output.detach().cpu().numpy())
            for (_, common), output in zip(self.blocks, self._outputs, strict=True)
        ]
        onward = [(Kind.EMBEDDINGS, reader) for reader in self._readers(trains=trains)]
        self.link.send(COORDINATOR, Kind.EMBEDDINGS, steps.EMBEDDINGS, {"values": np.stack(values)}, onward=onward)

    def _readers(self, *, trains: bool) -> list[str]:
        """The holder can undo the server's layers, and the gradients that a party gets follow from all embeddings."""
        with_gradients = trains and not self.job.privacy.release_once
        readers = self.plan.members(self.holder) if with_gradients else [self.holder]
        return [name for name in readers if name != self.link.name]

    def obey(self, order: Mapping[str, Any]) -> None:
        if order["do"] == "keep":
            self._best = self.state()
        elif order["do"] == "restore":
            self._load(self._best)
            self._settle()
        elif order["do"] not in ("save", "end"):
            self._publish(order)

    def learn(self, order: Mapping[str, Any]) -> None:
        """After an order to train. Noise is passed straight through."""
        if self.job.privacy.release_once:
            return
        gradients = torch.tensor(self.link.recv(COORDINATOR, steps.EMBEDDING_GRADIENTS)["values"])
        self.optimiser.zero_grad()
        torch.autograd.backward(self._outputs, list(gradients.to(self._outputs[0])))
        self.optimiser.step()
        if self.joint and self._opened is not None and self._opened.grad is not None:
            change = self._steps.change(self._opened.grad.cpu().double().numpy())
            self.joint.step(steps.joint_rows(self.plan, order), change, self._steps.decay)
            self._opened = None

    def follow(self, saved: SavedLoop) -> None:
        while (order := self.link.recv(self.holder, steps.ORDERS))["do"] != "end":
            self.obey(order)
            if order["do"] == "train":
                self.learn(order)
            elif order["do"] == "save":
                saved.save(order["round"], self.snapshot())
                saved.confirm(self.link, self.holder)
