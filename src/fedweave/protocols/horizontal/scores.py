"""`cross_edges = "scores"`: use the edges between parties after training, by exchanging predictions.

1. Scores that would give training labels away are replaced by safe ones (`folds.py`).
2. The scores are spread over the whole graph (`spreading.py`).
3. A second model is trained with each node's neighbourhood of scores as extra features ("refit").
   That helps where neighbours differ in class.
4. Validation chooses among the first model, its spread scores and the second model.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedweave.comm.link import Link
from fedweave.job import COORDINATOR
from fedweave.protocols.horizontal.agreement import statistics_sum
from fedweave.protocols.horizontal.folds import fold_stages, safe_scores, train_folds
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.spreading import spread
from fedweave.protocols.horizontal.stages import coordinate, curve
from fedweave.protocols.horizontal.training import Oversight, kept_weights
from fedweave.protocols.horizontal.validation import Validation
from fedweave.protocols.horizontal.workbench import Workbench
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading

OWN_SHARES = (0.5, 0.3, 0.2, 0.1, 0.05)
_CHOICE = "choice of spreading"


def _refit_stage(recipe: Recipe, stage: Stage) -> Stage:
    return replace(stage, title="refit", number=1, width=stage.width + 2 * recipe.task.width + 3, start=None)


def _judges(stage: Stage) -> list[str]:
    """Without validation rows the training rows choose, which their out-of-fold scores allow."""
    return stage.validators or stage.trainers


def _scaling(rows: np.ndarray, count: int, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean above the deviation of each column, over all parties' training rows."""
    mean = total(rows.sum(axis=0)) / count
    deviation = np.sqrt(total(np.square(rows - mean).sum(axis=0)) / count)
    return np.stack([mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)])


def _refit_bench(bench: Workbench, neighbourhood: np.ndarray, scaling: np.ndarray) -> Workbench:
    return Workbench(bench.link, bench.recipe, bench.subgraph.with_features((neighbourhood - scaling[0]) / scaling[1]))


def scores_party(
    bench: Workbench, stage: Stage, own: np.ndarray, rounds: int, earlier: ScoreStage | None
) -> tuple[np.ndarray, ScoreStage]:
    """From the first model's scores and rounds, the final scores and what later predictions need."""
    link, recipe, subgraph = bench.link, bench.recipe, bench.subgraph
    stored = train_folds(bench, stage, rounds, earlier)
    safe = safe_scores(bench, stored)
    result = spread(link, subgraph, safe, own, OWN_SHARES)
    candidates = [own, *result.scores.values()] if stage.validators else [safe, *result.safe.values()]
    if stage.validators:
        statistics = statistics_sum(stage.trainers, recipe.privacy)
        rows = result.neighbourhood[subgraph.train]
        scaling = _scaling(rows, stage.train_rows, lambda values: statistics.total(link, values))
        refit_bench = _refit_bench(bench, result.neighbourhood, scaling)
        refit, _ = refit_bench.train(_refit_stage(recipe, stage))
        candidates.append(refit_bench.scores(refit))

    validation, rows = Validation(recipe, _judges(stage)), subgraph.val if stage.validators else subgraph.train
    for scores in candidates:
        validation.sum.contribute(link, validation.vector(scores[rows], subgraph.y[rows]))
    stored = replace(stored, **link.recv(COORDINATOR, _CHOICE))
    if stored.method == "refit":
        return candidates[-1], replace(stored, refit_weights=refit.state_dict(), refit_scaling=scaling)
    return result.scores.get(stored.own_share, own), stored


def scores_coordinator(
    link: Link, recipe: Recipe, stage: Stage, rounds: int, oversight: Oversight
) -> tuple[Spreading, ScoreStage, Curve | None]:
    """What was chosen, the part of it that all parties share, and the second model's curve."""
    folds = [
        kept_weights(recipe, one, coordinate(link, recipe, one, oversight))
        for one in fold_stages(recipe, stage, rounds)
    ]
    oversight.progress("spreading scores", 0, 1)
    candidates = {"no spreading": Spreading(method="none")}
    candidates |= {f"spread, own share {share}": Spreading(method="spread", own_share=share) for share in OWN_SHARES}
    refit_stage, refit = _refit_stage(recipe, stage), None
    if stage.validators:
        statistics, no_rows = (
            statistics_sum(stage.trainers, recipe.privacy),
            np.zeros((0, refit_stage.width - stage.width)),
        )
        scaling = _scaling(no_rows, stage.train_rows, lambda _: statistics.share(link))
        refit = coordinate(link, recipe, refit_stage, oversight)
        candidates["refit"] = Spreading(method="refit")

    validation = Validation(recipe, _judges(stage))
    metrics = {name: validation.collect(link)[0] for name in candidates}
    chosen = candidates[max(metrics, key=lambda name: recipe.task.sign * (metrics[name] or 0.0))]
    choice = chosen.model_dump(include={"method", "own_share"})
    for party in link.parties:
        link.send(party, validation.sum.kind_for(COORDINATOR), _CHOICE, choice)
    stored = replace(ScoreStage.without_nodes(recipe.task.width), fold_weights=folds, **choice)
    if refit and chosen.method == "refit":
        stored = replace(stored, refit_weights=kept_weights(recipe, refit_stage, refit), refit_scaling=scaling)
    return chosen.model_copy(update={"validation": metrics}), stored, curve(refit) if refit else None


def apply_scores(bench: Workbench, own: np.ndarray, stored: ScoreStage) -> np.ndarray:
    """At prediction time. Nodes that were trained on send their stored out-of-fold scores again."""
    if stored.method == "none":
        return own
    result = spread(bench.link, bench.subgraph, safe_scores(bench, stored), own, [stored.own_share])
    if stored.refit_scaling is None:
        return result.scores[stored.own_share]
    refit_bench = _refit_bench(bench, result.neighbourhood, stored.refit_scaling)
    return refit_bench.scores(bench.recipe.network(refit_bench.x.shape[1], 0, stored.refit_weights))
