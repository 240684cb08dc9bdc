"""Writes a first job file from a look at each party's folder."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import tomlkit

from fedweave.data.survey import Survey, survey_folder
from fedweave.errors import Problems
from fedweave.job import DataKeys, Job, load_job
from fedweave.job.files import with_overrides
from fedweave.job.job import JOB_FORMAT
from fedweave.store.folder import write_text

_COMMENTS = {
    "task": "node-classification | node-regression",
    "seed": "for the split and the initial weights; keys and masks never come from it",
    "data": "a party may override any of these in its own table",
    "data.id": "names each node",
    "data.label": "what to predict; or a list of columns",
    "data.split": "train / val / test; without this column the labelled rows are split by the seed",
    "data.source": "the two ends of an edge",
    "data.directed": "true: information flows from source to target only",
    "data.ignore": "every other column of the node table is a feature",
    "data.weight": "of an edge",
    "data.owner": "names the party that holds an edge's far end",
    "model.name": "gcn | sage | gat | mlp",
    "training.rounds": "at most; training stops when validation no longer improves",
    "privacy.cross_edges": "drop ignores edges between parties | scores shares predictions | exact gives raw data away",
}


def _shared_keys(surveys: Mapping[str, Survey]) -> dict[str, Any]:
    """The most common guess for each key. One without a default is shared only if all parties have it."""
    shared = {"id": "id", "label": "label", "split": "split", "source": "src", "target": "dst"}
    for key in (*shared, "weight", "owner"):
        guesses = [survey.keys[key] for survey in surveys.values() if key in survey.keys]
        if guesses and (len(guesses) == len(surveys) or key in ("label", "source", "target")):
            shared[key] = max(guesses, key=guesses.count)
    return shared | {"directed": False, "ignore": []}


def _label_doubts(surveys: Mapping[str, Survey]) -> Iterator[str]:
    """Feature columns match by name, so one party's label cannot be a feature at another."""
    guesses = {name: survey.keys["label"] for name, survey in surveys.items() if "label" in survey.keys}
    remedy = "name it with --set data.label=COLUMN"
    if surveys and not guesses and all(survey.numeric_label is None for survey in surveys.values()):
        columns = ", ".join(next(iter(surveys.values())).columns[:30])
        yield f"cannot tell which column to predict, among {columns}; {remedy}"
    for (name, label), (other, other_label) in permutations(guesses.items(), 2):
        if label != other_label and label in surveys[other].columns:
            yield f"cannot tell whether to predict {label!r}, as at {name}, or {other_label!r}, as at {other}; {remedy}"
            return


def _party_keys(survey: Survey, shared: Mapping[str, Any], given: DataKeys, folder: Path) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key in ("nodes", "edges", "labels", "features"):
        if paths := [Path(os.path.relpath(path.resolve(), folder)).as_posix() for path in survey.files.get(key, ())]:
            keys[key] = paths[0] if len(paths) == 1 else paths
    return keys | {
        key: value for key, value in survey.keys.items() if shared.get(key) != value and key not in given.given()
    }


def _commented(keys: Mapping[str, Any]) -> str:
    document = tomlkit.parse(tomlkit.dumps(keys))
    for path, comment in _COMMENTS.items():
        *tables, key = path.split(".")
        table: Any = document[tables[0]] if tables else document
        if key in table:
            item = table.item(key)
            item.comment(comment)
            item.trivia.comment_ws = "  "
    return f"# Guessed from the parties' folders. Paths are relative to this file.\n{document.as_string()}"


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
    out, problems, overrides = Path(out), Problems(), overrides or {}
    names = [Path(folder).resolve().name for folder in folders]
    if os.path.lexists(out) and not (overwrite and out.is_file()):
        problems.error(f"{out}: already exists; choose another --out, or add --overwrite to replace a job file")
    for name in (name for name, count in Counter(names).items() if count > 1):
        problems.error(f"several folders are called {name!r}, and a party takes its folder's name; rename one")
    placeholder = {"task": "node-classification", "parties": {name: {"nodes": ""} for name in names}}
    given = load_job(placeholder, overrides)
    surveys = {}
    for name, folder in zip(names, folders, strict=True):
        with problems.gathering():
            surveys[name] = survey_folder(Path(folder), names, given.party(name))
    problems.errors += _label_doubts(surveys)
    problems.raise_errors()

    shared = _shared_keys(surveys)
    keys: dict[str, Any] = {
        "format": JOB_FORMAT,
        "task": "node-regression" if any(one.numeric_label for one in surveys.values()) else "node-classification",
        "seed": 0,
        "data": shared,
        "parties": {
            name: _party_keys(one, shared, given.party(name), out.resolve().parent) for name, one in surveys.items()
        },
        "model": {"name": given.model.name},
        "training": {"rounds": given.training.rounds},
        "privacy": {"cross_edges": given.privacy.cross_edges},
    }
    keys = with_overrides(keys, overrides)
    job = Job(**keys)
    write_text(out, _commented(keys))
    notes = dict.fromkeys(note for survey in surveys.values() for note in survey.notes)
    return [f"Task: {job.task}, predicting {', '.join(job.data.label)} for each {', '.join(job.data.id)}.", *notes]
