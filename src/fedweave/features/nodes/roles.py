"""The roles of node classification and regression, on plain graphs and on those with types or time."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.node_roles import SubgraphRoles
from fedweave.data.cells import ID_JOINER
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_views import in_the_past, nodes_width, past, present, whole
from fedweave.data.party import PartyData
from fedweave.features.nodes.generator import apart, mended, stored_generator
from fedweave.features.nodes.scores import apply_scores, scores_coordinator, scores_party
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.personal import finish
from fedweave.training.stages import take_part
from fedweave.training.subgraph import SubgraphTrainer


def _id_columns(ids: pa.Array) -> dict[str, pa.Array]:
    """By the suffix of their names: one column, or a numbered one for each part of a compound id."""
    parts = pc.split_pattern(ids, ID_JOINER)
    counts = pc.unique(pc.list_value_length(parts)).to_pylist()
    if len(counts) != 1 or counts == [1]:
        return {"": ids}
    return {f"_{index + 1}": pc.list_element(parts, index) for index in range(counts[0])}


def learned_edges(ids: pa.Array, edge_index: Tensor, weight: Tensor) -> pa.Table:
    """`dst` attends to `src` with `weight`."""
    columns = _id_columns(ids)
    ends = zip(("src", "dst"), edge_index.cpu().numpy(), strict=True)
    table = {end + suffix: column.take(rows) for end, rows in ends for suffix, column in columns.items()}
    return pa.table(table | {"weight": weight.cpu().numpy()})


def as_seen_by(model: StoredModel, trainer: SubgraphTrainer) -> tuple[nn.Module, SubgraphTrainer]:
    """A stored model's network, and the graph that it reads: mended, if the model has a generator."""
    weights, generator = apart(model.all_weights)
    network = trainer.config.network(trainer.x.shape[1], 0, weights)
    return network, mended(trainer, stored_generator(trainer.config, model, generator)) if generator else trainer


class NodeRoles(SubgraphRoles):
    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        stage = super().first_stage(config, layout, previous)
        return replace(stage, start=apart(stage.start)[0] if stage.start else None)

    def predicted(self, trainer: SubgraphTrainer, model: StoredModel) -> np.ndarray:
        network, seen = as_seen_by(model, trainer)
        scores = seen.scores(network)[: len(trainer.subgraph.ids)]
        return apply_scores(trainer, scores, model.score_stage) if model.score_stage else scores

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        trainer = self.trainer_for(link, config, data, with_borders=config.privacy.cross_edges != "drop")
        previous_scores = self.predicted(trainer, previous) if previous else None
        stage = self.first_stage(config, layout, previous)
        local_trainer = trainer.local_trainer(stage)

        def predict(network: nn.Module) -> Prediction:
            scores = trainer.scores(network)
            learned = trainer.learned_graph(network, config.model.learned_edges)
            return Prediction(scores, {"learned_edges.csv": learned_edges(data.ids, *learned)} if learned else {})

        fit = finish(config, local_trainer, take_part(link, config, stage, local_trainer), predict)
        if config.privacy.cross_edges == "scores":
            rounds = fit.rounds + (previous.rounds if previous else 0)
            earlier = previous.score_stage if previous else None
            scores, score_stage = scores_party(trainer, stage, fit.prediction.scores, rounds, earlier)
            fit = replace(fit, prediction=replace(fit.prediction, scores=scores), score_stage=score_stage)
        return replace(fit, previous_scores=previous_scores)

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        fit = super().coordinator(link, config, layout, callbacks, previous)
        if config.privacy.cross_edges != "scores":
            return fit
        stage = self.first_stage(config, layout, previous)
        rounds = fit.rounds + (previous.rounds if previous else 0)
        spreading, score_stage, curves = scores_coordinator(link, config, stage, rounds, callbacks)
        return replace(fit, spreading=spreading, score_stage=score_stage, curves={**fit.curves, **curves})

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        stage = model.score_stage
        crosses = stage.method != "none" if stage else config.privacy.cross_edges == "exact"
        return Prediction(self.predicted(self.trainer_for(link, config, data, with_borders=crosses), model))


def _has_time(data: PartyData) -> bool:
    return data.content is not None and data.content.network.time is not None


class NetworkRoles(NodeRoles):
    """Trains on the nodes of all types, and gives scores for the labelled type's."""

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        return super().summarise(job, past(data) if _has_time(data) else data)

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        stage = super().first_stage(config, layout, previous)
        return replace(stage, width=stage.width + nodes_width(config.schema))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        seen = past(data) if _has_time(data) else data
        count = len(data.ids)
        fit = super().party(link, config, layout, whole(seen, config.schema), previous)
        if seen is data:
            return replace(
                fit,
                prediction=replace(fit.prediction, scores=fit.prediction.scores[:count]),
                variants={name: scores[:count] for name, scores in fit.variants.items()},
                previous_scores=None if fit.previous_scores is None else fit.previous_scores[:count],
            )
        model = StoredModel(link.name, [], {}, config.schema, fit.weights, own=fit.own, notes=fit.notes)
        prediction = self.score(link, config, data, model)
        prediction.scores[in_the_past(data)[:count]] = fit.prediction.scores[: len(seen.ids)]
        return replace(fit, prediction=prediction, variants={}, previous_scores=None)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        prediction = super().score(link, config, whole(present(data), config.schema), model)
        return replace(prediction, scores=prediction.scores[: len(data.ids)])
