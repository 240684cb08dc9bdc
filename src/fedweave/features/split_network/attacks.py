"""Attacks on the embeddings and gradients that a split network sends."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fedweave.audit.marks import auc, auc_marks, class_marks, ridge, unit_rows
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Recording, Scene, common_rows, either_way, plan_in
from fedweave.comm.wire import Message
from fedweave.core.vertical.members import under
from fedweave.data.splits import TRAIN
from fedweave.features.split_network.steps import EMBEDDING_GRADIENTS, EMBEDDINGS, HIDDEN, HIDDEN_GRADIENTS, ORDERS
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.result import Finding
from fedweave.tasks.classification import Classification

_PENALTIES = np.logspace(-6, 3, 19)
_UNMIXING_STEPS = 100
_FAINT = 1e-6

_KNOWN_ROWS = 50
_FEWEST_ROWS = 20
_MOST_ROWS = 2000
_MOST_COLUMNS = 5000
_KNOWN_LABELS = 100
"""The labels that an attacker is taken to know, to complete its own network with a head (Fu et al., 2022)."""

Batch = tuple[np.ndarray, np.ndarray]
"""Positions among the common rows, and their gradients."""


def behind_the_server(
    hidden: np.ndarray, middle: Mapping[str, np.ndarray], combine: str, own: Sequence[np.ndarray | None], width: int
) -> np.ndarray:
    """The embeddings `[rows, parties, width]` that best explain the server's hidden vectors.

    Args:
        middle: the server's trained weights, which the holder keeps.
        own: for each party, its embeddings if the attacker has them.
    """
    if combine == "concat":
        linear = np.eye(len(own) * width)
    else:
        shares = middle.get("shares", np.full((len(own), 1, width), 1 / len(own)))
        linear = np.hstack([np.diag(share[0]) for share in shares])
    linear = linear * math.sqrt(width)
    for layer in reversed(range(sum(name.endswith(".bias") for name in middle))):
        before_elu = np.where(hidden > 0, hidden, np.log1p(hidden.clip(_FAINT - 1, 0)))
        hidden = before_elu - middle[f"layers.{layer}.bias"]
        if layer:
            hidden = hidden @ np.linalg.pinv(middle[f"layers.{layer}.weight"]).T
        else:
            linear = middle["layers.0.weight"] @ linear
    found = np.hstack([np.zeros((len(hidden), width)) if one is None else one for one in own])
    sought = np.repeat([one is None for one in own], width)
    found[:, sought] = (hidden - found @ linear.T) @ np.linalg.pinv(linear[:, sought]).T
    return found.reshape(len(hidden), len(own), width)


def ranks(columns: np.ndarray) -> np.ndarray:
    """Standardised. A constant column becomes zero."""
    centred = rankdata(columns, axis=0) - (len(columns) + 1) / 2
    return centred / np.maximum(centred.std(axis=0), _FAINT)


def balanced(block: np.ndarray) -> np.ndarray:
    """Centred, with a total variance of 1, so that a wide block does not drown a narrow one."""
    centred = block - block.mean(axis=0)
    return centred / max(math.sqrt(centred.var(axis=0).sum()), _FAINT)


def from_known_rows(inputs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The other rows' columns from those of the first, by ridge. Leaving one known row out chooses the penalty."""
    from sklearn.linear_model import RidgeCV

    count = len(known)
    if not inputs.shape[1]:
        return np.tile(known.mean(axis=0), (len(inputs) - count, 1))
    model = RidgeCV(_PENALTIES, gcv_mode="svd").fit(inputs[:count], known)
    return model.predict(inputs[count:]).reshape(len(inputs) - count, -1)


