"""Reads the TOML files that users write, and finds the files that those name."""

import glob
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.errors import InputError

_PASTED = {
    "[\u00a0\u2000-\u200b\u202f\u3000]": "that line has a no-break space or the like; type a plain space in its place",
    "[\u201c-\u201e\u2018\u2019]": 'that line has curly quotes; type plain ones, as in "text"',
    "[\uff01-\uff5e]": "that line has full-width characters; type plain ones",
    "^```": "that line is the fence of a code block; remove it",
}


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


def _pasted(error: tomllib.TOMLDecodeError, text: str) -> str:
    """What to do about the error's line, in which a character may be invisible or look like another."""
    place = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    return next((remedy for marks, remedy in _PASTED.items() if re.search(marks, line)), "mend it there")


def read_toml(path: Path, what: str, command: str) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"{path}: cannot read the {what} ({error.strerror}); check the path, or write one with `{command}`"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not a TOML file ({error}); {_pasted(error, text)}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not a TOML file in UTF-8 ({error}); mend it there") from None
