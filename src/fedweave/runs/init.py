"""Writes a first job file from a look at each party's folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import tomlkit

from fedweave.data import large_files
from fedweave.data.large_files import parquet_in, parquet_rows
from fedweave.data.paths import seen_from
from fedweave.data.surveys.base import Survey, Surveyor, commonest_task, tables_in
from fedweave.data.surveys.directions import UNDECIDED
from fedweave.data.surveys.headerless import with_proposed_names
from fedweave.data.surveys.moments import guess_moments
from fedweave.data.surveys.review import review, unmentioned
from fedweave.data.surveys.rows import holds_edges
from fedweave.data.surveys.vertical import survey_all, survey_views
from fedweave.data.tables import open_table
from fedweave.errors import InputError, Problems
from fedweave.job import tables
from fedweave.job.files import anchored_at, with_overrides
from fedweave.job.job import Job
from fedweave.job.registry import SPECS, TASKS, all_parts, feature_of, settings_for
from fedweave.job.rules import unread_keys
from fedweave.progress import quiet
from fedweave.runs.check import read_parties
from fedweave.settings.base import JOB_FORMAT
from fedweave.settings.choice import AUTO
from fedweave.settings.devices import DEVICES, Devices
from fedweave.settings.networks import OnOneGraph
from fedweave.settings.tables import DataKeys, Party
from fedweave.settings.vertical import Vertical
from fedweave.store.folder import locking_out, write_text

_HEADING = "# Guessed from the parties' folders."
_COMMENTS = {
    "task": "guessed; docs/job-file.md lists the tasks",
    "seed": "for the split and the initial weights; keys and masks never come from it",
    "data": "a party may override any of these in its own table",
    "data.id": "names each row",
    "data.label": "what to predict; or a list of columns",
    "data.split": "train / val / test; without this column the labelled rows are split by the seed",
    "data.source": "the two ends of an edge",
    "data.as_of": "the moment at which a row is judged; an id may have several",
    "data.stream": "the edges are summarised from their files, and the model reads no neighbour's columns",
    "data.window": "how far back from that moment its edges count",
    "data.val_from": "earlier rows train",
    "data.test_from": "rows from here on test",
    "data.directed": "true: information flows from source to target only",
    "data.ignore": "every other column is a feature",
    "data.unlabelled": "labels that mean no label",
    "data.unlisted": "the class of the nodes that the labels table does not list",
    "data.weight": "of an edge",
    "data.owner": "names the party that holds an edge's far end",
    "model.name": "auto picks by the data; `fedweave check` says which",
    "training.rounds": "at most; training stops when validation no longer improves",
    "privacy.cross_edges": "sealed uses the edges between parties on secret shares | drop ignores them",
}


@cache
def _surveyors() -> list[Surveyor]:
    return sorted((one for part in all_parts("infer") for one in part.SURVEYORS), key=lambda one: one.rank)


def _survey(folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; name one folder for each party")
    for surveyor in _surveyors():
        found = surveyor.survey(folder, parties, given, task) if surveyor.serves(task) else None
        if found:
            return found
    raise InputError(f"{folder}: cannot tell what its files hold; write the job file by hand")


def _horizontal(
    folders: Mapping[str, Path], given: Mapping[str, Party], asked: str | None, problems: Problems
) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}

    def look(name: str, task: str | None) -> None:
        with problems.gathering():
            surveys[name] = _survey(folders[name], list(folders), given[name], task)

    for name in folders:
        look(name, asked)
    if not asked:
        for surveyor in _surveyors():
            for name, task in surveyor.second_look(surveys):
                look(name, task)
    return surveys


def _aligned(
    folders: Mapping[str, Path], given: Mapping[str, Party], setting: str | None, asked: str | None
) -> tuple[str, dict[str, Survey]] | None:
    """The setting and the surveys, if the parties hold other columns of the same rows."""
    specs = [spec for spec in SPECS if spec.aligns_rows]
    if setting is not None:
        overlap = survey_all(folders, given, asked=True) if any(spec.setting == setting for spec in specs) else None
        return (setting, overlap.surveys) if overlap else None
    if len(folders) < 2 or not any(asked in (None, *spec.tasks) for spec in specs):
        return None
    overlap = survey_all(folders, given, asked=False)
    if not overlap:
        return None
    for surveyor in _surveyors():
        claims = (surveyor.survey(folder, list(folders), given[name], None) for name, folder in folders.items())
        if surveyor.looks_vertical and not asked and all(claims):
            return None
    usual = Vertical.setting, "The parties hold different columns of the same ids, so the job is vertical."
    setting, note = next(filter(None, (surveyor.other_setting(overlap) for surveyor in _surveyors())), usual)
    next(iter(overlap.surveys.values())).notes.append(note)
    return setting, overlap.surveys


def _agree_on_direction(surveys: Mapping[str, Survey]) -> None:
    """One party's edges may show a direction that another's few do not."""
    if any(survey.keys.get("directed") for survey in surveys.values()):
        for survey in surveys.values():
            survey.keys["directed"] = True
            survey.notes[:] = [note for note in survey.notes if note != UNDECIDED]


def _shared_keys(surveys: Mapping[str, Survey], surveyor: Surveyor, task: str) -> dict[str, Any]:
    """The most common guess for each key. One without a default is shared only if all parties have it."""
    shared = surveyor.usual_keys(task, has_edges=any(survey.has_edges for survey in surveys.values()))
    for key in dict.fromkeys(key for survey in surveys.values() for key in survey.keys):
        guesses = [survey.keys[key] for survey in surveys.values() if key in survey.keys]
        if len(guesses) == len(surveys) or key in ("label", "source", "target"):
            shared[key] = max(guesses, key=guesses.count)
    return shared


def _label_doubts(surveys: Mapping[str, Survey]) -> Iterator[str]:
    """Feature columns match by name, so one party's label cannot be a feature at another."""
    guesses = {name: survey.keys["label"] for name, survey in surveys.items() if "label" in survey.keys}
    remedy = "name it with --set data.label=COLUMN"
    if surveys and not guesses and all(survey.task is None for survey in surveys.values()):
        columns = ", ".join(filter(None, next(iter(surveys.values())).columns[:30]))
        yield f"cannot tell which column to predict, among {columns}; {remedy}"
    for (name, label), (other, other_label) in permutations(guesses.items(), 2):
        others = other_label if isinstance(other_label, list) else [other_label]
        if isinstance(label, str) and label not in others and label in surveys[other].columns:
            yield f"cannot tell whether to predict {label!r}, as at {name}, or {other_label!r}, as at {other}; {remedy}"
            return


