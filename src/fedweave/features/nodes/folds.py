"""Scores that are safe to send: from models that never saw the labels nearby.

A training node's score is nearly its label. So the parties train one more model for each fold of
the training rows, without that fold, and a training node is scored by the model that left it out.
Its neighbours are too: a GNN mixes their features with that node's, and their scores would carry
its label back to it in the second step of spreading. All other nodes get the mean of those models.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.layout import Sizes
from fedweave.errors import RefusalError
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import FILE_VARIABLE, own_key, own_rng
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.model import ScoreStage
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.subgraph import SubgraphTrainer
from fedweave.training.weights import as_arrays

_FEW_ROUNDS = 300
"""A fold is trained as long as the model was in all, but no longer than this or the job's rounds."""
_CHECK = "a check that the folds are the same"


def _dealt(stage: Stage, party: str, count: int) -> np.ndarray:
    """The folds of a party's training rows, dealt in turn. Their sizes follow from public row counts."""
    before = sum(stage.sizes[other].train for other in list(stage.sizes)[: list(stage.sizes).index(party)])
    return (before + np.arange(stage.sizes[party].train)) % count


def fewest_trainers(stage: Stage, folds: int) -> int:
    """In the fold with the fewest."""
    count = min(folds, stage.train_rows)
    return min(sum(bool(np.any(_dealt(stage, party, count) != fold)) for party in stage.sizes) for fold in range(count))


def fold_stages(config: TrainingConfig, stage: Stage, rounds: int) -> Iterator[Stage]:
    """Each starts from nothing, since an earlier model has seen these labels too."""
    count = min(config.privacy.folds, stage.train_rows)
    rounds = min(rounds, max(stage.rounds, _FEW_ROUNDS))
    folds = {party: _dealt(stage, party, count) for party in stage.sizes}
    for fold in range(count):
        sizes = {
            party: Sizes(nodes=own.nodes, train=int(np.sum(folds[party] != fold)), val=0)
            for party, own in stage.sizes.items()
        }
        yield Stage(f"out-of-fold scores, {fold + 1} of {count}", fold + 3, stage.width, sizes, rounds, stage.batches)


def keep_folds(link: Link, stage: Stage, checkpoint: Checkpoint, later: Iterable[Stage]) -> None:
    """Coordinator: a stopped run goes on only with the folds that it had, or a model would score rows that it saw.

    Args:
        later: the stages that follow from the folds. They start again if the checkpoint does not say which it had.
    """
    checks = {party: link.recv(party, _CHECK)["check"] for party in link.parties}
    if stage.number not in checkpoint.stages:
        return
    notes = checkpoint.stages[stage.number].notes
    if "folds" not in notes:
        notes["folds"] = checks
        for one in later:
            checkpoint.stages.pop(one.number, None)
    changed = [party for party in checks if checks[party] != notes["folds"][party]]
    if changed:
        raise RefusalError(
            f"--resume: the secret from which {', '.join(changed)} drew the folds has changed since the run stopped; "
            f"name its file in {FILE_VARIABLE}, or start the run afresh"
        )


def train_folds(trainer: SubgraphTrainer, stage: Stage, rounds: int, earlier: ScoreStage | None) -> ScoreStage:
    """Party: take part in every fold's training, and keep the models and the out-of-fold scores."""
    subgraph = trainer.subgraph
    config = trainer.config
    train = trainer.subgraph.train
    by_id = np.asarray(pc.sort_indices(subgraph.ids.take(train)), np.int64)
    # Folds are dealt class by class. In a known order, the folds of the nodes would spell out their labels.
    shuffled = own_rng("folds", trainer.link.name, config.seed).permutation(by_id)
    check = own_key("check of the folds", trainer.link.name, config.seed).hex()
    trainer.link.send(COORDINATOR, Kind.SEALED, _CHECK, {"check": check})
    stages = list(fold_stages(config, stage, rounds))
    folds = np.empty(len(train), int)
    folds[shuffled[np.argsort(subgraph.y[train[shuffled], 0], kind="stable")]] = _dealt(
        stage, trainer.link.name, len(stages)
    )
    scores = np.empty((len(train), config.task.width))
    weights = []
    for fold, fold_stage in enumerate(stages):
        model, _ = trainer.train(fold_stage, train[folds != fold])
        scores[folds == fold] = trainer.scores(model)[train[folds == fold]]
        weights.append(as_arrays(model.state_dict()))
    stored = ScoreStage(subgraph.ids.take(train), scores, folds, weights)
    if earlier is None:
        return stored
    # The weights also remember nodes that only the earlier model was trained on. No fold has seen those.
    gone = cells.positions(earlier.ids, stored.ids) < 0
    return replace(
        stored,
        ids=pa.concat_arrays([stored.ids, earlier.ids.filter(gone)]),
        out_of_fold=np.vstack([scores, earlier.out_of_fold[gone]]),
        folds=np.append(folds, np.zeros(gone.sum(), int)),
    )


def safe_scores(trainer: SubgraphTrainer, stored: ScoreStage) -> np.ndarray:
    """What may be sent in place of the model's own scores, in training and at every later prediction."""
    rows = cells.positions(stored.ids, trainer.subgraph.ids)
    adjacency = trainer.subgraph.adjacency
    known = rows >= 0
    fold = np.full(len(trainer.subgraph.ids), -1)
    fold[rows[known]] = stored.folds[known]
    for _ in range(max(2, trainer.config.model.layers)):
        member = (fold[:, None] == np.arange(len(stored.fold_weights))).astype(float)
        nearby = adjacency @ member + adjacency.T @ member
        fold = np.where((fold < 0) & nearby.any(axis=1), nearby.argmax(axis=1), fold)
    safe = np.zeros((len(fold), trainer.config.task.width))
    count = len(stored.fold_weights)
    for number, weights in enumerate(stored.fold_weights):
        scores = trainer.scores(trainer.config.network(trainer.x.shape[1], 0, weights))
        safe += scores * np.where(fold < 0, 1 / count, fold == number)[:, None]
    safe[rows[known]] = stored.out_of_fold[known]
    return safe
