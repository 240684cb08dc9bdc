"""Linear and logistic regression, and the scorecard, over several parties' columns. Each keeps its own weights.

The holder calibrates the fitted scores on its own labels. Scoring a row tells it the sum of the others' partial scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.members import Outputs
from fedweave.core.vertical.session import ROWS, Holding, Labels, Session, require_rows
from fedweave.crypto.rings import Ring64
from fedweave.features.vertical_linear import evidence, least_squares, weighted
from fedweave.features.vertical_linear.calibration import Calibration, loss_on
from fedweave.features.vertical_linear.evidence import Evidence
from fedweave.features.vertical_linear.least_squares import Fenced, Whitening
from fedweave.features.vertical_linear.points import SLOPE, scorecard
from fedweave.settings.base import Settings
from fedweave.store.result import Curve

WIDTHS = "counts of independent columns"
SCORES = "partial scores"
_SCORE_RING = Ring64(fraction_bits=36)


def _matrix(encoding: Fenced | Evidence, holding: Holding) -> np.ndarray:
    if isinstance(encoding, Evidence):
        return encoding.matrix(holding)
    return encoding.matrix(holding.numbers, holding.categories)


def fenced(job: Settings, training: Holding, holder: str, *, classes: bool) -> Fenced:
    """The Taylor form is poor for large scores, so classes get the tighter fences."""
    fewest = 1 if training.party == holder else job.privacy.min_count
    return Fenced.fit(training.numbers, training.categories, fewest=fewest, tight=classes)


def whitened(
    job: Settings, encoding: Fenced | Evidence, training: Holding, holder: str
) -> tuple[Whitening, np.ndarray]:
    assert job.model.l2 is not None
    x = _matrix(encoding, training)
    whitening = Whitening.fit(x, job.model.l2, hide_lone_rows=training.party != holder)
    return whitening, (x - whitening.mean) @ whitening.basis


def _targets(session: Session, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardised, with their means and deviations. Two classes have one column, and a gap counts as the mean."""
    task = session.config.task
    y = y[:, : task.label_count]
    weights = np.ones(len(y)) if weights is None else weights
    if task.label_count == 1 and task.width > 2:
        y = (y == np.arange(task.width)).astype(float)
    known = weights @ ~np.isnan(y)
    mean = weights @ np.nan_to_num(y) / np.where(known > 0, known, 1)
    centred = np.nan_to_num(y - mean)
    deviation = np.sqrt(weights @ np.square(centred) / len(y))
    return centred / np.where(deviation > 0, deviation, 1), mean, deviation


def _sample_weights(labels: Labels | None) -> np.ndarray | None:
    """Of the training rows."""
    return None if labels is None or labels.weights is None else weighted.rounded(labels.weights[labels.train])


def _side_by_side(fitted: Sequence[tuple[Whitening, np.ndarray]], rows: int) -> np.ndarray:
    return np.hstack([np.zeros((rows, 0)), *(columns for _, columns in fitted)])


def _under_weights(
    session: Session, fitted: Sequence[tuple[Whitening, np.ndarray]], x: np.ndarray, weights: np.ndarray | None
) -> Iterator[tuple[Whitening, np.ndarray]]:
    """`x` has the columns of all that are `fitted`, side by side."""
    mean, covariance = weighted.moments(session, x, weights)
    start = 0
    for whitening, columns in fitted:
        own = slice(start, start + columns.shape[1])
        start = own.stop
        yield whitening.under_weights(columns, mean[own], covariance[own, own])


@dataclass(frozen=True)
class _Part:
    """One party's share of the score."""

    holding: Holding
    encoding: Fenced | Evidence
    mean: np.ndarray
    weights: np.ndarray

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return (_matrix(self.encoding, self.holding.at(rows)) - self.mean) @ self.weights


