"""What `init` adds to the parties' surveys, whatever the task: names, words for no label, and units of time."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fedweave.data import cells, time_units
from fedweave.data.labels import likely_unlabelled
from fedweave.data.surveys.base import Survey, first_names, is_hidden
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError
from fedweave.names import folded, some
from fedweave.settings.tables import Party

_MOST_COLUMNS = 200


def _name_columns(survey: Survey, given: Party) -> None:
    for key, paths in survey.files.items() if "columns" not in survey.keys else ():
        names = next((given.columns[str(path)] for path in paths if str(path) in given.columns), None)
        if names:
            survey.keys.setdefault("columns", {})[key if key.startswith(("nodes", "edges")) else key.split(".")[0]] = (
                names
            )
            if names not in (given.columns.get(key), given.columns.get(key.partition(".")[0])):
                survey.notes.append(
                    f"{first_names(paths)} has no header, so its columns are called {some(names, 8, quoted=False)}; "
                    "correct that under data.columns"
                )


def _tables(survey: Survey, given: Party) -> dict[str, Table]:
    tables = {}
    given = given.model_copy(update={"columns": survey.keys["columns"]}) if "columns" in survey.keys else given
    for key, paths in survey.files.items():
        if key.partition(".")[0] not in ("images", "features", "splits"):
            with suppress(InputError):  # Not all files of a job are tables.
                tables[key] = open_table(paths, key, given, key)
    return tables


def _mark_unlabelled(survey: Survey, tables: Mapping[str, Table]) -> None:
    label = survey.keys.get("label")
    holders = [
        tables[key]
        for key in sorted(tables, key="edges".__eq__)
        if isinstance(label, str) and label in tables[key].columns
    ]
    if not holders:
        return
    words = cells.as_words(holders[0], str(label), cells.GAPS)
    likely = likely_unlabelled(words)
    if likely and len(words.names) > len(likely) + 1:
        survey.keys["unlabelled"] = likely
        survey.notes.append(
            f"{some(likely)} in {label!r} is read as no label; if it is a class, remove data.unlabelled"
        )


def _set_time_units(surveys: Mapping[str, Survey], tables: Mapping[str, Mapping[str, Table]]) -> None:
    """Where the parties give one column's times in different forms."""
    held: dict[str, dict[str, tuple[str, pa.ChunkedArray]]] = {}
    for party, own in tables.items():
        for table in own.values():
            for name, column in list(table.columns.items())[:_MOST_COLUMNS]:
                held.setdefault(folded(name), {})[party] = name, column
    for columns in held.values():
        forms = {party: time_units.most_telling(time_units.forms_in(one)) for party, (_, one) in columns.items()}
        for party, (name, column) in columns.items() if time_units.conflict("", forms) else ():
            values = time_units.top_numbers(column[:200].to_pylist())
            unit = time_units.unit_of(values) if len(values) else None
            if unit:
                surveys[party].keys.setdefault("times", {})[name] = unit
                surveys[party].notes.append(f'The numbers in {name!r} at {party} are taken for times in "{unit}".')
            elif forms[party] == time_units.LOCAL and {time_units.ZONED, *time_units.PER_SECOND} & {*forms.values()}:
                surveys[party].notes.append(f"The times in {name!r} at {party} have no zone; name theirs as data.zone.")


def review(surveys: Mapping[str, Survey], given: Mapping[str, Party]) -> None:
    """`given` holds each party's keys, with the names that were proposed for its files without a header."""
    tables = {party: _tables(survey, given[party]) for party, survey in surveys.items()}
    for party, survey in surveys.items():
        _name_columns(survey, given[party])
        with suppress(InputError):
            _mark_unlabelled(survey, tables[party])
    _set_time_units(surveys, tables)


def unmentioned(folder: Path, surveys: Mapping[str, Survey], job_file: Path) -> Iterator[str]:
    """A note on the files in a folder that the job does not read, and that no other note names."""
    used = {path for survey in surveys.values() for paths in survey.files.values() for path in paths}
    notes = "\n".join(note for survey in surveys.values() for note in survey.notes)
    left = [
        path
        for path in sorted(folder.rglob("*"))
        if not used.intersection([path, *path.parents])
        and path.is_file()
        and not is_hidden(path.relative_to(folder))
        and path.resolve() != job_file.resolve()
        and not re.search(f"{re.escape(str(path))} is left out", notes)
    ]
    if left:
        names = (path.relative_to(folder).as_posix() for path in left)
        yield f"{folder}: the job does not read {some(names, 20, quoted=False)}; add any that it needs by hand"
