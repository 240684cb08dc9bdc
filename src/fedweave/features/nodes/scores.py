"""`cross_edges = "scores"`: use the edges between parties after training, by exchanging predictions.

1. Scores that would give training labels away are replaced by safe ones (`folds.py`).
2. The scores are spread over the whole graph.
3. With few labels, a student learns from the result, and its scores are spread too.
4. One more model is trained with each node's neighbourhood of scores as extra features ("refit").
   That helps where neighbours differ in class.
5. Validation chooses: the first model, its spread scores, their mean with the student's, or the refit.

Local noise on the scores that a party spreads. Each node's are drawn once, and sent again ever after.

Self-training, for few labels: a model that learns from the surer half of the spread scores.

It picks up features that no labelled node has. It sees no training label, only scores that were
safe to send, so its own scores are safe to send too.

Spreads scores over the whole graph: h <- (1 - a) Â h + a s, with Â = D^-1/2 (A + I) D^-1/2.

In each step a party sends each peer one sum for each of that peer's nodes that its own nodes point
at. Many of those sums have a single term, so the peer learns single nodes' scores. Only safe scores
are sent. Along paths that never leave the party, its model's own scores take their place.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.features.nodes.folds import fold_stages, keep_folds, safe_scores, train_folds
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import Gaussian, randomised_response
from fedweave.protocols.schema import statistics_sum
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading
from fedweave.tasks.base import mean_of_defined
from fedweave.tasks.classification import Classification, MultiLabel
from fedweave.tasks.regression import Regression
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.loop import curve
from fedweave.training.stages import best_weights, coordinate
from fedweave.training.subgraph import Subgraph, SubgraphTrainer
from fedweave.training.validation import ValidationTotals
from fedweave.training.weights import as_arrays

STEPS = 10
SCORE_SUMS = "sums of neighbours' scores"
"""Rows are the receiver's nodes with an edge from the sender, in the order of their ids. The last
column is the same sum over a column of ones."""

_FEW_LABELS = 0.2
"""The share of nodes that train, below which a student is tried."""

_DEVIATIONS = 1.5
"""A predicted number is cut to so many of the label's deviations around its mean."""

OWN_SHARES = (0.5, 0.3, 0.2, 0.1, 0.05)
_TEACHING_SHARE = 0.05
_CHOICE = "choice of spreading"


@dataclass(frozen=True)
class Spread:
    """The first two are by own share a."""

    safe: dict[float, np.ndarray]
    """From safe scores alone, so that even training rows can judge it."""
    scores: dict[float, np.ndarray]
    neighbourhood: np.ndarray
    """For each node: its log degree, and the mean safe score and the log weight within one and two hops."""


def spread(link: Link, subgraph: Subgraph, safe: np.ndarray, own: np.ndarray, own_shares: Iterable[float]) -> Spread:
    """Every party calls this at once. The result is a polynomial in Â, so one pass serves every share."""
    degree = subgraph.adjacency.sum(axis=1) + 1.0
    for border in subgraph.borders.values():
        degree[border.receivers] += border.incoming.sum(axis=1)
    scale = degree[:, None] ** -0.5
    width = safe.shape[1]

    # The columns that travel come first: safe scores and ones. The rest stay here.
    power = np.hstack([safe, np.ones((len(safe), 1)), own - safe])
    sums = {share: np.zeros_like(power) for share in own_shares}
    neighbourhood = [np.log(degree)[:, None]]
    for step in range(STEPS):
        for share, total in sums.items():
            total += share * (1 - share) ** step * power
        power = _hop(link, subgraph, power * scale, width + 1) * scale
        if step < 2:
            neighbourhood += [power[:, :width] / power[:, [width]], np.log(power[:, [width]])]
    for share, total in sums.items():
        total += (1 - share) ** STEPS * power
        total /= total[:, [width]]
    return Spread(
        {share: total[:, :width] for share, total in sums.items()},
        {share: total[:, :width] + total[:, width + 1 :] for share, total in sums.items()},
        np.hstack(neighbourhood),
    )


def _hop(link: Link, subgraph: Subgraph, values: np.ndarray, travelling: int) -> np.ndarray:
    """(A + I) times `values`: over the whole graph for the first columns, over own edges for the rest."""
    sums = {
        peer: border.outgoing @ values[border.senders, :travelling]
        for peer, border in subgraph.borders.items()
        if len(border.senders)
    }
    link.disclose_beyond(sums, Kind.SCORES, SCORE_SUMS, sum(one.nbytes for one in sums.values()))
    for peer, own in sums.items():
        link.send(peer, Kind.SCORES, SCORE_SUMS, {"sums": own})
    result = subgraph.adjacency @ values + values
    for peer, border in subgraph.borders.items():
        if len(border.receivers):
            result[border.receivers, :travelling] += link.recv(peer, SCORE_SUMS)["sums"]
    return result