def _monotone(job: Settings, part: _Part) -> _Part:
    found = part.encoding
    if not isinstance(found, Evidence):
        return part
    kept = ~found.reversed_by(job, part.holding, part.weights[:, 0])
    return replace(part, encoding=found.only(kept), weights=part.weights * kept[:, None])


class Linear:
    """Every member makes the same calls."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._parts = list[_Part]()
        self._calibration = Calibration(np.zeros((1, 1)), np.zeros(1))
        self._learnt: dict[str, np.ndarray] = {}
        self._scores: np.ndarray | None = None

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._calibration = Calibration.from_arrays(arrays)
        kind = Evidence if self._session.job.model.scorecard else Fenced
        self._parts = [
            _Part(one, kind.from_arrays(arrays), arrays["mean"], arrays["weights"]) for one in self._session.holdings
        ]

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = vars(self._calibration) | self._learnt
        for part in self._parts[:1]:
            arrays |= part.encoding.arrays() if isinstance(part.encoding, Evidence) else vars(part.encoding)
            arrays |= {"mean": part.mean, "weights": part.weights}
        return arrays

    def _encodings(self, train: np.ndarray, labels: Labels | None, *, classes: bool) -> Sequence[Fenced | Evidence]:
        session = self._session
        if not session.job.model.scorecard:
            return [fenced(session.job, one.at(train), session.holder, classes=classes) for one in session.holdings]
        return evidence.weigh(session, train, labels.randomised[train, 0] if labels else None, _sample_weights(labels))

    def _widths(self, own: int) -> dict[str, int]:
        session = self._session
        link = self._session.link
        for other in session.others:
            link.send(other, Kind.SCHEMA, WIDTHS, {"width": own})
        return {name: own if name == link.name else link.recv(name, WIDTHS)["width"] for name in session.members}

    def train(self, labels: Labels | None) -> Curve:
        session = self._session
        train = session.announce(Kind.OVERLAP, ROWS, labels.train if labels else None)
        sample_weights = _sample_weights(labels)
        targets = (
            _targets(session, labels.randomised[train], sample_weights)[0] if labels else np.zeros((len(train), 0))
        )
        form = np.array([targets.shape[1], bool(session.config.schema.labels.classes)])
        outputs, classes = session.announce(Kind.SCHEMA, "the form of the labels", form).tolist()
        encodings = self._encodings(train, labels, classes=bool(classes))
        fitted = [
            whitened(session.job, encoding, holding.at(train), session.holder)
            for encoding, holding in zip(encodings, session.holdings, strict=True)
        ]
        x = _side_by_side(fitted, len(train))
        widths = self._widths(x.shape[1])
        for other in session.members[1:]:
            # Its own count includes the directions that it has left out.
            sums = fitted[0][0].rank if other == session.link.name else widths[other]
            require_rows(session.job, other, len(train), sums)
            if session.is_weighted:
                weighted.require_rows_for_weights(other, len(train), widths[other])
        if session.is_weighted:
            fitted = list(_under_weights(session, fitted, x, sample_weights))
            x = _side_by_side(fitted, len(train))
        penalty = np.concatenate([np.zeros(0), *(whitening.penalty for whitening, _ in fitted)])
        weights, first, losses = least_squares.solve(session, widths, x, penalty, targets, outputs, sample_weights)
        self._calibration = Calibration(np.eye(outputs), np.zeros(outputs))
        for holding, encoding, (whitening, columns) in zip(session.holdings, encodings, fitted, strict=True):
            own, weights = np.split(weights, [columns.shape[1]])
            self._parts.append(_monotone(session.job, _Part(holding, encoding, whitening.mean, whitening.basis @ own)))
        # The fit of its own columns alone. It is what the first gradient tells of the labels, so an audit needs it.
        self._learnt = {} if labels else {"first step": fitted[0][0].basis @ first}
        self._calibrate(labels)
        nothing: list[float | None] = [None] * len(losses)
        return Curve(
            train_loss=[*losses], validation_loss=nothing, validation_metric=nothing, best_round=len(losses) - 1
        )

    def _summed(self) -> np.ndarray:
        session = self._session
        if self._scores is None:
            rows = np.arange(session.count)
            own = sum(
                (part.scores(rows) for part in self._parts), np.zeros((len(rows), len(self._calibration.intercept)))
            )
            self._scores = session.add_up(Kind.SCORES, SCORES, own, _SCORE_RING)
        return self._scores

    def _calibrate(self, labels: Labels | None) -> None:
        """Numbers only get their units back. A scorecard's points must add up, so its margin is not bent."""
        session = self._session
        config = self._session.config
        scores = self._summed()
        scalings = config.schema.labels.scalings
        if labels and scalings:
            _, mean, deviation = _targets(session, labels.y[labels.train], _sample_weights(labels))
            units, centres = np.array([(one.deviation or 1.0, one.mean) for one in scalings]).T
            self._calibration = Calibration(np.diag(deviation / units), (mean - centres) / units)
        elif labels:
            rows = np.concatenate([labels.train, labels.val])
            loss = loss_on(config.task, labels.y[rows])
            self._calibration = Calibration.fit(
                scores[rows], loss, bent=not config.model.scorecard, rising=bool(config.model.monotone)
            )
        if config.model.scorecard:
            slope = session.announce(Kind.UPDATE, SLOPE, self._calibration.slope)
            self._calibration = replace(self._calibration, slope=slope)

    def _outputs(self, scores: np.ndarray) -> np.ndarray:
        return self._session.config.outputs_of(self._calibration(scores).T)

    def outputs(self) -> np.ndarray | None:
        """For all common rows, at the holder."""
        scores = self._summed()
        return self._outputs(scores) if self._session.leads else None

    def without_some(self, labels: Labels | None) -> Outputs | None:
        """The holder gets each party's own partial scores of the validation rows. An absent party's are zero."""
        session = self._session
        link = self._session.link
        rows = session.announce(Kind.OVERLAP, ROWS, labels.val if labels else None)
        parts = {part.holding.party: part.scores(rows) for part in self._parts}
        if not labels:
            link.send(session.holder, Kind.SCORES, SCORES, {"values": parts[link.name]})
            return None
        parts |= {other: link.recv(other, SCORES)["values"] for other in session.others}
        nobody = np.zeros((len(rows), len(self._calibration.intercept)))
        return lambda present: self._outputs(sum((parts[name] for name in present), nobody))

    def explanation(self) -> dict[str, list[dict[str, Any]]]:
        """What this party keeps for people to read, as the rows of a table by its name."""
        session = self._session
        if not session.job.model.scorecard:
            return {"coefficients": [row for part in self._parts for row in _coefficients(part)]}
        cards = [(part.holding, part.encoding, part.mean, part.weights) for part in self._parts]
        intercept = self._calibration.intercept.item() if session.leads else None
        return {"scorecard": scorecard(session.job.model, cards, self._calibration.slope.item(), intercept)}


def _coefficients(part: _Part) -> list[dict[str, Any]]:
    """For each unit of a column, in standard deviations of the label."""
    assert isinstance(part.encoding, Fenced)
    features = part.holding.features
    fences = part.encoding
    numbers = [*features.numbers, *features.sparse]
    names = [(name, None) for name in numbers] + [(numbers[index], "(missing)") for index in fences.flagged]
    categories = list(features.categories.items())
    names += [(categories[column][0], categories[column][1][value]) for column, value in fences.hot]
    titles = ["weight"] if part.weights.shape[1] == 1 else [f"weight_{n + 1}" for n in range(part.weights.shape[1])]
    return [
        {"column": name, "value": value, "mean": float(mean)} | dict(zip(titles, weights.tolist(), strict=True))
        for (name, value), mean, weights in zip(names, part.mean, part.weights, strict=True)
    ]
