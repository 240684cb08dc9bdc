"""Classification of tables, pictures and texts from few labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from torch import nn

from fedweave.core import advice
from fedweave.core.evaluation import Measured
from fedweave.core.outcome import RunOutcome
from fedweave.core.row_feature import Rows
from fedweave.core.row_networks import Convolutional, RowMLP, input_shape
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.pictures import agreed_shape
from fedweave.data.schema import Schema
from fedweave.data.splits import VAL
from fedweave.features.few_labels.model import Classifier, FedSSL
from fedweave.features.few_labels.roles import FewLabelRoles
from fedweave.features.few_labels.settings import AVERAGING, LADDER
from fedweave.nn.plain import CNN, MLP
from fedweave.settings.rows import form_of
from fedweave.tasks import Task

_CLUSTERS = 30
_EXPECTED = (advice.TEACHES_NOTHING, advice.NO_VALIDATION)


class FewLabels(Rows):
    @property
    def roles(self) -> FewLabelRoles:
        return FewLabelRoles()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from (text for text in super().advice(parties, summaries, layout) if not text.endswith(_EXPECTED))
        if not any(one.unlabelled for one in layout.sizes.values()):
            yield "no party has unlabelled rows, from which fedssl learns most; leave their label cells empty"
        unused = sum(int(data.rows(VAL).sum()) for data in parties.values())
        if unused:
            yield f"fedssl keeps its last round, so {unused:,} validation rows go unused; mark them as train"
        if self.job.spec.leaves_unlabelled_open:
            yield "the epsilon covers labelled rows alone; privacy.protect_unlabelled = true covers the others too"
            if self.job.model.balance or (self.job.model.balance is None and form_of(self.job) == "images"):
                yield "under an epsilon the classes are taken to be equally common; if not, set model.balance = 0"

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        form = form_of(self.job)
        privacy = self.job.privacy
        keys = {
            "model.dropout": 0.0,
            "model.input_dropout": 0.0,
            "model.augment": True,
            "model.pseudo_labels": 1.0,
            "model.confidence": 0.95 if form == "text" else 0.9,
            "model.balance": 0.0 if privacy.protect_unlabelled or (privacy.epsilon and form != "images") else 1.0,
            "model.blend": 0.1,
            "training.labelled_share": 0.5,
            "training.batch_size": 32,
            "training.local_steps": 10,
            "training.learning_rate": 0.001
            if self.job.training.optimizer == "adam"
            else 1.0
            if form == "text"
            else 0.1,
        }
        # Each of the two groups has only a part of the mean.
        if (
            self.job.training.strategy_name in AVERAGING
            and self.job.model.pseudo_labels != 0
            and len(self.job.parties) > 1
        ):
            keys["training.server_learning_rate"] = 2.0
        if form == "images":
            keys |= {"model.channels": 16, "model.mirror": True, "training.local_steps": 16}
            # Grey pictures are mostly of writing, which has no mirror image, and is guessed right early on.
            if agreed_shape(schema.facts)[2] == 1:
                keys |= {"model.mirror": False, "model.confidence": 0.5, "training.labelled_share": 0.3}
        elif form == "text":
            keys |= {"model.buckets": 2**13, "model.ngrams": 1}
        return keys

    def private_defaults(self, train_rows: int) -> dict[str, Any]:
        """Its labelled rows take turns under noise, in place of DP-SGD."""
        return {}

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        form = form_of(self.job)
        model = self.job.model
        shape = input_shape(self.job, schema)
        kind = Convolutional if form == "images" else RowMLP
        network = kind(self.job.changed({"privacy.unit": None})).build(shape, task.width)
        assert isinstance(network, CNN | MLP)
        clusters = None
        if self.job.privacy.unit:
            clusters = max(_CLUSTERS, 2 * task.width) if form == "images" else 0
        return FedSSL(Classifier(network, clusters), shape, generates=bool(model.blend))

    def lesser_jobs(self) -> Mapping[str, Mapping[str, Any]]:
        model = self.job.model
        labelled: dict[str, Any] = {
            "model.pseudo_labels": 0.0,
            "model.blend": 0.0,
            "privacy.epsilon": None,
            "privacy.unit": None,
        }
        steps: list[tuple[dict[str, Any], bool]] = [
            (labelled | {"model.augment": False}, True),
            (labelled, model.augment is not False and model.pseudo_labels != 0),
            ({"model.blend": 0.0}, model.blend != 0 and model.pseudo_labels != 0),
        ]
        return {title: keys for title, (keys, differs) in zip(LADDER, steps, strict=True) if differs}

    def measure(self, run: RunOutcome) -> Measured:
        """Adds how each baseline of the ladder compares with the next, on the same resamples of the test rows."""
        measured = super().measure(run)
        titles = list(run.ending.fit.variants)
        if not titles or "pooled" not in run.scores:
            return measured
        rungs = [self.test_rows(one)[1] for one in (*map(run.variant, titles), run)]
        gains = []
        for lower, upper in pairwise(rungs):
            pair = replace(
                upper, scores={"federated": upper.scores["federated"], "previous": lower.scores["federated"]}
            )
            comparison = pair.compare(run.ending.config.task, self.job.seed)
            gains.append(comparison and comparison.against_previous and comparison.against_previous.model_dump())
        return replace(measured, details=measured.details | {"few_labels": {"gains": gains}})
