"""The node method for graphs with types, counterparties or time. It sends nothing that the plain one does not."""

from dataclasses import replace

from fedweave.comm.link import Link
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_types import nodes_width
from fedweave.data.node_views import in_the_past, past, present, whole
from fedweave.data.party import PartyData
from fedweave.features.nodes.roles import NodeRoles
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import PartyFit, Prediction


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
