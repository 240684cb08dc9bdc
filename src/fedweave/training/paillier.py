"""The rounds under Paillier, in which each party keeps the shared weights and applies the strategy's step.

The coordinator adds up ciphertexts. It still judges each round from the masked validation totals, as it
does under masks, and tells the parties which weights to keep and when to stop.
"""

from fedweave.comm.disclosure import Kind
from fedweave.comm.encrypted import Adder, KeyHolder
from fedweave.comm.link import Link
from fedweave.names import COORDINATOR
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Coordination
from fedweave.training.plan import UPDATES, Plan
from fedweave.training.server import Server
from fedweave.training.worker import LocalTrainer, Worker, watched

_VERDICT = "whether to keep and to stop"


def encrypted_party(link: Link, config: TrainingConfig, stage: Stage, learner: LocalTrainer) -> int:
    """Leaves the best round's weights in the learner's model, and returns that round."""
    holder = KeyHolder(link, config.privacy.key_bits)
    worker = Worker(link, config, stage, learner)
    server = Server(Plan(config, stage))
    arrays = server.initial()
    number = 0
    kept = 0
    while True:
        with watched(link.name, number + 1):
            for one, values in worker.answer(server.order(arrays) | {"round": number, "kept": kept}):
                if one.tag == UPDATES:
                    holder.contribute(one, values)
                    updates = one
                    size = len(values)
                else:
                    one.contribute(link, values)
        verdict = link.recv(COORDINATOR, _VERDICT)
        kept = verdict["kept"]
        if kept == number:
            server.keep(arrays)
        if verdict["finished"]:
            return worker.finish({name: arrays[f"kept {name}"] for name in ("parameters", "buffers")} | {"round": kept})
        server.step(arrays, holder.total(updates, size), link.parties)
        number += 1


class EncryptedRounds(Coordination):
    def run(self) -> None:
        link = self.link
        state = self.state
        stage = self.stage
        plan = self.plan
        adder = Adder(self.link)
        while not state.finished:
            self.callbacks.progress(stage.title, state.round, stage.rounds)
            self.judge(plan.validation.sum.collect(link) if stage.validates(state.round) else None, link.parties)
            total = adder.collect(plan.updates) if state.round < stage.rounds else None
            self.close()
            for party in link.parties:
                link.send(party, Kind.TOTALS, _VERDICT, {"kept": state.kept_round, "finished": state.finished})
            if total is not None and not state.finished:
                adder.deal(plan.updates, total)
                self.course.note(link.parties)

    def keep(self) -> None:
        """The parties do."""

    def send_final(self) -> None:
        """They have the weights already."""
