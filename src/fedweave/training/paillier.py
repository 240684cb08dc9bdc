"""The rounds under Paillier, in which each party keeps the shared weights and applies the strategy's step.

The coordinator adds up ciphertexts. It still validates each round from the masked validation totals, as it
does under masks, and tells the parties which weights to keep and when to stop.
"""

from fedweave.comm.ciphers import Adder, KeyHolder
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.names import COORDINATOR
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Coordination
from fedweave.training.loop import Validation
from fedweave.training.plan import DECISION, UPDATES, Plan
from fedweave.training.server import Server
from fedweave.training.trainer import LocalTrainer, watched
from fedweave.training.worker import Worker


def encrypted_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    """Leaves the best round's weights in the trainer's model, and returns that round."""
    holder = KeyHolder(link, config.privacy.key_bits)
    worker = Worker(link, config, stage, trainer)
    server = Server(Plan(config, stage))
    arrays = server.initial()
    number = 0
    best_round = 0
    while True:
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


class EncryptedRounds(Coordination):
    def run(self) -> None:
        self._adder = Adder(self.link)
        super().run()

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
