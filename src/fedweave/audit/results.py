"""What a party's own results, and all else that it received, tell of other parties' nodes next to its rows.

Each attacker is generous: it knows the truth for half of those nodes, and learns from them to guess the other half.
It does so three times: with no message, with the model, and with the model and everything in its recording.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import scipy.stats

from fedweave.audit.marks import class_marks, cosines, recovered, ridge
from fedweave.audit.scene import NotApplicableError, Recording, Scene
from fedweave.comm.disclosure import Kind
from fedweave.comm.wire import Message
from fedweave.core.vertical.sealed.part import TERMS
from fedweave.names import COORDINATOR
from fedweave.protocols.places import COUNTS, NAMED, PLACES
from fedweave.store.result import Finding

TITLE = "Neighbours' labels and columns from results and shares"
FROM_THE_MODEL = "from the model alone"
_MOST_NODES = 6000
_FEWEST_NODES = 20
_MOST_COLUMNS = 100
_MOST_ARRAYS = 40
_MOST_ROWS = 3
"""Of one array."""
_NO_MESSAGE = "its own rows next to them, and its own model's scores"


class SharesRecording(Recording):
    """Also keeps the start of each sealed array whose size allows an entry for every node, or common row."""

    def __init__(self, roles: int) -> None:
        super().__init__(roles)
        self.by_node: dict[str, list[np.ndarray]] = {}
        self._nodes: dict[str, int] = {}
        self._parties = roles - 1

    def __call__(self, receiver: str, sender: str, message: Message) -> None:
        super().__call__(receiver, sender, message)
        if message.tag == COUNTS:
            self._nodes[sender] = sum(message.payload["sizes"])
        elif message.tag == TERMS:
            self._nodes = {sender: message.payload["terms"]["rows"]}
            self._parties = 1
        nodes = sum(self._nodes.values())
        kept = self.by_node.setdefault(receiver, [])
        if message.kind is Kind.SEALED and len(self._nodes) == self._parties and len(kept) < _MOST_ARRAYS:
            arrays = (one for one in message.payload.values() if isinstance(one, np.ndarray) and one.size)
            for array in (one for one in arrays if one.nbytes % (8 * nodes) == 0):
                kept.append(np.ravel(array).view(np.int64).reshape(-1, nodes)[:_MOST_ROWS].copy())


@dataclass(frozen=True)
class Border:
    """Some nodes of a victim, as an attacker knows of them, and the truth."""

    ids: Any
    touching: Any
    """CSR, `[nodes, the attacker's rows]`."""
    columns: np.ndarray
    classes: np.ndarray | None = None
    """NaN where a node has no label."""


def _around(touching: Any, values: np.ndarray) -> np.ndarray:
    """For each node, summaries of the values of the rows that touch it. A row that touches few says more of each."""
    telling = touching @ scipy.sparse.diags_array(1 / np.maximum(touching.sum(axis=0), 1))
    means = [(one @ values) / one.sum(axis=1)[:, None] for one in (touching, telling)]
    extremes = [pick.reduceat(values[touching.indices], touching.indptr[:-1]) for pick in (np.maximum, np.minimum)]
    return np.hstack([*means, *extremes])


def as_margins(scores: np.ndarray, *, has_classes: bool) -> np.ndarray:
    if not has_classes:
        return scores
    logs = np.log(np.clip(scores, 1e-6, 1))
    return logs - logs.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else logs


def varied(columns: np.ndarray) -> np.ndarray:
    """The columns that are least often zero, as centred ranks."""
    columns = np.nan_to_num(columns[:, np.argsort(-np.count_nonzero(columns, axis=0), kind="stable")[:_MOST_COLUMNS]])
    return (scipy.stats.rankdata(columns, axis=0) - (len(columns) + 1) / 2) / len(columns)


def guesses_by_halves(scene: Scene, x: np.ndarray, truth: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Each half from the other, as the mean of a line and of a forest."""
    from sklearn.ensemble import ExtraTreesRegressor

    guesses = np.zeros(truth.shape)
    x = scipy.stats.rankdata(x[:, np.ptp(x, axis=0) > 0], axis=0)
    for known in (half, ~half) if x.shape[1] else ():
        forest = ExtraTreesRegressor(30, min_samples_leaf=5, max_features=0.3, random_state=scene.job.seed)
        of_forest = forest.fit(x[known], np.squeeze(truth[known])).predict(x[~known]).reshape(-1, truth.shape[1])
        guesses[~known] = (ridge(x[known], truth[known], 0.1)(x[~known]) + of_forest) / 2
    return guesses


