"""What a feature's party and coordinator do, between agreeing on a schema and storing a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedweave.comm.link import Link
from fedweave.data.labels import unknown_positive
from fedweave.data.layout import Layout, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.errors import RefusalError
from fedweave.protocols.schema import summed_schema
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction


def _without_few_validation_rows(job: Settings, layout: Layout) -> Layout:
    """Their summed loss would be that of a few rows."""
    rows = sum(sizes.val for sizes in layout.sizes.values())
    if len(layout.sizes) == 1 or not job.spec.opens_sums or rows >= job.privacy.min_count:
        return layout
    sizes = {party: own.model_copy(update={"val": 0}) for party, own in layout.sizes.items()}
    return layout.model_copy(update={"sizes": sizes})


class Roles(ABC):
    """Also plays the baselines, in which there is one party. `previous` is the model to go on from."""

    budget: Any = None
    """The class that holds a role to `privacy.epsilon`, if not the usual `Budget`."""
    scores_each_row_alone = False
    """Whether a row's score is the same with whichever other rows it is scored."""

    def prepare(self, link: Link, job: Settings, data: PartyData, previous: StoredModel | None) -> PartyData:
        """A party's data as it is to be trained on, before the schema is agreed."""
        return data

    def own_terms(self, link: Link, job: Settings, data: PartyData | None) -> tuple[Layout, Schema] | None:
        """In place of agreeing on one schema, where each party has its own. The coordinator has no `data`."""
        return None

    def serve(self, link: Link, job: Settings) -> None:  # noqa: B027
        """Coordinator: from now on, answer what the parties need in `predict` besides the collectives."""

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        """What a party tells the others of its tables."""
        return summarise(data, job.privacy.min_count)

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        keys = job.party(next(iter(summaries)))
        layout = merge(summaries, keys.label, keys.positive)
        problems = list(unknown_positive(job, keys, layout.classes or ()))
        if problems:
            raise RefusalError(problems)
        if job.report.alert_budget and layout.classes and len(layout.classes[0]) > 2:
            raise RefusalError("report.alert_budget: needs two classes, and the label has more; remove the key")
        return _without_few_validation_rows(job, layout)

    def agree_schema(self, link: Link, job: Settings, layout: Layout, data: PartyData | None) -> Schema:
        """Every role calls this at once. The coordinator has no `data`."""
        return summed_schema(link, job, layout, data)

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        stage = Stage("training", 0, config.schema.features.width, layout.sizes, config.training.rounds)
        if previous:
            return replace(stage, start=previous.all_weights)
        return replace(stage, first_weights=config.model.weights)

    @abstractmethod
    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit: ...

    @abstractmethod
    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit: ...

    @abstractmethod
    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        """For known rows and new ones."""
