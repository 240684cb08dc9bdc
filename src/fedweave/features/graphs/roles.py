"""One shared model of whole graphs, whose scores a party may shift to its own class shares."""

from dataclasses import replace

import numpy as np
from torch import nn

from fedweave.comm.link import Link
from fedweave.core.graph_inputs import GraphBatchRoles, GraphExamples, scores_where
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN, VAL
from fedweave.features.graphs.priors import own_prior, shifted
from fedweave.store.model import StoredModel
from fedweave.training.batches import Examples
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_PRIOR = "prior"


class GraphRoles(GraphBatchRoles):
    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        return GraphExamples(config, data)

    def prediction(self, config: TrainingConfig, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        return Prediction(scores_where(data.content.graphs.sizes > 0, config, examples, model))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        fit = super().party(link, config, layout, data, previous)
        if not config.training.own_prior:
            return fit
        labels = config.schema.labels
        plain = fit.prediction.scores
        y = labels.encode(data.labels)
        scores = plain.copy()
        factors = None
        train = data.rows(TRAIN)
        val = data.rows(VAL)
        # The pooled baseline is told which party each row came from, so that it gets the same help.
        for rows in np.split(np.arange(len(y)), np.cumsum(data.content.party_sizes[:-1], dtype=int)):
            factors = own_prior(labels, y[rows[train[rows]]], y[rows[val[rows]]], plain[rows[val[rows]]])
            scores[rows] = shifted(plain[rows], factors)
        return replace(
            fit,
            prediction=replace(fit.prediction, scores=scores),
            own_notes={**fit.own_notes, _PRIOR: factors},
            variants={**fit.variants, "Without each party's own class shares": plain},
        )

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return Prediction(shifted(super().score(link, config, data, model).scores, model.own_notes.get(_PRIOR)))
