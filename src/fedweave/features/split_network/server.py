"""The coordinator's part in a vertical job: the middle layers, and the dealer of the secret-shared layer.

It sees each party's embeddings and the holder's gradients, and no id, label or prediction. Once the run has
ended it keeps nothing: the trained layers go to the label holder, which hands them back for each prediction.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.features.split_network import steps
from fedweave.features.split_network.joint import Dealer
from fedweave.features.split_network.model import Middle, disagreement
from fedweave.features.split_network.steps import SERVER, draw_privately
from fedweave.progress import Progress
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.training.resuming import Resumption


def _arrays(state: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in state.items()}


class Server:
    """For one label holder's model."""

    def __init__(self, link: Link, job: Settings, plan: Plan, holder: str, progress: Progress) -> None:
        self.link = link
        self.plan = plan
        self.holder = holder
        self.progress = progress
        opening = link.recv(holder, steps.MIDDLE)
        # The holder says what to build, since in prediction only its stored model knows.
        job = job.changed(opening["keys"])
        self.job = job
        model = job.model
        self.dtype = getattr(torch, job.training.dtype)
        assert model.embedding and model.combine
        weights = {name: torch.tensor(one) for name, one in opening.items() if isinstance(one, np.ndarray)}
        if model.middle_layers and not weights:
            draw_privately(job, SERVER)
        shape = opening["count"], model.embedding, model.hidden
        self.middle = Middle(
            *shape, combine=model.combine, layers=model.middle_layers or 0, dropout=model.dropout or 0.0
        )
        self.middle.to(self.dtype)
        if weights:
            self.middle.load_state_dict(weights)
        self.optimiser = steps.optimiser_for(self.middle.parameters(), job.training)
        widths = steps.joint_widths(plan, job)
        self.dealer = Dealer(link, widths, opening["rows"], model.hidden) if widths else None
        self.fresh = False
        self.valued: dict[str, Tensor] = {}

    def _recombine(self, present: list[str]) -> None:
        known = [one if name in present else one.mean(1, True).expand_as(one) for name, one in self.valued.items()]
        with torch.no_grad():
            hidden = self.middle.eval()([block for blocks in known for block in blocks])
        self.link.send(self.holder, Kind.EMBEDDINGS, steps.HIDDEN, {"values": hidden.numpy()})

    def _step(self, order: dict[str, Any]) -> None:
        link = self.link
        trains = order["do"] == "train"
        rows = steps.joint_rows(self.plan, order)
        if self.dealer and not (self.fresh and self.plan.has_edges):
            self.dealer.forward(rows)
        self.fresh = not trains
        learn = trains and not self.job.privacy.release_once
        received = {
            name: torch.tensor(link.recv(name, steps.EMBEDDINGS)["values"], dtype=self.dtype, requires_grad=learn)
            for name in self.plan.providers
        }
        if order["do"] == "value":
            self.valued = received
            return
        if trains:
            draw_privately(self.job, SERVER, order["step"])
        embeddings = [block for blocks in received.values() for block in blocks]
        with torch.set_grad_enabled(trains):
            asked = [one[torch.tensor(order["rows"])] for one in embeddings] if order["all"] else embeddings
            hidden = self.middle.train(trains)(asked)
        link.send(self.holder, Kind.EMBEDDINGS, steps.HIDDEN, {"values": hidden.detach().numpy()})
        if not (trains and steps.returns_gradients(self.job)):
            return
        gradient = torch.tensor(link.recv(self.holder, steps.HIDDEN_GRADIENTS)["values"], dtype=self.dtype)
        self.optimiser.zero_grad()
        if hidden.requires_grad:
            apart = (self.job.model.agreement or 0) * disagreement(embeddings) if order["all"] else 0
            ((hidden * gradient).sum() / len(gradient) + apart).backward()
        self.optimiser.step()
        for name, blocks in received.items():
            if blocks.grad is not None:
                link.send(name, Kind.EMBEDDINGS, steps.EMBEDDING_GRADIENTS, {"values": blocks.grad.numpy()})
        if self.dealer:
            self.dealer.backward(rows)

    def serve(self, resumption: Resumption) -> None:
        saved = steps.saved_rounds(self.link.name, self.job, self.plan, self.holder, resumption)
        snapshot = saved.restored()
        best = None
        if snapshot:
            self.middle.load_state_dict(snapshot["weights"])
            self.optimiser.load_state_dict(snapshot["optimiser"])
            best = snapshot["best"]
        while (order := self.link.recv(self.holder, steps.ORDERS))["do"] != "end":
            if order["do"] == "keep":
                best = {name: tensor.clone() for name, tensor in self.middle.state_dict().items()}
            elif order["do"] == "save":
                training = {"weights": self.middle.state_dict(), "optimiser": self.optimiser.state_dict()}
                saved.save(order["round"], training | {"best": best})
                saved.confirm(self.link, self.holder)
            elif order["do"] == "restore" and best is not None:
                self.middle.load_state_dict(best)
                self.fresh = False
                self.link.send(self.holder, Kind.EMBEDDINGS, steps.MIDDLE, _arrays(best))
            elif order["do"] == "recombine":
                self._recombine(order["present"])
            else:
                self.progress(f"training for {self.holder}", order["round"], self.job.training.rounds)
                self._step(order)
