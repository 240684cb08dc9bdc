"""Reads a job file, and applies `--set` overrides."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.settings.choice import Choice
from fedweave.settings.files import anchored, read_toml

JobSource = Job | Mapping[str, Any] | str | os.PathLike[str]
UNSET: Any = object()
"""As an override, it takes the key out of the job."""


def parse_override(text: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line. A value that is not valid TOML is taken as text."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: expected KEY=VALUE, such as training.rounds=50")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def _overridden(keys: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    table = dict(keys) if isinstance(keys, Mapping) else {}
    table[path[0]] = _overridden(table.get(path[0]), path[1:], value)
    return {key: one for key, one in table.items() if one is not UNSET}


def with_overrides(keys: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A job's nested keys, with values set by dotted key."""
    for key, value in overrides.items():
        keys = _overridden(keys, key.split("."), value)
    return keys


def load_job(source: JobSource, overrides: Mapping[str, Any] | None = None, *, anchor: bool = True) -> Job:
    """A checked job from a file, a dict or another job.

    Args:
        overrides: values by dotted key, such as `{"training.rounds": 50}`.
        anchor: False leaves a file's paths as they are written, for a job whose tables are data names.

    Raises:
        InputError: listing every key that is unknown or wrong.
    """
    path = None
    if isinstance(source, Job):
        keys = source.as_dict()
    elif isinstance(source, Mapping):
        keys = dict(source)
    else:
        path = Path(source)
        keys = read_toml(path, "job file", "fedweave init")
    keys = with_overrides(keys, overrides or {})
    if path is None:
        return Job(**keys)
    try:
        job = Job(**keys)
    except InputError as error:
        raise InputError(f"{path}: {problem}" for problem in error.problems) from None
    return anchored_at(path.absolute().parent, job) if anchor else job


def anchored_at(folder: Path, job: Job) -> Job:
    keys = job.as_dict()
    for name, party in job.parties.items():
        keys["parties"][name] |= {key: anchored(source, folder) for key, source in party.files().items()}
    for key in ("weights", *job.spec.paths):
        if getattr(job.model, key):
            keys["model"][key] = anchored(getattr(job.model, key), folder)
    return Job(**keys)


def without_shares(job: Job) -> Job:
    """The job as it runs where there is no independent coordinator, unless it asks for shares."""
    if not (job.spec.can_seal and job.on_shares) or "sealed" in job.privacy.given():
        return job
    if job.candidates and job.spec.shares_model:
        reason = "boosted trees would show the summed histograms to the party at which the coordinator sits"
        return job.picking(Choice(model=job.candidates[-1], reason=reason))
    return Job(**with_overrides(job.as_dict(), {"privacy.sealed": False}))
