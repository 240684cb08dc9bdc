"""`cross_edges = "scores"`: use the edges between parties after training, by exchanging predictions.

1. Scores that would give training labels away are replaced by safe ones (`folds.py`).
2. The scores are spread over the whole graph (`spreading.py`).
3. With few labels, a student learns from the result (`student.py`), and its scores are spread too.
4. One more model is trained with each node's neighbourhood of scores as extra features ("refit").
   That helps where neighbours differ in class.
5. Validation chooses: the first model, its spread scores, their mean with the student's, or the refit.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.features.nodes.folds import fold_stages, keep_folds, safe_scores, train_folds
from fedweave.features.nodes.noisy_scores import drawn_scores, with_noise
from fedweave.features.nodes.propagation import Spread, spread
from fedweave.features.nodes.student import student_stage, train_student
from fedweave.names import COORDINATOR
from fedweave.protocols.schema import statistics_sum
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading
from fedweave.tasks.base import mean_of_defined
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.loop import curve
from fedweave.training.stages import best_weights, coordinate
from fedweave.training.subgraph_trainer import SubgraphTrainer
from fedweave.training.validation import ValidationTotals

OWN_SHARES = (0.5, 0.3, 0.2, 0.1, 0.05)
_TEACHING_SHARE = 0.05
_CHOICE = "choice of spreading"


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
        seconds["student"] = replace(stored, second_weights=student.state_dict())
    if stage.validators:
        statistics = statistics_sum(stage.trainers, config.privacy)
        scaling = _scaling(first.neighbourhood[subgraph.train], stage.train_rows, partial(statistics.total, link))
        refit_bench = _refit_bench(trainer, first.neighbourhood, scaling)
        refit, _ = refit_bench.train(_refit_stage(config, stage))
        refitted = [refit_bench.scores(refit)]
        seconds["refit"] = replace(stored, second_weights=refit.state_dict(), refit_scaling=scaling)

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

    def trained(one: Stage) -> dict[str, Tensor]:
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
