"""Reads a job file, and applies `--set` overrides."""

import glob
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.settings.forms import FILE_KEYS

JobSource = Job | Mapping[str, Any] | str | os.PathLike[str]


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
    return table | {path[0]: _overridden(table.get(path[0]), path[1:], value)}


def with_overrides(keys: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A job's nested keys, with values set by dotted key."""
    for key, value in overrides.items():
        keys = _overridden(keys, key.split("."), value)
    return keys


def anchored(source: Any, folder: Path) -> Any:
    """Make a path or glob relative to the job file's folder, whose own name is never a pattern."""
    if isinstance(source, list):
        return [anchored(part, folder) for part in source]
    if isinstance(source, Mapping):
        return {kind: anchored(part, folder) for kind, part in source.items()}
    if not isinstance(source, str):
        return source
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (Path.expanduser raises on an unknown user)
    is_pattern = glob.has_magic(source) and not os.path.lexists(folder / path)
    return str(Path(glob.escape(str(folder))) / path if is_pattern else folder / path)


def read_toml(path: Path, what: str, command: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what} ({error.strerror}); check the path, or write one with `{command}`"
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a TOML file in UTF-8 ({error}); mend it there") from None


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
        keys = Job(**keys).as_dict()
    except InputError as error:
        raise InputError(f"{path}: {problem}" for problem in error.problems) from None
    for party in keys["parties"].values() if anchor else ():
        party |= {key: anchored(party[key], path.absolute().parent) for key in FILE_KEYS if key in party}
    if anchor and (pretrained := keys.get("model", {}).get("pretrained")):
        keys["model"]["pretrained"] = anchored(pretrained, path.absolute().parent)
    return Job(**keys)
