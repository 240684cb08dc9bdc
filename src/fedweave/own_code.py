"""Finds and loads a user's own code, which a job names as `package.module:name`, or as a package registers it."""

import importlib
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from fedweave.errors import InputError


def registered(group: str) -> dict[str, str]:
    """By name, the code of the installed packages' entry points in `fedweave.GROUP`. Nothing is imported."""
    found: dict[str, str] = {}
    for point in metadata.entry_points(group=f"fedweave.{group}"):
        code = f"{point.module}:{point.attr}"
        other = found.setdefault(point.name, code)
        if other != code:
            raise InputError(f"{point.name!r} is registered as both {other} and {code}; name one of those in its place")
    return found


def code_of(name: str, group: str, built_in: tuple[str, ...] = ()) -> str:
    """A built-in name as it is, and any other as `package.module:name`. For a validator: raises `ValueError`."""
    if name in built_in or ":" in name:
        return name
    known = registered(group)
    if name not in known:
        choices = f"one of {', '.join([*built_in, *known])}, or " if built_in or known else "a registered name, or "
        raise ValueError(f"must be {choices}package.module:name")
    return known[name]


def imported(name: str | Callable[..., Any], key: str = "model.name") -> Callable[..., Any]:
    if not isinstance(name, str):
        return name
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


def made(name: str, key: str, base: type, *arguments: Any, **options: Any) -> Any:
    """An instance of a user's class, which must be of this public base class."""
    try:
        instance = imported(name, key)(*arguments, **options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{key}: cannot make {name} ({error}); mend it, or its options") from None
    if not isinstance(instance, base):
        raise InputError(f"{key}: {name} is not a subclass of fedweave.extend.{base.__name__}; make it one")
    return instance
