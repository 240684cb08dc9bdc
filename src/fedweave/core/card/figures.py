"""A model's figures by split, by period, by a chosen column and by score."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.core.card.groups import Hiding, Titled, by_name, calendar_steps, in_order, number_steps
from fedweave.core.intervals import covered
from fedweave.core.play import Trained
from fedweave.data.cells import Words, word_values
from fedweave.data.notation import NUMBER
from fedweave.data.party import PartyData, labelled_rows
from fedweave.data.splits import SPLIT_NAMES, TEST, TRAIN, VAL
from fedweave.store.card import Group
from fedweave.tasks import Task
from fedweave.tasks.classification import Classification
from fedweave.tasks.counting import band_counts, score_bands, stability_terms
from fedweave.tasks.regression import Regression

_SPLITS = (TRAIN, VAL, TEST)
_EMPTY = "(empty)"
_UNDATED = "(no time)"


def leading_score(task: Task, scores: np.ndarray) -> np.ndarray:
    """The one number by which rows are put into bands."""
    if isinstance(task, Classification):
        return scores[:, 1] if task.ranked else scores.max(axis=1)
    return scores[:, 0]


def _stability(edges: np.ndarray, before: np.ndarray, scores: np.ndarray) -> float:
    return float(stability_terms(before, band_counts(edges, scores)).sum())


def _own_rows(data: PartyData, trained: Trained, columns: Mapping[str, Any], *, with_sides: bool) -> dict[str, Any]:
    """The party's labelled rows that have a score. An edge that two parties list counts at one."""
    scores = trained.fit.prediction.scores
    count = len(scores)
    asides = data.asides
    groups = asides.groups or Words(np.full(count, -1), pa.array([], pa.large_string()))
    values = word_values(groups) if groups.matching(NUMBER).all() else np.full(len(groups.names), np.nan)
    every = {
        "y": trained.model.schema.labels.targets(data, with_sides=with_sides),
        "scores": scores,
        "split": data.split,
        "weights": data.row_weights(),
        "times": np.full(count, np.nan) if asides.times is None else asides.times,
        "names": np.array([*groups.names.to_pylist(), _EMPTY], object)[groups.codes],
        "values": groups.translate(values, np.nan),
        "covered": covered(columns, data, trained.model.reference.intervals),
    }
    kept = labelled_rows(data.labels) & data.asked & ~np.isnan(scores).any(axis=1) & np.isin(data.split, _SPLITS)
    kept &= np.asarray(columns.get("primary", 1), bool)
    return {name: values[kept] for name, values in every.items()}


@dataclass(frozen=True)
class Figures:
    """Of the rows of the parties that share one task."""

    task: Task
    rows: Mapping[str, np.ndarray]
    hides: Hiding
    is_dated: bool

    @classmethod
    def of(cls, parties: list[tuple[PartyData, Trained, Mapping[str, Any]]], least: int) -> "Figures":
        """Each party with its columns of `predictions.csv`."""
        has_bounds = any(data.sides is not None for data, _, _ in parties)
        each = [_own_rows(*party, with_sides=has_bounds) for party in parties]
        rows = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        party = np.repeat(np.arange(len(each)), [len(own["y"]) for own in each])
        is_dated = any(data.asides.is_dated for data, _, _ in parties)
        return cls(parties[0][1].config.task, rows, Hiding(party, least), is_dated)

    @property
    def outcome(self) -> Any:
        """As in the `ModelCard`."""
        task = self.task
        if isinstance(task, Classification):
            return "rate" if task.ranked else "accuracy"
        return "number" if isinstance(task, Regression) and task.label_count == 1 else None

    def _in(self, split: int) -> np.ndarray:
        return np.flatnonzero(self.rows["split"] == split)

    def _means(self, members: np.ndarray) -> dict[str, Any]:
        if not self.outcome:
            return {}
        y = self.rows["y"][members, 0]
        scores = self.rows["scores"][members]
        observed = {"rate": y == 1, "accuracy": y == scores.argmax(axis=1), "number": y}[self.outcome]
        means = np.average([observed, leading_score(self.task, scores)], axis=1, weights=self.rows["weights"][members])
        return dict(zip(("observed", "predicted"), means.tolist(), strict=True))

    def _groups(self, groups: list[Titled], split: int) -> Iterator[Group]:
        scores = leading_score(self.task, self.rows["scores"])
        trained = scores[self._in(TRAIN)]
        edges = score_bands(trained) if len(trained) else trained
        before = band_counts(edges, trained)
        for title, members in groups:
            inside = self.rows["covered"][members]
            yield Group(
                title=title,
                split=SPLIT_NAMES[split],
                rows=len(members),
                **self._means(members),
                metrics=self.task.metrics(self.rows["scores"][members], self.rows["y"][members]),
                stability=_stability(edges, before, scores[members]) if len(trained) else None,
                covered=None if np.isnan(inside).all() else float(np.nanmean(inside)),
            )

    def splits(self) -> Iterator[Group]:
        for split in (split for split in _SPLITS if self.hides(self._in(split))):
            yield from self._groups([(SPLIT_NAMES[split], self._in(split))], split)

    def _stepped(self, values: np.ndarray, rows: np.ndarray, gap: str, *, is_dated: bool) -> list[Titled]:
        """The rows without a value come last."""
        known = np.isfinite(values)
        steps, title = (calendar_steps if is_dated else number_steps)(values[known])
        codes = np.full(len(values), steps.max() + 1)
        codes[known] = steps

        def with_gaps(first: int, last: int) -> str:
            if last <= steps.max():
                return title(first, last)
            return gap if first == last else f"{title(first, steps.max())}, and {gap}"

        return in_order(codes, with_gaps, rows, self.hides)

    def periods(self) -> Iterator[Group]:
        times = self.rows["times"]
        for split in _SPLITS if np.isfinite(times).any() else ():
            yield from self._groups(self._stepped(times, self._in(split), _UNDATED, is_dated=self.is_dated), split)

    def by_column(self) -> Iterator[Group]:
        """A column of numbers is cut into ranges."""
        names = self.rows["names"].astype(str)
        values = self.rows["values"]
        known = np.isfinite(values)
        if known.any() and np.all(known | (names == _EMPTY)):
            return self._groups(self._stepped(values, self._in(TEST), _EMPTY, is_dated=False), TEST)
        return self._groups(by_name(names, self._in(TEST), self.hides), TEST)

    def calibration(self) -> Iterator[Group]:
        """The test rows in tenths of their scores."""
        rows = self._in(TEST)
        if not (self.outcome and len(rows)):
            return
        scores = leading_score(self.task, self.rows["scores"])
        codes = np.searchsorted(score_bands(scores[rows]), scores, "right")
        for number, (_, members) in enumerate(in_order(codes, lambda first, last: "", rows, self.hides), 1):
            yield Group(title=str(number), rows=len(members), **self._means(members))
