"""Loads a user's own code, which a job names as `package.module:name`."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fedweave.errors import InputError


def imported(name: str, key: str = "model.name") -> Callable[..., Any]:
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(
            f"{key}: cannot load {name} ({type(error).__name__}: {error}); install the module, "
            "or put it in the working folder"
        ) from error
