"""Guesses `data.as_of` and the keys that go with it, once every party's files have been placed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fedweave.data import timeline
from fedweave.data.clock import ALWAYS, Clock, date_units, read_moments
from fedweave.data.surveys.base import Survey, is_unique, moment_column, name_words
from fedweave.data.tables import Table, open_table
from fedweave.data.time_units import DATES
from fedweave.errors import InputError
from fedweave.names import some
from fedweave.settings.section import as_list
from fedweave.settings.tables import Party, Training

_ALWAYS_A_MOMENT = {"asof", "snapshot"}
_A_MOMENT_OF_LABELS = {"month", "week", "quarter", "period"}
_WINDOWS = (90, 60, 30, 28, 14, 7)
_MOST_COLUMNS = 200


class _Party(NamedTuple):
    survey: Survey
    given: Party
    tables: Mapping[str, Table]

    @classmethod
    def of(cls, survey: Survey, given: Party) -> "_Party":
        keys = [key for key in ("labels", "nodes", "table", "edges") if key in survey.files]
        return cls(survey, given, {key: open_table(survey.files[key], key, given, key) for key in keys})

    @property
    def rows(self) -> dict[str, Table]:
        return {key: table for key, table in self.tables.items() if key != "edges"}

    def dates(self, table: Table) -> list[str]:
        names = [name for name in list(table.columns)[:_MOST_COLUMNS] if name not in self.given.ignore]
        return [name for name, unit in date_units(table, names).items() if unit == 1]

    def moment(self) -> str | None:
        """The column of moments. The dates in a list of positives are more likely those on which they were reported."""
        ids = as_list(self.survey.keys.get("id", self.given.id))
        for key, table in self.rows.items():
            for name in self.dates(table):
                words = name_words(name)
                is_plain = words[:2] == ["as", "of"] or _ALWAYS_A_MOMENT.intersection(words)
                if is_plain or (key == "labels" and _A_MOMENT_OF_LABELS.intersection(words)):
                    return name
            is_list = key == "labels" and "unlisted" in self.survey.keys
            if len(ids) == 1 and ids[0] in table.columns and not (is_list or is_unique(table, ids[0])):
                return moment_column(table, ids[0], self.given)
        return None

    def days(self, table: Table, name: str) -> np.ndarray:
        found = read_moments(table, name, self.given) if name in self.dates(table) else np.zeros(0)
        return found[found > ALWAYS]

    def labelled_days(self, name: str) -> np.ndarray:
        table = next((table for table in self.rows.values() if name in table.columns), None)
        return self.days(table, name) if table and self.survey.task else np.zeros(0)


def _periods(moments: np.ndarray) -> dict[str, str]:
    """The same for all parties, so that none learns from another's test period."""
    training = Training()
    starts = np.array(timeline.cuts(moments, Party(), validation=training.validation, test=training.test))
    if not (np.isfinite(starts).all() and starts[0] < starts[1]):
        distinct = np.unique(moments)
        starts = distinct[-2:] if len(distinct) > 2 else starts[:0]
    return dict(zip(("val_from", "test_from"), Clock(DATES).texts(starts).to_pylist(), strict=False))


def _window(parties: list[_Party], first: float) -> Iterator[tuple[str, str]]:
    """The longest usual one that the edges fill before the first moment."""
    earliest = []
    for party in (party for party in parties if "edges" in party.tables):
        dates = [party.given.time] if party.given.time else party.dates(party.tables["edges"])
        for name in dates[:1]:
            party.survey.keys["time"] = name
            earliest.append(party.days(party.tables["edges"], name).min(initial=np.inf))
    known = [day for day in earliest if np.isfinite(day)]
    if known:
        yield "window", f"{next((days for days in _WINDOWS if days <= first - max(known) + 1), _WINDOWS[2])}d"


def _about_dates(parties: list[_Party]) -> Iterator[str]:
    dates = list(dict.fromkeys(name for one in parties for table in one.tables.values() for name in one.dates(table)))
    if dates and not any(one.given.time for one in parties):
        yield (
            f"The dates in {some(dates)} are read as they stand, which says little of later months. To learn from the "
            "past and test on what follows, name the column with each row's moment as data.as_of."
        )


def guess_moments(surveys: Mapping[str, Survey], given: Mapping[str, Party]) -> None:
    """Adds to the surveys' keys and notes."""
    with suppress(InputError):  # `check` says what is wrong with the files.
        parties = [_Party.of(survey, given[name]) for name, survey in surveys.items()]
        notes = parties[0].survey.notes
        names = [party.given.as_of or party.moment() for party in parties]
        usual = next((name for name, party in zip(names, parties, strict=True) if name and party.survey.task), None)
        if usual is None:
            notes += _about_dates(parties)
            return
        own = [name or usual for name in names]
        moments = np.concatenate([party.labelled_days(name) for party, name in zip(parties, own, strict=True)])
        shared: dict[str, Any] = dict(_window(parties, moments.min())) if len(moments) else {}
        is_split = any("split" in one.survey.keys or one.given.val_from or one.given.test_from for one in parties)
        shared |= {} if is_split else _periods(moments)
        for party, name in zip(parties, own, strict=True):
            party.survey.keys |= {"as_of": name} | shared
        reach = ", from the edges in data.window before it" if "window" in shared else ""
        notes.append(f"Each row is judged at its moment in {usual!r}{reach}, and the latest moments test.")
