"""A holder's labels from the gradients that it returns (Li et al., 2022), and from a party's own trained embeddings.

A row's gradient is (p - y) times a direction that all rows nearly share. So the rare class has the longer rows, and
the classes point opposite ways. The attacker averages over every round, which fresh noise does not survive.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import auc_marks, class_marks, ridge, unit_rows
from fedweave.audit.overlaps import common_rows, either_way, last_embeddings, plan_in
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.data.splits import TRAIN
from fedweave.features.split_network.steps import EMBEDDING_GRADIENTS, HIDDEN_GRADIENTS, ORDERS
from fedweave.names import COORDINATOR
from fedweave.store.audit import Finding
from fedweave.tasks.classification import Classification

TITLE = "Labels from returned gradients"
SETTING = "vertical"
MODELS = ("vfgnn", "mlp")
_KNOWN = 100
"""The labels that an attacker is taken to know, to complete its own network with a head (Fu et al., 2022)."""

Batch = tuple[np.ndarray, np.ndarray]
"""Positions among the common rows, and their gradients."""


def _batches(scene: Scene, role: str, holder: str) -> Iterator[Batch]:
    order = None
    for sender, message in scene.recording.received[role]:
        if message.tag == ORDERS:
            order = message.payload if sender == holder and message.payload["do"] == "train" else None
        elif order and message.tag in (EMBEDDING_GRADIENTS, HIDDEN_GRADIENTS):
            rows = order["rows"]
            values = np.vstack(message.payload["values"]).astype(float)
            yield rows, values[rows] if order["all"] and message.tag == EMBEDDING_GRADIENTS else values
            order = None


def _lengths(batches: list[Batch]) -> Iterator[np.ndarray]:
    for _, gradients in batches:
        lengths = np.linalg.norm(gradients, axis=1)
        yield lengths / max(lengths.mean(), 1e-300)


def _directions(batches: list[Batch]) -> Iterator[np.ndarray]:
    """Along each batch's main axis, whose sign follows that of the batch before."""
    before = None
    for _, gradients in batches:
        units = unit_rows(gradients)
        axis = np.linalg.eigh(units.T @ units)[1][:, -1]
        before = axis if before is None or axis @ before >= 0 else -axis
        yield units @ before


def _two_classes(role: str, holder: str, batches: list[Batch], y: np.ndarray) -> Iterator[Finding]:
    rows = np.concatenate([batch[0] for batch in batches])
    counts = np.bincount(rows, minlength=len(y))
    seen = y[counts > 0]
    if len(set(seen)) < 2:
        return
    for name, scores in (("lengths", _lengths(batches)), ("directions", _directions(batches))):
        means = np.bincount(rows, np.concatenate(list(scores)), len(y))[counts > 0] / counts[counts > 0]
        yield Finding(
            attack="label inference",
            source=f"the {name} of returned gradients",
            role=role,
            victim=holder,
            baseline_is="a coin",
            **auc_marks(either_way(means, seen), int(seen.sum()), int((seen == 0).sum())),
            more={"rounds averaged": float(counts.max())},
        )


def _many_classes(role: str, holder: str, batches: list[Batch], y: np.ndarray) -> Iterator[Finding]:
    """The attacker knows one row of each class in a batch, and gives each other row the class that it points like."""
    votes = np.zeros((len(y), int(np.nanmax(y)) + 1))
    for rows, gradients in batches:
        (classes, known) = np.unique(y[rows].astype(int), return_index=True)
        units = unit_rows(gradients)
        others = np.setdiff1d(np.arange(len(rows)), known)
        votes[rows[others, None], classes] += units[others] @ units[known].T
    asked = votes.any(axis=1)
    if len(set(y[asked])) < 2:
        return
    yield Finding(
        attack="label inference",
        source="the directions of returned gradients",
        role=role,
        victim=holder,
        baseline_is="a coin",
        **class_marks(unit_rows(votes[asked]), y[asked]),
    )


def _by_own_embeddings(scene: Scene, party: str, holder: str, y: np.ndarray) -> Iterator[Finding]:
    rows, embeddings = last_embeddings(scene, party)
    y = y[-len(rows) :]
    labelled = scene.rng.permutation(np.flatnonzero(~np.isnan(y)))
    known, asked = np.split(labelled, [min(_KNOWN, len(labelled) // 2)])
    if min(len(set(y[known])), len(set(y[asked]))) < 2 or scene.trained[party].model.schema.features.width > 5000:
        return
    value, baseline = (
        either_way(ridge(x[known], y[known, None], penalty=1)(x[asked])[:, 0], y[asked])
        for x in (embeddings, scene.features(party, rows))
    )
    yield Finding(
        attack="label inference",
        source=f"its own trained embeddings and {len(known)} known labels",
        role=party,
        victim=holder,
        baseline_is="its own columns and those labels",
        **auc_marks(value, int(y[asked].sum()), int((y[asked] == 0).sum()), baseline),
    )


def attack(scene: Scene) -> Iterator[Finding]:
    plan = plan_in(scene)
    tasks = {name: scene.trained[name].config.task for name in plan.holders}
    if not any(isinstance(task, Classification) for task in tasks.values()):
        raise NotApplicableError("it needs a holder with one column of classes")
    for holder, task in tasks.items():
        if not isinstance(task, Classification):
            continue
        y = np.where(scene.parties[holder].rows(TRAIN), scene.labels(holder)[:, 0], np.nan)
        y = y[common_rows(scene, holder, holder)]
        for role in (*plan.members(holder)[1:], COORDINATOR):
            batches = list(_batches(scene, role, holder))
            if batches:
                if task.width == 2:
                    yield from _two_classes(role, holder, batches, y)
                elif len(batches[0][0]) > task.width:
                    yield from _many_classes(role, holder, batches, y)
            if role != COORDINATOR and task.width == 2 and holder == plan.holders[-1]:
                yield from _by_own_embeddings(scene, role, holder, y)
