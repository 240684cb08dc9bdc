"""A party's side of the rounds."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.participation import ABSENT
from fedweave.comm.quorum import Quorum
from fedweave.comm.sums import SecureSum
from fedweave.errors import InputError, RangeError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.store.snapshots import State
from fedweave.training.compression import Order, compression_for
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.plan import REPORTS, UPDATES, VERSION, WEIGHTS, Plan
from fedweave.training.resuming import OwnTurns, attributes, set_attributes
from fedweave.training.server import BROADCAST
from fedweave.training.strategies.base import LocalWork
from fedweave.training.trainer import LocalTrainer, LossGuard, watched
from fedweave.training.weights import Weights

Terms = list[tuple[SecureSum, np.ndarray]]

_STEP_SECONDS = 0.01


class Worker:
    """An order holds weights, and says whether to `validate` them, to `train` from them, or to `poll` the loss."""

    def __init__(self, link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> None:
        self.link = link
        self.config = config
        self.trainer = trainer
        self.plan = Plan(config, stage)
        self.weights = Weights(trainer.model)
        self._guard = LossGuard()
        self._compression = compression_for(self.plan, self.weights)
        self._share = stage.share(link.name)
        config.shares[stage.number] = self._share
        series = f"{config.model.title}, stage {stage.number}"
        self._validations = Quorum(None if self.plan.buffered else config.threshold, f"{series}, validation")
        self._updates = Quorum(self.plan.threshold, f"{series}, updates")
        self._simulation = config.job.simulation
        self._trained_in = None
        self._snapshots: dict[int, dict[str, Tensor]] = {}
        """The local weights in each validated round that may yet turn out to be the best."""
        self._turns = OwnTurns(config.resumption, f"stage {stage.number}")

    def serve(self) -> int:
        """Leaves the best round's weights in the trainer's model, and returns that round."""
        order = self.link.recv(COORDINATOR, WEIGHTS)
        if "since" in order:
            self._go_back(order)
        while not order["final"]:
            with watched(self.link.name, order["round"] + 1):
                self.follow(order)
            order = self.link.recv(COORDINATOR, WEIGHTS)
        return self.finish(order)

    def _keepers(self) -> list[tuple[object, Sequence[str]]]:
        """What carries something from round to round, and in which attributes."""
        return [
            (self, ("_trained_in", "_snapshots")),
            (self.plan.strategy, (*self.plan.strategy.keeps, *self.plan.strategy.keeps_with_local)),
            (self._compression, self._compression.party_keeps),
            (self.trainer, getattr(self.trainer, "keeps", ())),
        ]

    def state(self) -> State:
        return {"local": self.weights.local_state(), "kept": [attributes(*one) for one in self._keepers()]}

    def restore(self, state: State) -> None:
        self.weights.load_local(state["local"])
        for (keeper, _), values in zip(self._keepers(), state["kept"], strict=True):
            set_attributes(keeper, values)

    def _save_turn(self, order: Order) -> None:
        if "saved" in order:
            self._turns.save(order["round"], order["saved"], self.state())

    def _go_back(self, order: Order) -> None:
        state = self._turns.go_back(order["since"])
        if state:
            self.restore(state)
        if order["counted"] is not None and (self._trained_in is None or self._trained_in < order["counted"]):
            raise RefusalError(
                f"--resume: {self.link.name} has lost its own checkpoint of round {order['counted'] + 1}; restore its "
                "folder checkpoints, or start the run afresh"
            )

    def finish(self, order: Order) -> int:
        for number in (one for one in self.config.training.keep_rounds if f"{VERSION}{one} buffers" in order):
            self.weights.load(order[f"{VERSION}{number} parameters"], order[f"{VERSION}{number} buffers"])
            self.config.versions[number] = self.weights.shared_state()
        self.weights.load(order["parameters"], order["buffers"])
        self.weights.load_local(self._snapshots.get(order["round"], {}))
        return order["round"]

    def answer(self, order: Order) -> Terms:
        """This party's term of each sum of a round in which all do the same."""
        stage = self.plan.stage
        number = order["round"]
        self.weights.load(order["parameters"], order["buffers"])
        terms = self._validate(order) if order.get("validate", stage.validates(number)) else []
        if order.get("train", number < stage.rounds):
            return terms + self._summed(order)
        self._save_turn(order)
        return terms

    def follow(self, order: Order) -> None:
        link = self.link
        number = order["round"]
        if self._sits_out(order):
            self._decline(order)
        elif self.plan.together:
            self._updates.contribute(link, self.answer(order), number)
        else:
            self.weights.load(order["parameters"], order["buffers"])
            if order.get("poll"):
                self.trainer.begin(number)
                self._report(number, self.trainer.backward(1.0), self._spend(1))
            if order["validate"]:
                terms = self._validate(order)
                if self.weights.local_names:
                    self._save_turn(order)
                self._validations.contribute(link, terms, number)
            if order["train"] and self.plan.single:
                self._send_singly(order)
            elif order["train"]:
                self._updates.contribute(link, self._summed(order), number)

    def _validate(self, order: Order) -> Terms:
        if self.weights.local_names:
            undecided = order.get("undecided", order["round"])
            self._snapshots = {n: one for n, one in self._snapshots.items() if n == order["kept"] or n >= undecided}
            self._snapshots[order["round"]] = self.weights.local_state()
        validation = self.plan.validation
        return [(validation.sum, validation.vector(*self.trainer.validate()))]

    def _train(self, order: Order) -> tuple[np.ndarray, np.ndarray]:
        """The update and its tail, both weighted."""
        strategy = self.plan.strategy
        trainer = self.trainer
        number = order["round"]
        began = self.link.now()
        if self._trained_in not in (None, order.get("counted", self._trained_in)):
            strategy.discard()
        trainer.begin(order.get("turn", number))
        received = {name.removeprefix(BROADCAST): one for name, one in order.items() if name.startswith(BROADCAST)}
        training = self.config.training
        work = LocalWork(
            self.weights,
            trainer.backward,
            training,
            start=order["parameters"],
            received=received,
            steps=trainer.steps,
            learning_rate=training.rate_at(number / training.rounds),
            share=self._share,
        )
        update = strategy.update(work)
        self._trained_in = number
        if not (isinstance(update, np.ndarray) and update.ndim == 1 and update.dtype in (np.float32, np.float64)):
            raise InputError("training.strategy: its update() must return a flat NumPy array of floats")
        losses = work.losses or [0.0]
        weight = self.plan.weight(self.link.name)
        self._guard.check(losses[0])
        self._spend(len(work.losses))
        if self.plan.selection == "quality-load":
            self._report(number, float(np.mean(losses[len(losses) // 2 :])), self.link.now() - began)
        reweighted = weight / self._share if self._share else 1.0
        factor = (reweighted if strategy.weighted else weight) * self._simulation.of("update_factor", self.link.name, 1)
        moved = (self.weights.buffers() - order["buffers"]) * weight
        update, moved = self.config.protection.release(update * factor, moved, weight)
        return update, np.append(moved, 0.0 if self.config.protection.hides_loss else losses[0] * reweighted)

    def _summed(self, order: Order) -> Terms:
        terms = self._compression.terms(self.link.name, np.concatenate(self._train(order)), order)
        self._save_turn(order)
        return list(zip(self._compression.sums(order.get("cohort")), terms, strict=True))

    def _send_singly(self, order: Order) -> None:
        link = self.link
        update, tail = self._train(order)
        if not (np.isfinite(update).all() and np.isfinite(tail).all()):
            raise RangeError("its update is not a finite number")
        onward = self.plan.learners(link.peers, order.get("cohort") or link.parties, foreseen=True)
        payload = self._compression.pack(update) | {"tail": tail}
        self._save_turn(order)
        link.send(COORDINATOR, Kind.UPDATE, UPDATES, payload, onward=onward)

    def _report(self, number: int, loss: float, seconds: float) -> None:
        if not np.isfinite(loss):
            raise RangeError("its loss is not a finite number")
        figures = np.array([loss / self._share, seconds])
        self.link.send(COORDINATOR, Kind.UPDATE, REPORTS, {"round": number, "figures": figures})

    def _spend(self, steps: int) -> float:
        """Let the simulated time of these steps pass."""
        simulation = self._simulation
        name = self.link.name
        seconds = 0.0
        if simulation.active:
            seconds = steps * simulation.of("step_seconds", name, _STEP_SECONDS) * simulation.of("slowdown", name, 1)
            self.link.pause(seconds)
        return seconds

    def _sits_out(self, order: Order) -> bool:
        chance = self._simulation.of("dropout", self.link.name, 0)
        stage = self.plan.stage
        if not chance or (self.plan.buffered and not order["train"]):
            return False
        position = list(stage.sizes).index(self.link.name)
        number = order.get("turn", order["round"])
        return np.random.default_rng(self.config.seed_for(stage.number, position, number, 0, 0)).random() < chance

    def _decline(self, order: Order) -> None:
        link = self.link
        plan = self.plan
        validation = [plan.validation.sum] if order["validate"] else []
        updates = self._compression.sums(order.get("cohort")) if order["train"] and not plan.single else []
        for sums in filter(None, [validation + updates] if plan.together else [validation, updates]):
            self._updates.decline(link, sums)
        if order["train"] and plan.single:
            link.send(COORDINATOR, Kind.SEALED, UPDATES, ABSENT)
        if order.get("poll"):
            link.send(COORDINATOR, Kind.SEALED, REPORTS, ABSENT)
