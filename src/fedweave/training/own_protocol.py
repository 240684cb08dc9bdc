"""Rounds in which the updates reach the coordinator by a protocol from another package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.errors import ProtocolError, RangeError
from fedweave.names import COORDINATOR
from fedweave.own_code import made
from fedweave.settings.base import Settings
from fedweave.training.compression import Order
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.plan import UPDATES, Plan
from fedweave.training.rounds import Rounds
from fedweave.training.trainer import LocalTrainer
from fedweave.training.worker import Worker


@dataclass(frozen=True)
class Round:
    """What every role knows of a round."""

    number: int
    shares: Mapping[str, float]
    """By party, its share of all training rows."""
    secure_sum: SecureSum
    """How the updates would travel without the protocol."""


class Protocol(ABC):
    """Who sends what to whom in a round. Each role makes its own, with `extensions.protocol_options` as keywords.

    The loop sends the weights, validates them, and steps by the job's strategy.
    """

    @abstractmethod
    def party(self, link: Link, this: Round, update: np.ndarray) -> None:
        """`update` is flat, and already multiplied by the party's share. It ends with its buffers' change and loss."""

    @abstractmethod
    def coordinator(self, link: Link, this: Round) -> np.ndarray:
        """What stands for the sum of all parties' updates."""


def protocol_of(job: Settings) -> Protocol:
    assert job.extensions.protocol
    return made(job.extensions.protocol, "extensions.protocol", Protocol, **job.extensions.protocol_options)


def _round(plan: Plan, number: int) -> Round:
    return Round(number, {party: plan.stage.share(party) for party in plan.stage.sizes}, plan.updates)


class OwnWorker(Worker):
    def __init__(self, link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> None:
        super().__init__(link, config, stage, trainer)
        self._protocol = protocol_of(config.job)

    def follow(self, order: Order) -> None:
        link = self.link
        self.weights.load(order["parameters"], order["buffers"])
        for validation, totals in self._validate(order) if order["validate"] else ():
            validation.contribute(link, totals)
        if order["train"]:
            update = np.concatenate(self._train(order))
            if not np.isfinite(update).all():
                raise RangeError("its update is not a finite number")
            # Whatever way it takes, the update ends in the next weights.
            link.disclose(self.plan.learners([COORDINATOR, *link.peers], link.parties), UPDATES, update.nbytes)
            self._protocol.party(link, _round(self.plan, order["round"]), update)


class OwnRounds(Rounds):
    @cached_property
    def _protocol(self) -> Protocol:
        return protocol_of(self.config.job)

    def _updates(self) -> np.ndarray:
        total = self._protocol.coordinator(self.link, _round(self.plan, self.state.round))
        least = self.server.compression.size + self.server.compression.tail
        if not (isinstance(total, np.ndarray) and total.ndim == 1 and len(total) >= least and np.isfinite(total).all()):
            raise ProtocolError("extensions.protocol: coordinator() must return finite numbers, as many as an update")
        return total

    def _opened(self, part: str, invited: list[str], sums: Sequence[SecureSum]) -> tuple[dict[str, Any], list[str]]:
        return {one.tag: self._updates() if one.tag == UPDATES else one.collect(self.link) for one in sums}, invited