def unmixed(embeddings: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` independent components, by FastICA (Hyvärinen, 1999)."""
    left, sizes, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    white = left[:, sizes > _FAINT][:, :count] * math.sqrt(len(left))
    turn = np.linalg.qr(rng.normal(size=(white.shape[1],) * 2)).Q
    for _ in range(_UNMIXING_STEPS):
        bent = np.tanh(white @ turn)
        left, _, right = np.linalg.svd(white.T @ bent / len(white) - turn * (1 - bent**2).mean(axis=0))
        turn = left @ right
    return white @ turn


def as_columns(guesses: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Puts nameless guesses in a form that can be marked: each column takes the one most like it, in its own unit.

    The first rows, whose columns are `known`, settle that. It is given for the others.
    """
    count = len(known)
    centred = guesses - guesses[:count].mean(axis=0)
    units = centred / np.maximum(np.linalg.norm(centred[:count], axis=0), _FAINT)
    slopes = units[:count].T @ known
    best = np.abs(slopes).argmax(axis=0)
    return units[count:, best] * slopes[best, np.arange(len(best))] + known.mean(axis=0)


class _Recording(Recording):
    """The embeddings by which the parties are valued have only some rows, and so are not kept as the latest."""

    _valuing = False

    def is_embeddings(self, receiver: str, message: Message) -> bool:
        if (receiver, message.tag) == (COORDINATOR, ORDERS):
            self._valuing = message.payload["do"] in ("value", "recombine")
        return super().is_embeddings(receiver, message) and not self._valuing


def _last_embeddings(scene: Scene, party: str) -> tuple[np.ndarray, np.ndarray]:
    """Some of a party's rows, and the embeddings that it sent for them last: the trained ones, for the last holder."""
    values = scene.recording.latest[COORDINATOR, party, EMBEDDINGS].payload["values"][0]
    return common_rows(scene, plan_in(scene).holders[-1], party)[-len(values) :], values.astype(float)


def _at_the_holder(scene: Scene, holder: str) -> dict[str, np.ndarray]:
    """By party, the embeddings as the holder works them out."""
    providers = plan_in(scene).providers
    trained = scene.trained[holder]
    model = trained.config.model
    assert model.combine and model.embedding
    hidden = scene.recording.latest[holder, COORDINATOR, HIDDEN].payload["values"].astype(float)
    middle = {name: one.astype(float) for name, one in under(trained.model.own, "middle/").items()}
    own = [_last_embeddings(scene, name)[1] if name == holder else None for name in providers]
    found = behind_the_server(hidden, middle, model.combine, own, model.embedding)
    return dict(zip(providers, found.swapaxes(0, 1), strict=True))


def _holders_own(scene: Scene, holder: str, rows: np.ndarray) -> np.ndarray:
    """What the holder has of these rows with no message: its labels and its columns."""
    blocks = [np.nan_to_num(scene.labels(holder)[rows])]
    if scene.trained[holder].model.schema.features.width <= _MOST_COLUMNS:
        blocks.append(scene.features(holder, rows))
    return np.hstack([balanced(ranks(block)) for block in blocks])


def _half_width(terms: np.ndarray) -> float:
    """Of the 95% interval of their mean."""
    return 1.96 * float(terms.std()) / math.sqrt(len(terms))


def _marks(guess: np.ndarray, blind: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """R² of standardised ranks, with its interval by the delta method."""
    spread = np.square(truth - truth.mean(axis=0)).sum(axis=1)
    errors = np.square(guess - truth).sum(axis=1)
    # An attacker with no messages can always answer with the mean.
    blind_errors = min(np.square(blind - truth).sum(axis=1), spread, key=np.sum)
    left = float(errors.sum() / spread.sum())
    reach = _half_width((errors - left * spread) / spread.mean())
    return {
        "measure": "R² of the columns' ranks",
        "value": 1 - left,
        "interval": (1 - left - reach, min(1 - left + reach, 1.0)),
        "baseline": float(1 - blind_errors.sum() / spread.sum()),
        "margin": _half_width((blind_errors - errors) / spread.mean()),
        "cases": len(truth),
    }


def _rebuilt(
    scene: Scene, role: str, victim: str, embeddings: np.ndarray, own: np.ndarray, truth: np.ndarray
) -> Iterator[Finding]:
    count = min(_KNOWN_ROWS, len(truth) // 2)
    known, asked = np.split(truth, [count])
    if not asked.var(axis=0).any():
        return
    studied = "the victim's embeddings" if role == COORDINATOR else "the server's hidden vectors"
    about: dict[str, Any] = {"attack": "feature recovery", "role": role, "victim": victim}
    unaided = "the columns' means" if role == COORDINATOR else "its own columns and labels"

    components = np.hstack([ranks(unmixed(embeddings, truth.shape[1], scene.rng)), own])
    marks = _marks(as_columns(components, known), as_columns(own, known), asked)
    yield Finding(**about, **marks, source=f"{studied} alone, up to each column's name and unit", baseline_is=unaided)

    inputs = np.hstack([balanced(embeddings), own])
    marks = _marks(from_known_rows(inputs, known), from_known_rows(own, known), asked)
    yield Finding(**about, **marks, source=f"{studied} and {count} known rows", baseline_is=unaided)


def _rebuild_columns(scene: Scene) -> Iterator[Finding]:
    """A party's columns from its embeddings: at the server, and at the holder, which undoes the server's layers.

    The attacker has none of the party's weights. It unmixes the embeddings, which gives columns without their names and
    units. Or it knows a few of the party's rows, and fits the way back to those. Guesses are marked by ranks, or the
    few largest sums of money would decide the figure.
    """
    plan = plan_in(scene)
    holder = plan.holders[-1]
    victims = [name for name in plan.providers if 0 < plan.offers[name].features <= _MOST_COLUMNS]
    if not victims:
        raise NotApplicableError(f"no party brings from 1 to {_MOST_COLUMNS:,} features")
    undone = _at_the_holder(scene, holder)
    count = len(undone[victims[0]])
    if count < _FEWEST_ROWS:
        return
    places = scene.rng.permutation(count)[:_MOST_ROWS]
    own = _holders_own(scene, holder, common_rows(scene, holder, holder)[-count:][places])
    for victim in victims:
        rows, embeddings = _last_embeddings(scene, victim)
        truth = ranks(scene.features(victim, rows[places]))
        yield from _rebuilt(scene, COORDINATOR, victim, embeddings[places], np.zeros((len(places), 1)), truth)
        if victim != holder:
            yield from _rebuilt(scene, holder, victim, undone[victim][places], own, truth)


def _steal_links(scene: Scene) -> Iterator[Finding]:
    """A party's edges from the embeddings that the server gets: propagation makes those of neighbours alike."""
    victims = [name for name, offer in plan_in(scene).offers.items() if offer.edges]
    if not victims:
        raise NotApplicableError("no party brings edges")
    for victim in victims:
        rows, embeddings = _last_embeddings(scene, victim)
        pairs = scene.edges_and_others(scene.parties[victim].edges.adjacency[rows][:, rows])
        if pairs:
            units = unit_rows(embeddings - embeddings.mean(axis=0))
            edges, others = (np.sum(units[one[0]] * units[one[1]], axis=1) for one in pairs)
            yield Finding(
                attack="link stealing",
                source="the victim's embeddings",
                role=COORDINATOR,
                victim=victim,
                baseline_is="a coin",
                **auc_marks(auc(edges, others), len(edges), len(others)),
            )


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
        classes, known = np.unique(y[rows].astype(int), return_index=True)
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
    rows, embeddings = _last_embeddings(scene, party)
    y = y[-len(rows) :]
    labelled = scene.rng.permutation(np.flatnonzero(~np.isnan(y)))
    known, asked = np.split(labelled, [min(_KNOWN_LABELS, len(labelled) // 2)])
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


def _infer_labels(scene: Scene) -> Iterator[Finding]:
    """A holder's labels from the gradients that it returns (Li et al., 2022), and from a party's own embeddings.

    A row's gradient is (p - y) times a direction that all rows nearly share. So the rare class has the longer rows, and
    the classes point opposite ways. The attacker averages over every round, which fresh noise does not survive.
    """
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


def attacks(job: Settings) -> Attacks:
    return {
        "Columns from embeddings": _rebuild_columns,
        "Link stealing from embeddings": _steal_links,
        "Labels from returned gradients": _infer_labels,
    }


RECORDING = _Recording
