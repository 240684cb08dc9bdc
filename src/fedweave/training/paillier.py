"""The rounds under Paillier, in which each party keeps the shared weights and applies the strategy's step.

The coordinator adds up ciphertexts. It still validates each round from the masked validation totals, as it
does under masks, and tells the parties which weights to keep and when to stop. Its checkpoint holds no weights:
each role saves its own state, and a resumed run makes a new key.
"""

from dataclasses import replace

from fedweave.comm.ciphers import Adder, KeyHolder
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint, LoopState
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Coordination
from fedweave.training.gossip import saved_rounds
from fedweave.training.loop import EarlyStopping, Validation, run_rounds
from fedweave.training.plan import DECISION, UPDATES, Plan
from fedweave.training.server import Server
from fedweave.training.trainer import LocalTrainer, watched
from fedweave.training.worker import Worker


def encrypted_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    """Leaves the best round's weights in the trainer's model, and returns that round."""
    holder = KeyHolder(link, config.privacy.key_bits)
    worker = Worker(link, config, stage, trainer)
    server = Server(Plan(config, stage))
    saved = saved_rounds(link, config, stage)
    state = saved.restored()
    if state:
        worker.restore(state["worker"])
    arrays = state["arrays"] if state else server.initial()
    best_round: int = state["best round"] if state else 0
    number = saved.first_round
    while True:
        if saved.is_due(number):
            saved.save(number, {"arrays": arrays, "best round": best_round, "worker": worker.state()})
        with watched(link.name, number + 1):
            for one, values in worker.answer(server.order(arrays) | {"round": number, "kept": best_round}):
                if one.tag == UPDATES:
                    holder.contribute(one, values)
                    updates = one
                    size = len(values)
                else:
                    one.contribute(link, values)
        decision = link.recv(COORDINATOR, DECISION)
        best_round = decision["kept"]
        if best_round == number:
            server.keep_best(arrays)
        if decision["finished"]:
            return worker.finish(
                {name: arrays[f"kept {name}"] for name in ("parameters", "buffers")} | {"round": best_round}
            )
        server.step(arrays, holder.total(updates, size), link.parties)
        number += 1


def without_weights(link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> Callbacks:
    """With a checkpoint that is not stored, and that stands at the round which all roles have saved."""
    checkpoint = Checkpoint()
    state = saved_rounds(link, config, stage).restored()
    if state:
        checkpoint.stages[stage.number] = state["loop"]
    return replace(callbacks, checkpoint=checkpoint)


class EncryptedRounds(Coordination):
    def run(self) -> None:
        self._adder = Adder(self.link)
        saved = saved_rounds(self.link, self.config, self.stage)

        def save(state: LoopState) -> None:
            saved.save_if_due(state.round, lambda: {"loop": state})

        stopping = EarlyStopping.of_stage(self.config, self.stage)
        run_rounds(self, stopping, self.callbacks.progress, self.stage.title, self.state, save)

    def validate(self, number: int) -> Validation | None:
        if not self.stage.validates(number):
            return None
        return self.measure(self.plan.validation.sum.collect(self.link), self.link.parties)

    def advance(self, number: int, *, best: bool, stop: bool) -> None:
        """The parties keep the best weights."""
        link = self.link
        total = self._adder.collect(self.plan.updates) if number < self.stage.rounds else None
        for party in link.parties:
            link.send(party, Kind.TOTALS, DECISION, {"kept": self.state.best_round, "finished": stop})
        if total is not None and not stop:
            self._adder.deal(self.plan.updates, total)
            self.stats.note(link.parties)

    def send_final(self) -> None:
        """They have the weights already."""
