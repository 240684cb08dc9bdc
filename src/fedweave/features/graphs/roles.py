"""One shared model of whole graphs, whose scores a party may shift to its own class shares.

Bayes' rule for a party whose classes are more or less common than the federation's (Saerens et al., 2002).
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc
from torch import nn

from fedweave.comm.link import Link
from fedweave.core.graph_inputs import GraphBatchRoles, GraphExamples, scores_where
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema
from fedweave.data.splits import TRAIN, VAL
from fedweave.store.model import StoredModel
from fedweave.training.batches import Examples
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_BY_CHANCE = 0.001
"""Class counts that chance would give more often than this are taken to be the federation's."""
_PRIOR = "prior"


def shifted(scores: np.ndarray, factors: list[list[float]] | None) -> np.ndarray:
    """`factors` has, for each label, one for each class."""
    if factors is None:
        return scores
    if len(factors) > 1:
        negative, positive = np.array(factors).T
        return scores * positive / (scores * positive + (1 - scores) * negative)
    weighted = scores * factors[0]
    return weighted / weighted.sum(axis=1, keepdims=True)


def _known(column: np.ndarray, classes: int) -> np.ndarray:
    return column[column < classes].astype(int)


def _ratios(own: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    shares = (everyone + 1) / (everyone + 1).sum()
    expected = shares * own.sum()
    if not own.any() or chdtrc(len(own) - 1, (np.square(own - expected) / expected).sum()) > _BY_CHANCE:
        return np.ones(len(own))
    return (own + len(own) * shares) / (own.sum() + len(own)) / shares


def _log_likelihoods(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each label that is known."""
    if y.shape[1] > 1:
        likely = np.where(y == 1, scores, 1 - scores)[~np.isnan(y)]
    else:
        likely = scores[np.flatnonzero(y[:, 0] < scores.shape[1]), _known(y[:, 0], scores.shape[1])]
    return np.log(likely + 1e-12)


def own_prior(
    labels: LabelSchema, train: np.ndarray, val: np.ndarray, val_scores: np.ndarray
) -> list[list[float]] | None:
    """The factors for `shifted`, from a party's training labels.

    None unless its shares differ beyond chance, its validation labels are nearer to those shares than to
    the federation's, and the shift does not clearly harm their scores.
    """
    assert labels.counts is not None
    counts = np.array(labels.counts)
    own = [np.bincount(_known(column, counts.shape[1]), minlength=counts.shape[1]) for column in train.T]
    factors = np.array(list(map(_ratios, own, counts)))
    if sum(np.log(one[_known(column, len(one))]).sum() for one, column in zip(factors, val.T, strict=True)) <= 0:
        return None
    gains = _log_likelihoods(shifted(val_scores, factors.tolist()), val) - _log_likelihoods(val_scores, val)
    return factors.tolist() if gains.mean() >= -2 * gains.std() / np.sqrt(len(gains)) else None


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