def student_stage(config: TrainingConfig, stage: Stage) -> Stage | None:
    """None where it would not pay, or could not be validated."""
    if config.privacy.unit == "scores":  # Its scores would be a second release of each node's features.
        return None
    nodes = sum(sizes.nodes for sizes in stage.sizes.values())
    if not (isinstance(config.task, Classification) and stage.validators and stage.train_rows < _FEW_LABELS * nodes):
        return None
    halves = {
        party: own.model_copy(update={"train": (own.nodes + 1) // 2, "mass": None})
        for party, own in stage.sizes.items()
    }
    return replace(stage, title="self-training", number=2, sizes=halves, start=None)


def train_student(trainer: SubgraphTrainer, stage: Stage, spread_scores: np.ndarray) -> nn.Module:
    """Party: take part, with the nodes of each predicted class that are surest of it."""
    guess = spread_scores.argmax(axis=1)
    sureness = spread_scores.max(axis=1)
    order = np.lexsort((-sureness, guess))
    sizes = np.bincount(guess)
    place = (np.arange(len(guess)) - np.repeat(sizes.cumsum() - sizes, sizes) + 0.5) / np.repeat(sizes, sizes)
    rows = order[np.argsort(place, kind="stable")[: stage.sizes[trainer.link.name].train]]
    return trainer.train(stage, rows, guess[:, None].astype(float))[0]


def _noisy(config: TrainingConfig, scores: np.ndarray, noise: float) -> np.ndarray:
    task = config.task
    epsilon = config.privacy.epsilon
    assert epsilon is not None
    if isinstance(task, Regression):
        standard = np.nan_to_num((scores - task.means) / task.deviations).clip(-_DEVIATIONS, _DEVIATIONS)
        return Gaussian(2 * _DEVIATIONS * task.width**0.5, noise, scores.size)(standard) * task.deviations + task.means
    # At one epsilon, an answer for the likeliest class keeps far more than noise on each probability would.
    if isinstance(task, MultiLabel):
        answers = randomised_response((scores > 0.5).astype(int).ravel(), 2, epsilon / task.width)
        return answers.reshape(scores.shape).astype(float)
    return np.eye(task.width)[randomised_response(scores.argmax(axis=1), task.width, epsilon)]


def with_noise(config: TrainingConfig, stored: ScoreStage, ids: pa.Array, safe: np.ndarray) -> ScoreStage:
    """The stage with noisy scores for every node, in place of the training nodes' exact ones."""
    drawn = config.protection.once("scores", lambda noise: {"scores": _noisy(config, safe, noise)})
    return replace(stored, ids=ids, out_of_fold=drawn["scores"], folds=np.zeros(len(ids), int))


def drawn_scores(config: TrainingConfig, stored: ScoreStage, ids: pa.Array) -> np.ndarray:
    """A new node has not been paid for, so it sends a guess that is the same for all."""
    rows = cells.positions(ids, stored.ids)
    return np.vstack([stored.out_of_fold, config.task.guess()])[rows]


def _is_noisy(config: TrainingConfig) -> bool:
    return config.privacy.unit == "scores" and config.privacy.epsilon is not None


def _candidates(config: TrainingConfig, stage: Stage) -> dict[str, Spreading]:
    """By a readable name. A tie goes to the earlier, which is the simpler."""
    candidates = {"no spreading": Spreading(method="none")}
    candidates |= {f"spread, own share {share}": Spreading(method="spread", own_share=share) for share in OWN_SHARES}
    for share in OWN_SHARES if student_stage(config, stage) else ():
        candidates[f"with a student, own share {share}"] = Spreading(method="student", own_share=share)
    return candidates | ({"refit": Spreading(method="refit")} if stage.validators else {})


def _refit_stage(config: TrainingConfig, stage: Stage) -> Stage:
    return replace(stage, title="refit", number=1, width=stage.width + 2 * config.task.width + 3, start=None)


def _judging(config: TrainingConfig, stage: Stage) -> ValidationTotals:
    """Without validation rows the training rows choose, which their out-of-fold scores allow."""
    return ValidationTotals(config, stage.validators or stage.trainers)


def _scaling(rows: np.ndarray, count: int, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean above the deviation of each column, over all parties' training rows."""
    mean = total(rows.sum(axis=0)) / count
    deviation = np.sqrt(total(np.square(rows - mean).sum(axis=0)) / count)
    return np.stack([mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)])


def _refit_bench(trainer: SubgraphTrainer, neighbourhood: np.ndarray, scaling: np.ndarray) -> SubgraphTrainer:
    return SubgraphTrainer(
        trainer.link, trainer.config, trainer.subgraph.with_features((neighbourhood - scaling[0]) / scaling[1])
    )


def _with_student(
    trainer: SubgraphTrainer, first: Spread, student: np.ndarray, shares: Iterable[float]
) -> list[np.ndarray]:
    second = spread(trainer.link, trainer.subgraph, student, student, shares)
    return [(first.scores[share] + scores) / 2 for share, scores in second.scores.items()]


def scores_party(
    trainer: SubgraphTrainer, stage: Stage, own: np.ndarray, rounds: int, earlier: ScoreStage | None
) -> tuple[np.ndarray, ScoreStage]:
    """From the first model's scores and rounds, the final scores and what later predictions need."""
    link = trainer.link
    config = trainer.config
    subgraph = trainer.subgraph
    stored = train_folds(trainer, stage, rounds, earlier)
    safe = safe_scores(trainer, stored)
    if _is_noisy(config):
        stored = with_noise(config, stored, subgraph.ids, safe)
        safe = stored.out_of_fold
    first = spread(link, subgraph, safe, own, OWN_SHARES)
    candidates = [own, *first.scores.values()]
    refitted = []
    seconds = {}
    taught = student_stage(config, stage)
    if taught:
        student = train_student(trainer, taught, first.safe[_TEACHING_SHARE])
        candidates += _with_student(trainer, first, trainer.scores(student), OWN_SHARES)
        seconds["student"] = replace(stored, second_weights=as_arrays(student.state_dict()))
    if stage.validators:
        statistics = statistics_sum(stage.trainers, config.privacy)
        scaling = _scaling(first.neighbourhood[subgraph.train], stage.train_rows, partial(statistics.total, link))
        refit_bench = _refit_bench(trainer, first.neighbourhood, scaling)
        refit, _ = refit_bench.train(_refit_stage(config, stage))
        refitted = [refit_bench.scores(refit)]
        seconds["refit"] = replace(stored, second_weights=as_arrays(refit.state_dict()), refit_scaling=scaling)

    judging = _judging(config, stage)
    rows = subgraph.val if stage.validators else subgraph.train
    for scores in candidates if stage.validators else [safe, *first.safe.values()]:
        judging.sum.contribute(link, judging.vector(scores[rows], subgraph.y[rows]))
    options = _candidates(config, stage)
    name = link.recv(COORDINATOR, _CHOICE)["name"]
    return [*candidates, *refitted][list(options).index(name)], _as_chosen(
        seconds.get(options[name].method, stored), options[name]
    )


def _as_chosen(stored: ScoreStage, chosen: Spreading) -> ScoreStage:
    return replace(stored, method=chosen.method, own_share=chosen.own_share)


def _without_luck(refit: Curve) -> float | None:
    """The refit chose its round on the rows that now judge it, so it is judged by the rounds around that one."""
    return mean_of_defined(refit.validation_metric[max(0, refit.best_round - 5) : refit.best_round + 6])


def scores_coordinator(
    link: Link, config: TrainingConfig, stage: Stage, rounds: int, callbacks: Callbacks
) -> tuple[Spreading, ScoreStage, dict[str, Curve]]:
    """What was chosen, the part of it that all parties share, and the refit's curve."""

    def trained(one: Stage) -> dict[str, np.ndarray]:
        return best_weights(config, one, coordinate(link, config, one, callbacks))

    stages = list(fold_stages(config, stage, rounds))
    taught = student_stage(config, stage)
    keep_folds(link, stage, callbacks.checkpoint, filter(None, [*stages, taught, _refit_stage(config, stage)]))
    folds = [trained(one) for one in stages]
    stored = replace(ScoreStage.without_nodes(config.task.width), fold_weights=folds)
    seconds = {}
    curves = {}
    callbacks.progress("spreading scores", 0, 1)
    if taught:
        seconds["student"] = replace(stored, second_weights=trained(taught))
    if stage.validators:
        statistics = statistics_sum(stage.trainers, config.privacy)
        refit = _refit_stage(config, stage)
        scaling = _scaling(np.zeros((0, refit.width - stage.width)), stage.train_rows, lambda _: statistics.share(link))
        state = coordinate(link, config, refit, callbacks)
        seconds["refit"] = replace(stored, second_weights=best_weights(config, refit, state), refit_scaling=scaling)
        curves["refit"] = curve(state)

    judging = _judging(config, stage)
    options = _candidates(config, stage)
    metrics = {name: judging.collect(link).metric for name in options if name not in curves}
    metrics |= {name: _without_luck(one) for name, one in curves.items()}
    best = max(metrics, key=lambda name: config.task.sign * (metrics[name] or 0.0))
    for party in link.parties:
        link.send(party, judging.sum.kind_for(COORDINATOR), _CHOICE, {"name": best})
    chosen = options[best].model_copy(update={"validation": metrics})
    return chosen, _as_chosen(seconds.get(chosen.method, stored), chosen), curves


def apply_scores(trainer: SubgraphTrainer, own: np.ndarray, stored: ScoreStage) -> np.ndarray:
    """At prediction time. Nodes that were trained on send their stored out-of-fold scores again."""
    if stored.method == "none":
        return own
    noisy = _is_noisy(trainer.config)
    safe = drawn_scores(trainer.config, stored, trainer.subgraph.ids) if noisy else safe_scores(trainer, stored)
    first = spread(trainer.link, trainer.subgraph, safe, own, [stored.own_share])
    if stored.method == "spread":
        return first.scores[stored.own_share]
    if stored.refit_scaling is not None:
        trainer = _refit_bench(trainer, first.neighbourhood, stored.refit_scaling)
    second = trainer.scores(trainer.config.network(trainer.x.shape[1], 0, stored.second_weights))
    return second if stored.method == "refit" else _with_student(trainer, first, second, [stored.own_share])[0]
