"""Transfer jobs: a label holder teaches a party that has other columns, few of the same entities, and no labels."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import sealed
from fedweave.settings.keys import SAMPLE_WEIGHT, Keys, dotted
from fedweave.settings.sealable import Sealable
from fedweave.settings.section import Effect, KindName, Section
from fedweave.settings.spec import Files
from fedweave.settings.vertical import Aligned

_WIDEST = 4096
_SCORES_TELL = "A score that predicts a label well also tells the learner that label, for the rows that both have."


class Privacy(Section):
    score_digits: Annotated[int, Field(ge=0, le=5)] = 2


class TransferSpec(Sealable, Aligned):
    title = 'setting = "transfer"'
    setting = "transfer"
    tasks = ("classification",)
    models = ("mlp", "linear")
    tables = {"privacy": Privacy}
    kept = ("privacy.score_digits",)

    def feature(self) -> str:
        return "feature:Transfer"

    def files(self) -> Files:
        return Files(("table", "labels"), ("features",))

    def keys(self) -> Keys:
        own = dotted(model="hidden embedding", privacy="key_bits sealed") | SAMPLE_WEIGHT
        return super().keys() - dotted(training="class_weight") | own

    def defaults(self) -> dict[str, Any]:
        """One round is all that it takes, and it holds no rows out to validate."""
        shape = {"model.hidden": 1024, "model.embedding": 128}
        return shape | {"training.rounds": 1, "training.validation": 0.0, "privacy.sealed": self.is_sealed}

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from super().conflicts()
        if job.model.hidden > _WIDEST:
            yield f"model.hidden: at most {_WIDEST} under {self.title}, which decomposes a square matrix of that side"
        if len(job.parties) > 2:
            yield f"parties: {self.title} is between one label holder and one learner; run a job for each learner"
        if any(len(party.label) > 1 or party.own_task for party in job.all_parties()):
            yield f"label: {self.title} teaches one column of classes; name one, and no own_task"
        if job.training.class_weight != "auto":
            yield f"training.class_weight: {self.title} cannot honour this key; remove it"
        yield from self.label_privacy_conflicts("set both or neither")
        if job.privacy.unit and len(job.parties) == 1:
            yield "privacy.unit: one party tells no other of its labels; remove the key"
        yield from self.sealing_conflicts()
        if len(job.parties) > 1 and not self.is_sealed and any(party.sample_weight for party in job.all_parties()):
            yield (
                "data.sample_weight: under Paillier the learner fits the layer, and must not see the weights; "
                f"remove the key, or {self.needs_paillier() or 'privacy.sealed'} to run on shares"
            )

    def effects(self) -> Iterator[Effect]:
        kinds: tuple[KindName, ...] = ("overlap", "totals", "results") if self.is_sealed else ("overlap", "scores")
        yield Effect(self.title, kinds, needs_everyone=True, joint=True)

    def trust(self) -> list[str]:
        parties = list(self.job.parties)
        if len(parties) == 1:
            return []
        if self.is_sealed:
            return [sealed.collusion(parties), _SCORES_TELL]
        return [
            f"Under {self.needs_paillier() or 'privacy.sealed = false'} the job runs on Paillier's encryption, and "
            "not on shares. That adds the kind scores: the label holder sees the scores of the learner's rows."
        ]


SPECS = (TransferSpec,)
