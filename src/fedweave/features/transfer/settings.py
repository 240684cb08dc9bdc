"""Transfer jobs: a label holder teaches a party that has other columns, few of the same entities, and no labels."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Effect, Section
from fedweave.settings.spec import Files
from fedweave.settings.vertical import Aligned

_WIDEST = 4096


class Privacy(Section):
    score_digits: Annotated[int, Field(ge=0, le=5)] = 2


class TransferSpec(Aligned):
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
        return super().keys() - dotted(training="class_weight") | dotted(model="hidden embedding", privacy="key_bits")

    def defaults(self) -> dict[str, Any]:
        """One round is all that it takes, and it holds no rows out to validate."""
        return {"model.hidden": 1024, "model.embedding": 128, "training.rounds": 1, "training.validation": 0.0}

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

    def effects(self) -> Iterator[Effect]:
        yield Effect(self.title, ("overlap", "scores"), needs_everyone=True, joint=True, resumable=False)


SPECS = (TransferSpec,)
