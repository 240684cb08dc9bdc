"""The files that a job names."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedweave.settings.base import Settings


def matching_files(pattern: str | os.PathLike[str]) -> list[Path]:
    """The file of that name or, failing that, those that the glob matches, in the order of their names."""
    if os.path.lexists(pattern):
        return [Path(pattern)]
    return [Path(match) for match in sorted(glob.glob(os.fspath(pattern), recursive=True))]  # noqa: PTH207


def seen_from(folder: Path, path: Path) -> str:
    """Both are absolute. Between two of Windows's drives there is no relative path."""
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _paths(source: Any) -> Iterator[Path]:
    if isinstance(source, str | os.PathLike):
        yield from matching_files(source)
    elif isinstance(source, list | tuple | dict):
        for part in source.values() if isinstance(source, dict) else source:
            if isinstance(part, str | os.PathLike | list | tuple):
                yield from _paths(part)


def by_type(source: Any) -> dict[str, Any] | None:
    """The tables by their type, if `source` names them so. A dict of columns is one table."""

    def is_table(part: Any) -> bool:
        if isinstance(part, list | tuple):
            return bool(part) and all(isinstance(one, str | os.PathLike) and matching_files(one) for one in part[:3])
        return isinstance(part, str | os.PathLike) or hasattr(part, "columns")

    return source if isinstance(source, dict) and source and all(map(is_table, source.values())) else None


def input_files(source: object, job: Settings) -> Iterator[Path]:
    """The job file, and every file that it names."""
    if isinstance(source, str | os.PathLike):
        yield from matching_files(source)
    for named in (files for party in job.parties.values() for files in party.files().values()):
        if not isinstance(named, dict) or by_type(named):
            yield from _paths(named)
