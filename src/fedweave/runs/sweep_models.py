"""In a sweep over `model.name`, each model goes without the tuning keys that only the others read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedweave.errors import InputError
from fedweave.job.files import UNSET, JobSource, load_job
from fedweave.job.rules import unread_keys
from fedweave.settings import keys

MODEL = "model.name"
_TO_REMOVE = re.compile(r"(?:^|: )(\w+\.\w+): .*; remove (?:it|the key)")


def _only_tunes(key: str) -> bool:
    """A constraint or a protection is never left out."""
    return key in keys.STEPS or (key.startswith("model.") and key not in keys.MONOTONE)


def _refused(job: JobSource, overrides: Mapping[str, Any]) -> set[str]:
    try:
        problems: Sequence[str] = list(unread_keys(load_job(job, overrides)))
    except InputError as error:
        problems = error.problems
    found = {match[1] for match in map(_TO_REMOVE.search, problems) if match and _only_tunes(match[1])}
    found -= {key for key, value in overrides.items() if value is UNSET}
    return found | _refused(job, {**overrides, **dict.fromkeys(found, UNSET)}) if found else found


def foreign_keys(job: JobSource, overrides: Mapping[str, Any], model: Any, models: Sequence[Any]) -> Iterator[str]:
    """The keys that are set, that `model` refuses, and that another of `models` takes. None is the job's own model."""
    others = {key: value for key, value in overrides.items() if key != MODEL}
    refused = [_refused(job, others | ({} if one is None else {MODEL: one})) for one in models]
    yield from sorted(refused[models.index(model)] - set.intersection(*refused))
