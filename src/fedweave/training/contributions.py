"""Each party's Shapley value, from its updates (Wang et al., 2020).

Each round is a game. A coalition is worth the validation metric of the weights that the round would have
given with its updates alone. The whole coalition's weights start the next round, so the rounds' values add
up to the model's gain. The coordinator sees single updates, and so, in the coalitions' weights, does every
party that validates them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.errors import RefusalError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.tasks.shapley import Coalition, Values, is_exact, share_out, worths
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.loop import Validation
from fedweave.training.rounds import Moved, Rounds
from fedweave.training.trainer import LocalTrainer, watched
from fedweave.training.validation import ValidationTotals
from fedweave.training.worker import Worker

MODELS = "weights of coalitions"
TOTALS = "validation totals of coalitions"
VALUES = "own contribution"

_VALUES_AT_ONCE = 2**22
_EARLY = 16
"""The first rounds bring most of the gain, and so of the sampling error. Round n gets this over n times the budget."""
_RUNNING = "contributions"
_BEST = "kept contributions"


def _totals(validation: ValidationTotals) -> SecureSum:
    return replace(validation.sum, tag=TOTALS, senders=list(validation.sum.contributors))


def valued_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    """Trains as ever, and validates the coalitions' weights while it waits for the next round."""
    worker = Worker(link, config, stage, trainer)
    validation = worker.plan.validation
    size = worker.weights.parameters().nbytes

    def validate() -> None:
        order = link.recv(COORDINATOR, MODELS)
        vectors = []
        if order["first"] and stage.share(link.name):
            link.disclose([(Kind.UPDATE, peer) for peer in stage.validators if peer != link.name], MODELS, size)
        with watched(link.name, order["round"] + 1):
            for parameters, buffers in zip(order.get("parameters", ()), order.get("buffers", ()), strict=True):
                worker.weights.load(parameters, buffers)
                vectors.append(validation.vector(*trainer.validate()))
            if vectors:
                _totals(validation).contribute(link, np.concatenate(vectors))

    link.serve(MODELS, validate)
    best_round = worker.serve()
    config.findings["contributions"] = link.recv(COORDINATOR, VALUES)
    return best_round


class ValuedRounds(Rounds):
    def __init__(
        self, link: Link, config: TrainingConfig, stage: Stage, state: LoopState, callbacks: Callbacks
    ) -> None:
        super().__init__(link, config, stage, state, callbacks)
        if not stage.validators:
            raise RefusalError(
                "report.contributions: the parties are valued on validation rows; set training.validation"
            )
        if self.server.weights.local_names:
            raise RefusalError(
                "report.contributions: the model has local parameters, whose gain no update explains; remove the key"
            )
        zeros = [[0.0] * len(stage.sizes)] * 3
        nothing = {"metric": config.task.metric, "start": None, "end": None, "exact": True, "sums": zeros}
        if state.round and _RUNNING not in state.notes:
            raise RefusalError("--resume: the run began without report.contributions; start it afresh")
        state.notes = {_RUNNING: nothing, _BEST: nothing} | state.notes

    def _measured(self, coalitions: Sequence[Sequence[str]], moved: Moved) -> list[Validation]:
        """Of each coalition's weights."""
        link = self.link
        validation = self.plan.validation
        found: list[Validation] = []
        size = sum(self.state.arrays[name].size for name in ("parameters", "buffers"))
        step = min(max(1, _VALUES_AT_ONCE // size), 64)  # Validation totals can be longer than the weights.
        for start in range(0, len(coalitions), step):
            parameters, buffers = map(np.stack, zip(*map(moved, coalitions[start : start + step]), strict=True))
            header = {"round": self.state.round, "first": not start}
            for party in link.parties:
                if party in self.stage.validators:
                    link.send(party, Kind.UPDATE, MODELS, header | {"parameters": parameters, "buffers": buffers})
                else:
                    link.send(party, Kind.SEALED, MODELS, header)
            found += map(validation.measure, _totals(validation).collect(link).reshape(len(parameters), -1))
        return found

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        self._stops = stop
        return super().advance(number, best=best, stop=stop)

    def before_step(self, members: Sequence[str], moved: Moved) -> None:
        state = self.state
        parties = list(self.stage.sizes)
        if self._stops:
            return  # No later weights can be kept.
        running = dict(state.notes[_RUNNING])

        def worth(coalitions: Sequence[Coalition]) -> list[float]:
            measured = self._measured([[parties[player] for player in sorted(one)] for one in coalitions], moved)
            metrics = [one.metric for one in measured]
            values, ends = worths(self.config.task, coalitions, metrics, [one.loss for one in measured])
            if ends["metric"] == "loss":
                running["metric"] = "loss"
            if running["start"] is None:
                running["start"] = ends["start"]
            running["end"] = ends["end"]
            return values

        rng = np.random.default_rng(self.config.seed_for(self.stage.number, state.round, 0, 0, 0, 0))
        budget = self.config.job.report.coalitions * max(1, _EARLY // (state.round + 1))
        values = share_out(len(parties), worth, budget, rng)
        running["sums"] = np.add(running["sums"], [values.shapley, values.variance, values.leave_one_out]).tolist()
        state.notes[_RUNNING] = running | {"exact": is_exact(len(parties), budget)}  # The budget never rises.

    def keep_best(self) -> None:
        super().keep_best()
        self.state.notes[_BEST] = self.state.notes[_RUNNING]

    def send_final(self) -> None:
        super().send_final()
        found = dict(self.state.notes[_BEST])
        parties = Values(*np.array(found.pop("sums"))).by_name(self.stage.sizes)
        found["rounds"] = self.state.best_round
        self.config.findings["contributions"] = found | {"parties": parties}
        for party, own in parties.items():
            self.link.send(party, Kind.TOTALS, VALUES, found | {"parties": {party: own}})
