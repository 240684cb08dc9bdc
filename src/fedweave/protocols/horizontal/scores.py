"""`cross_edges = "scores"`: use the edges between parties after training, by exchanging predictions.

1. A training node's score is nearly its label, so it is replaced by an out-of-fold score: that of a
   model which the parties trained without the node's fold.
2. The scores are spread over the whole graph.
3. A second model is trained with each node's neighbourhood of scores as extra features ("refit").
   That helps where neighbours differ in class.
4. Validation chooses among the first model, its spread scores and the second model.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.layout import Sizes
from fedweave.job import COORDINATOR
from fedweave.protocols.horizontal.agreement import statistics_sum
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.spreading import spread
from fedweave.protocols.horizontal.stages import coordinate, curve
from fedweave.protocols.horizontal.subgraph import Subgraph
from fedweave.protocols.horizontal.training import Oversight, kept_weights
from fedweave.protocols.horizontal.validation import Validation
from fedweave.protocols.horizontal.workbench import Workbench
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading

OWN_SHARES = (0.5, 0.3, 0.2, 0.1, 0.05)
_CHOICE = "choice of spreading"
_FEW_ROUNDS = 300
"""A fold is trained as long as the model was in all, but no longer than this or the job's rounds."""


def _folds(stage: Stage, party: str, count: int) -> np.ndarray:
    """The folds of a party's training rows, dealt in turn. Their sizes follow from public row counts."""
    before = sum(stage.sizes[other].train for other in list(stage.sizes)[: list(stage.sizes).index(party)])
    return (before + np.arange(stage.sizes[party].train)) % count


def _fold_stages(recipe: Recipe, stage: Stage, rounds: int) -> Iterator[Stage]:
    count = min(recipe.privacy.folds, stage.train_rows)
    folds = {party: _folds(stage, party, count) for party in stage.sizes}
    for fold in range(count):
        sizes = {
            party: Sizes(nodes=own.nodes, train=int(np.sum(folds[party] != fold)), val=0)
            for party, own in stage.sizes.items()
        }
        # An earlier model has seen these labels too, so every fold starts from nothing.
        title = f"out-of-fold scores, {fold + 1} of {count}"
        yield Stage(title, fold + 2, stage.width, sizes, min(rounds, max(stage.rounds, _FEW_ROUNDS)), stage.batches)


def fewest_trainers(stage: Stage, folds: int) -> int:
    """In the fold with the fewest."""
    count = min(folds, stage.train_rows)
    return min(sum(bool(np.any(_folds(stage, party, count) != fold)) for party in stage.sizes) for fold in range(count))


def _refit_stage(recipe: Recipe, stage: Stage) -> Stage:
    return replace(stage, title="refit", number=1, width=stage.width + 2 * recipe.task.width + 3, start=None)


def _judges(stage: Stage) -> list[str]:
    """Without validation rows the training rows choose, which their out-of-fold scores allow."""
    return stage.validators or stage.trainers


def _out_of_fold(bench: Workbench, stage: Stage, rounds: int) -> np.ndarray:
    subgraph, recipe = bench.subgraph, bench.recipe
    by_id = np.asarray(pc.sort_indices(subgraph.ids.take(subgraph.train)), np.int64)
    shuffled = np.random.default_rng(recipe.seed_for(0, 0, 0)).permutation(by_id)
    dealt = shuffled[np.argsort(subgraph.y[subgraph.train[shuffled], 0], kind="stable")]
    stages = list(_fold_stages(recipe, stage, rounds))
    folds = np.empty(len(dealt), int)
    folds[dealt] = _folds(stage, bench.link.name, len(stages))
    scores = np.empty((len(folds), recipe.task.width))
    for fold, fold_stage in enumerate(stages):
        model, _ = bench.train(fold_stage, subgraph.train[folds != fold])
        scores[folds == fold] = bench.scores(model)[subgraph.train[folds == fold]]
    return scores


def _scaling(rows: np.ndarray, count: int, total: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The mean above the deviation of each column, over all parties' training rows."""
    mean = total(rows.sum(axis=0)) / count
    deviation = np.sqrt(total(np.square(rows - mean).sum(axis=0)) / count)
    return np.stack([mean, np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)])


def _refit_bench(bench: Workbench, neighbourhood: np.ndarray, scaling: np.ndarray) -> Workbench:
    return Workbench(bench.link, bench.recipe, bench.subgraph.with_features((neighbourhood - scaling[0]) / scaling[1]))


def _safe_scores(own: np.ndarray, subgraph: Subgraph, stored: ScoreStage) -> np.ndarray:
    rows = cells.positions(stored.ids, subgraph.ids)
    safe = own.copy()
    safe[rows[rows >= 0]] = stored.out_of_fold[rows >= 0]
    return safe


def _with_earlier(stored: ScoreStage, earlier: ScoreStage | None) -> ScoreStage:
    """The weights still remember the labels of nodes that only an earlier model was trained on."""
    if earlier is None:
        return stored
    gone = cells.positions(earlier.ids, stored.ids) < 0
    ids = pa.concat_arrays([stored.ids, earlier.ids.filter(gone)])
    return ScoreStage(ids, np.vstack([stored.out_of_fold, earlier.out_of_fold[gone]]))


def scores_party(
    bench: Workbench, stage: Stage, own: np.ndarray, rounds: int, earlier: ScoreStage | None
) -> tuple[np.ndarray, ScoreStage]:
    """From the first model's scores and rounds, the final scores and what later predictions need."""
    link, recipe, subgraph = bench.link, bench.recipe, bench.subgraph
    stored = _with_earlier(ScoreStage(subgraph.ids.take(subgraph.train), _out_of_fold(bench, stage, rounds)), earlier)
    safe = _safe_scores(own, subgraph, stored)
    result = spread(link, subgraph, safe, OWN_SHARES)
    candidates = [safe, *result.scores.values()]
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
    for fold_stage in _fold_stages(recipe, stage, rounds):
        coordinate(link, recipe, fold_stage, oversight)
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
    stored = replace(ScoreStage.without_nodes(recipe.task.width), **choice)
    if refit and chosen.method == "refit":
        stored = replace(stored, refit_weights=kept_weights(recipe, refit_stage, refit), refit_scaling=scaling)
    return chosen.model_copy(update={"validation": metrics}), stored, curve(refit) if refit else None


def apply_scores(bench: Workbench, own: np.ndarray, stored: ScoreStage) -> np.ndarray:
    """At prediction time. Nodes that were trained on send their stored out-of-fold scores again."""
    if stored.method == "none":
        return own
    result = spread(bench.link, bench.subgraph, _safe_scores(own, bench.subgraph, stored), [stored.own_share])
    if stored.refit_scaling is None:
        return result.scores[stored.own_share]
    refit_bench = _refit_bench(bench, result.neighbourhood, stored.refit_scaling)
    return refit_bench.scores(bench.recipe.network(refit_bench.x.shape[1], 0, stored.refit_weights))
