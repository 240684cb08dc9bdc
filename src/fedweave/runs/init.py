"""Writes a first job file from a look at each party's folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import tomlkit

from fedweave.data.paths import seen_from
from fedweave.data.survey import Survey
from fedweave.data.surveys import detection, graphs, links, networks, ratings, rows, series
from fedweave.data.surveys.nodes import survey_folder
from fedweave.data.surveys.vertical import survey_all, survey_views
from fedweave.errors import Problems
from fedweave.job import tables
from fedweave.job.files import with_overrides
from fedweave.job.job import Job
from fedweave.settings.base import JOB_FORMAT
from fedweave.settings.devices import DEVICES
from fedweave.settings.tables import DataKeys, Party
from fedweave.store.folder import write_text
from fedweave.store.lock import locking_out

_HEADING = "# Guessed from the parties' folders."
_COMMENTS = {
    "task": "guessed; docs/job-file.md lists the tasks",
    "seed": "for the split and the initial weights; keys and masks never come from it",
    "data": "a party may override any of these in its own table",
    "data.id": "names each row",
    "data.label": "what to predict; or a list of columns",
    "data.split": "train / val / test; without this column the labelled rows are split by the seed",
    "data.source": "the two ends of an edge",
    "data.directed": "true: information flows from source to target only",
    "data.ignore": "every other column is a feature",
    "data.weight": "of an edge",
    "data.owner": "names the party that holds an edge's far end",
    "model.name": "the default for this task",
    "training.rounds": "at most; training stops when validation no longer improves",
    "privacy.cross_edges": "drop ignores edges between parties | scores shares predictions | exact gives raw data away",
}


_SURVEYS = (detection.survey, ratings.survey, series.survey, graphs.survey, links.survey, networks.survey, rows.survey)
"""In the order in which they are asked. What none claims is read as one plain graph."""

DEVICE_TASKS = ("rating", "forecasting")
VERTICAL_TASKS = ("node-classification", "node-regression", "classification", "regression")


def _survey(folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey:
    for survey in _SURVEYS:
        found = survey(folder, parties, given, task)
        if found:
            return found
    return survey_folder(folder, parties, given)


def _has_edges(survey: Survey) -> bool:
    return any(key.startswith("edges") for key in survey.files)


def _shared_keys(surveys: Mapping[str, Survey], task: str) -> dict[str, Any]:
    """The most common guess for each key. One without a default is shared only if all parties have it."""
    if task == "detection":
        return {}
    has_edges = task.startswith("node") or any(map(_has_edges, surveys.values()))
    shared: dict[str, Any] = {"id": "id"} if task.startswith("node") else {}
    shared |= {"label": "label"} if task.endswith(("classification", "regression")) else {}
    shared |= {"split": "split"} | ({"source": "src", "target": "dst", "directed": False} if has_edges else {})
    shared |= {"ignore": []}
    for key in dict.fromkeys(key for survey in surveys.values() for key in survey.keys):
        guesses = [survey.keys[key] for survey in surveys.values() if key in survey.keys]
        if len(guesses) == len(surveys) or key in ("label", "source", "target"):
            shared[key] = max(guesses, key=guesses.count)
    return shared


def _task(surveys: Mapping[str, Survey]) -> str:
    """One party's quantities outweigh another's few whole numbers, which look like classes."""
    tasks = [survey.task for survey in surveys.values() if survey.task] or ["node-classification"]
    return next((task for task in tasks if task.endswith("regression")), max(tasks, key=tasks.count))


def _horizontal(folders: Mapping[str, Path], given: Job, asked: str | None, problems: Problems) -> dict[str, Survey]:
    surveys = {}
    for name, folder in folders.items():
        with problems.gathering():
            surveys[name] = _survey(folder, list(folders), given.party(name), asked)
    # Edges without labels ask for links only if no other party has something to predict.
    labelled = {name: one for name, one in surveys.items() if str(one.task).startswith(("node", "edge"))}
    for name in [name for name, one in surveys.items() if one.task in (None, "link-prediction") and _has_edges(one)]:
        if labelled and not asked:
            with problems.gathering():
                surveys[name] = _survey(folders[name], list(folders), given.party(name), _task(labelled))
    for name in [name for name, one in surveys.items() if list(one.files) == ["images"] and not one.task]:
        if not asked and _task(surveys) == "detection":  # Pictures that nobody has annotated yet.
            surveys[name] = _survey(folders[name], list(folders), given.party(name), "detection")
    # Beside parties with a graph, a lone table holds nodes without edges.
    linked = {name: one for name, one in surveys.items() if not one.files.keys() & {"table", "images"}}
    for name, folder in folders.items():
        if not asked and linked and _task(linked).startswith("node") and name in surveys.keys() - linked.keys():
            with problems.gathering():
                surveys[name] = _survey(folder, list(folders), given.party(name), _task(linked))
    return surveys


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
        (keys.setdefault(key, {}) if typed else keys)[kind or key] = paths[0] if len(paths) == 1 else paths
    return keys | {
        key: value for key, value in survey.keys.items() if shared.get(key) != value and key not in given.given()
    }


def _commented(keys: Mapping[str, Any]) -> str:
    document = tomlkit.parse(tomlkit.dumps(keys))
    for path, comment in _COMMENTS.items():
        *tables, key = path.split(".")
        table: Any = document.get(tables[0], {}) if tables else document
        if key in table:
            item = table.item(key)
            item.comment(comment)
            item.trivia.comment_ws = "  "
    return f"{_HEADING} Paths are relative to this file.\n{document.as_string()}"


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
    placeholder = {"task": "node-classification", "parties": {name: {"nodes": ""} for name in names}}
    of_the_data = {key: value for key, value in overrides.items() if key.startswith(("data.", "parties."))}
    given = Job.unruled(with_overrides(placeholder, of_the_data))
    asked = overrides.get("task")
    by_name = dict(zip(names, map(Path, folders), strict=True))
    setting = overrides.get("setting")
    own = {name: given.party(name) for name in names}
    vertical = None
    if setting in ("vertical", "transfer") or (setting is None and len(names) > 1 and asked in (None, *VERTICAL_TASKS)):
        vertical = survey_all(by_name, own, setting)
    # Tables of series also share their rows and differ in their columns.
    if (
        vertical
        and not (setting or asked)
        and all(series.survey(by_name[name], names, own[name], None) for name in names)
    ):
        vertical = None
    if len(names) == 1 and not (setting or asked) and (views := survey_views(Path(folders[0]), own[names[0]])):
        vertical = ("vertical", views)
        own = dict.fromkeys(views, own[names[0]])
    surveys = vertical[1] if vertical else _horizontal(by_name, given, asked, problems)
    task = asked or _task(surveys)
    if task.endswith(("classification", "regression")):
        problems.errors += _label_doubts(surveys)
    problems.raise_errors()

    shared = _shared_keys(surveys, task)
    keys: dict[str, Any] = {
        "format": JOB_FORMAT,
        "task": task,
        **({"setting": vertical[0]} if vertical else {}),
        "seed": 0,
        "data": shared,
        "parties": {name: _party_keys(one, shared, own[name], out.resolve().parent) for name, one in surveys.items()},
    }
    if task in DEVICE_TASKS:
        keys = {"format": JOB_FORMAT, "task": task, "setting": "devices"} | keys
        keys["data"] = {key: value for key, value in shared.items() if key not in ("ignore", "directed")}
        if task == "forecasting":  # It is split by time.
            del keys["data"]["split"]
        keys |= {DEVICES: keys.pop("parties")[names[0]]} if len(names) == 1 else {}
    job = Job(**with_overrides(keys, overrides))
    if not job.privacy.epsilon and task != "rating":  # There these two follow from the protection and the data.
        keys |= {"model": {"name": job.model.name}, "training": {"rounds": job.training.rounds}}
    if task.startswith(("node", "edge", "link")) and not vertical:
        keys["privacy"] = {"cross_edges": job.privacy.cross_edges}
    keys = with_overrides(keys, overrides)
    write_text(out, _commented(keys))
    notes = dict.fromkeys(note for survey in surveys.values() for note in survey.notes)
    aim = f", predicting {', '.join(job.data.label)}" if "label" in shared else ""
    aim = ", predicting each party's own labels" if job.privacy.labels == "own" else aim
    each = f" for each {', '.join(job.data.id)}" if aim and "id" in shared else ""
    return [f"Task: {job.task}{aim}{each}.", *notes]