def _recorded(scene: Scene, role: str, attacker: str, victim: str, ids: Any) -> np.ndarray:
    """The entries of a role's sealed arrays at these nodes' places, which the dealer is given for this attack."""
    recording = scene.recording
    assert isinstance(recording, SharesRecording)
    named = recording.payloads(victim, NAMED, attacker)[0]["ids"].to_pylist()
    told = (one["places"] for one in recording.payloads(attacker, PLACES, victim) if len(one["places"]) == len(named))
    place = dict(zip(named, next(told).tolist(), strict=True))
    places = [place.get(one, 0) for one in ids.to_pylist()]
    return np.vstack([np.zeros((0, len(places))), *(one[:, places] for one in recording.by_node.get(role, ()))]).T


def _known(scene: Scene, attacker: str, touching: Any) -> list[np.ndarray]:
    """What the attacker has of each node: with no message, with the model, and with its results."""
    has_classes = scene.config.task.has_classes
    results = as_margins(scene.scores(attacker), has_classes=has_classes)
    local = as_margins(scene.local_scores(attacker), has_classes=has_classes)
    alone = scene.scores_alone(attacker, attacker)
    y = scene.labels(attacker)
    is_known = (scene.rows(attacker, "train") | scene.rows(attacker, "val"))[:, None]
    labels = y == np.arange(results.shape[1]) if has_classes and y.shape[1] == 1 else np.nan_to_num(y)
    beliefs = np.where(is_known, labels, 0 if alone is None else alone)
    crowd = touching.sum(axis=0)[:, None]
    own = np.hstack([beliefs, crowd, varied(scene.features(attacker))[:, :20]])
    unaided = np.hstack([_around(touching, own), touching.sum(axis=1)[:, None]])
    with_model = np.hstack([unaided, _around(touching, local)])
    return [unaided, with_model, np.hstack([with_model, _around(touching, np.hstack([results, results - local]))])]


def _findings(scene: Scene, role: str, victim: str, border: Border, known: list[np.ndarray]) -> Iterator[Finding]:
    fields: dict[str, Any] = {
        "source": "all that it received" if role == COORDINATOR else "its results, the model and its shares",
        "role": role,
        "victim": victim,
        "baseline_is": "a coin" if role == COORDINATOR else _NO_MESSAGE,
    }
    half = scene.rng.permutation(len(border.ids)) % 2 == 0
    labelled = np.zeros(len(half), bool) if border.classes is None else ~np.isnan(border.classes)
    if border.classes is not None and labelled.sum() >= _FEWEST_NODES and len(set(border.classes[labelled])) > 1:
        y = border.classes[labelled]
        truth = (y[:, None] == np.arange(y.max() + 1)).astype(float)
        unaided, with_model, with_all = (guesses_by_halves(scene, x[labelled], truth, half[labelled]) for x in known)
        more = {FROM_THE_MODEL: class_marks(with_model, y)["value"]}
        yield Finding(attack="label inference", **fields, **class_marks(with_all, y, unaided), more=more)
    truth = varied(border.columns)
    if truth.any():
        centre = np.zeros(truth.shape[1])
        unaided, with_model, with_all = (
            cosines(guesses_by_halves(scene, x, truth, half), truth, centre) for x in known
        )
        more = {FROM_THE_MODEL: float(with_model.mean())}
        yield Finding(attack="feature recovery", **fields, **recovered(with_all, unaided), more=more)


def attack_borders(scene: Scene, border_of: Any) -> Iterator[Finding]:
    """`border_of` takes the scene, an attacker, its victim and a most of nodes, and gives their `Border`."""
    if len(scene.parties) == 1:
        raise NotApplicableError("a single party has no neighbours at another")
    for number, (attacker, victim) in enumerate(scene.pairs()):
        border = border_of(scene, attacker, victim, _MOST_NODES)
        if len(border.ids) < _FEWEST_NODES:
            continue
        *without, with_results = _known(scene, attacker, border.touching)
        shares = _recorded(scene, attacker, attacker, victim, border.ids)
        yield from _findings(scene, attacker, victim, border, [*without, with_telling(with_results, shares)])
        if not number:
            dealt = _recorded(scene, COORDINATOR, attacker, victim, border.ids)
            yield from _findings(scene, COORDINATOR, victim, border, [dealt[:, :0], dealt[:, :0], dealt])


def with_telling(known: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Shares that look uniform would only drown the rest, so the attacker keeps those that do not."""
    chances = [scipy.stats.kstest(column / 2.0**64 + 0.5, "uniform").pvalue for column in shares.T]
    return np.hstack([known, shares[:, np.less(chances, 1e-4)]])
