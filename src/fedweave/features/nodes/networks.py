"""The node method for graphs with types, counterparties or time. It sends nothing that the plain one does not."""

from dataclasses import replace

from fedweave.comm.link import Link
from fedweave.core.method import PartyFit, Prediction
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_types import nodes_width
from fedweave.data.node_views import in_the_past, past, present, whole
from fedweave.data.party import PartyData
from fedweave.features.nodes.roles import NodeMethod
from fedweave.job.job import Job
from fedweave.store.model import StoredModel
from fedweave.training.config import Recipe, Stage


def _has_time(data: PartyData) -> bool:
    return data.content is not None and data.content.network.time is not None


class NetworkMethod(NodeMethod):
    """Trains on the nodes of all types, and gives scores for the labelled type's."""

    whole = staticmethod(whole)

    def summarise(self, job: Job, data: PartyData) -> Summary:
        return super().summarise(job, past(data) if _has_time(data) else data)

    def first_stage(self, recipe: Recipe, layout: Layout, previous: StoredModel | None) -> Stage:
        stage = super().first_stage(recipe, layout, previous)
        return replace(stage, width=stage.width + nodes_width(recipe.schema))

    def party(
        self, link: Link, recipe: Recipe, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        seen, count = past(data) if _has_time(data) else data, len(data.ids)
        fit = super().party(link, recipe, layout, whole(seen, recipe.schema), previous)
        if seen is data:
            return replace(
                fit,
                prediction=replace(fit.prediction, scores=fit.prediction.scores[:count]),
                variants={name: scores[:count] for name, scores in fit.variants.items()},
                previous_scores=None if fit.previous_scores is None else fit.previous_scores[:count],
            )
        model = StoredModel(link.name, [], {}, recipe.schema, fit.weights, own=fit.own, notes=fit.notes)
        prediction = self.predict(link, recipe, data, model)
        prediction.scores[in_the_past(data)[:count]] = fit.prediction.scores[: len(seen.ids)]
        return replace(fit, prediction=prediction, variants={}, previous_scores=None)

    def predict(self, link: Link, recipe: Recipe, data: PartyData, model: StoredModel) -> Prediction:
        prediction = super().predict(link, recipe, whole(present(data), recipe.schema), model)
        return replace(prediction, scores=prediction.scores[: len(data.ids)])