def _party_keys(survey: Survey, shared: Mapping[str, Any], given: DataKeys, folder: Path) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for path in sorted(survey.files, key=lambda path: tables.Party.file_keys().index(path.partition(".")[0])):
        key, typed, kind = path.partition(".")
        paths = [seen_from(folder, file.resolve()) for file in survey.files[path]]
        table = keys.setdefault(key, {}) if typed else keys
        table[kind or key] = paths[0] if len(paths) == 1 else paths
    return keys | {
        key: value for key, value in survey.keys.items() if shared.get(key) != value and key not in given.given()
    }


def _commented(keys: Mapping[str, Any]) -> str:
    document = tomlkit.parse(tomlkit.dumps(keys))
    for path, comment in _COMMENTS.items():
        name, _, key = path.rpartition(".")
        table: Any = document.get(name, {}) if name else document
        if key in table:
            item = table.item(key)
            item.comment(comment)
            item.trivia.comment_ws = "  "
    return f"{_HEADING} Paths are relative to this file.\n{document.as_string()}"


def _sealed(keys: dict[str, Any], overrides: Mapping[str, Any], folder: Path) -> Job | None:
    """The job on shares, if its keys allow that and its files have edges between the parties."""
    problems = Problems()
    try:
        job = anchored_at(folder, Job(**with_overrides(keys, {"privacy.cross_edges": "sealed", **overrides})))
        if len(job.parties) == 1 or job.spec.mode is None or any(unread_keys(job)):
            return None
        parties, matches = read_parties(job, problems, quiet, None, labelled=False)
        problems.raise_errors()
    except InputError:  # `check` says what is wrong with the files.
        return None
    return job if feature_of(job).has_cross_edges(parties, matches) else None


def _reads_moments(task: str, setting: str, surveys: Mapping[str, Survey]) -> bool:
    parties = {name: dict.fromkeys(one.files.keys() & Party.file_keys(), "file") for name, one in surveys.items()}
    with suppress(InputError):
        return not any(unread_keys(Job(task=task, setting=setting, parties=parties, data={"as_of": "moment"})))
    return False


def _has_many_edges(folder: Path) -> bool:
    """Too many to load, beside some other table."""
    tops = DataKeys(stream=True)
    with suppress(InputError):
        files = parquet_in(folder)
        if (parquet_rows(files) or 0) > large_files.MOST_LOADED:
            edges = [path for path in files if holds_edges(open_table(path, str(path), tops), Party())]
            return len(edges) < len(tables_in(folder)) and (parquet_rows(edges) or 0) > large_files.MOST_LOADED
    return False


