"""Reads the TOML files that users write, and finds the files that those name."""

import glob
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.errors import InputError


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