def _is_guessed_job(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_HEADING)) == _HEADING.encode()
    return False


@locking_out
def init(
    folders: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] = "job.toml",
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write a commented job file with a party for each folder. Returns notes on what was guessed.

    Args:
        overrides: values by dotted key, which take the place of guesses.
    """
    out = Path(out)
    problems = Problems()
    overrides = overrides or {}
    names = [Path(folder).resolve().name for folder in folders]
    if os.path.lexists(out) and not _is_guessed_job(out):
        problems.error(f"{out}: already exists, and `fedweave init` did not write it; choose another --out")
    elif os.path.lexists(out) and not overwrite:
        problems.error(f"{out}: already exists; choose another --out, or add --overwrite to replace it")
    for name in (name for name, count in Counter(names).items() if count > 1):
        problems.error(f"several folders are called {name!r}, and a party takes its folder's name; rename one")
    placeholder = {"task": TASKS[0], "parties": {name: {} for name in names}}
    if any(_has_many_edges(Path(folder)) for folder in folders) and not {"task", "setting"} & overrides.keys():
        overrides = {"data.stream": True, **overrides}
    of_the_data = {key: value for key, value in overrides.items() if key.startswith(("data.", "parties."))}
    given = Job.unruled(with_overrides(placeholder, of_the_data))
    asked = overrides.get("task")
    by_name = dict(zip(names, map(Path, folders), strict=True))
    setting = overrides.get("setting")
    own = {name: given.party(name) for name in names}
    rates = any(one.reads_ratings and asked in one.tasks for one in _surveyors()) if asked else None
    reading = {name: with_proposed_names(by_name[name], own[name], rates=rates) for name in names}
    aligned = _aligned(by_name, reading, setting, asked)
    views = survey_views(by_name[names[0]], reading[names[0]]) if len(names) == 1 and not (setting or asked) else None
    if views:
        aligned = Vertical.setting, views
        own = dict.fromkeys(views, own[names[0]])
        reading = dict.fromkeys(views, reading[names[0]])
    surveys = aligned[1] if aligned else _horizontal(by_name, reading, asked, problems)
    task = asked or commonest_task(surveys.values())
    surveyor = next((one for one in _surveyors() if task in one.tasks), Surveyor())
    if task in (None, *surveyor.labelled):
        problems.errors += _label_doubts(surveys)
    problems.raise_errors()
    assert task is not None

    review(surveys, reading)
    if not aligned:
        _agree_on_direction(surveys)
    if _reads_moments(task, aligned[0] if aligned else OnOneGraph.setting, surveys):
        guess_moments(surveys, reading)
    shared = _shared_keys(surveys, surveyor, task)
    parties = {name: _party_keys(one, shared, own[name], out.resolve().parent) for name, one in surveys.items()}
    of_devices = settings_for(task) == [Devices.setting]
    keys: dict[str, Any] = {"format": JOB_FORMAT, "task": task}
    if aligned or of_devices:
        keys["setting"] = aligned[0] if aligned else Devices.setting
    keys |= {"seed": 0, "data": shared}
    keys |= {DEVICES: parties[names[0]]} if of_devices and len(names) == 1 else {"parties": parties}
    job = Job(**with_overrides(keys, overrides))
    if isinstance(job.spec, OnOneGraph):
        job = _sealed(keys, overrides, out.resolve().parent) or job
    if surveyor.shows_defaults and not job.privacy.epsilon:  # Under noise they follow from the protection.
        keys["model"] = {"name": AUTO}
        keys |= {} if job.candidates else {"training": {"rounds": job.training.rounds}}
    if job.candidates and not shared.get("directed", True):  # To set it would keep trees from reading directions.
        del shared["directed"]
    if isinstance(job.spec, OnOneGraph):
        keys["privacy"] = {"cross_edges": job.privacy.cross_edges}
    keys = with_overrides(keys, overrides)
    write_text(out, _commented(keys))
    notes = dict.fromkeys(note for survey in surveys.values() for note in survey.notes)
    aim = f", predicting {', '.join(job.data.label)}" if "label" in shared else ""
    aim = ", predicting each party's own labels" if job.spec.own_labels else aim
    each = f" for each {', '.join(job.data.id) or 'row'}" if aim and "id" in shared else ""
    left_out = (note for folder in by_name.values() for note in unmentioned(folder, surveys, out))
    return [f"Task: {job.task}{aim}{each}.", *notes, *left_out]
