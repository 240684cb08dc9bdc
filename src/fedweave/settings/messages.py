"""Turns pydantic's findings into messages that name the key and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError


def suggestion(word: str, choices: Iterable[str]) -> str:
    """ "; did you mean 'x'?" if a choice is close to the word, else nothing."""
    by_fold = {choice.casefold().strip(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold().strip(), by_fold, n=1)
    return f"; did you mean {by_fold[close[0]]!r}?" if close else ""


def _section_of(annotation: Any) -> type[BaseModel] | None:
    found = (kind for kind in (annotation, *get_args(annotation)) if isinstance(kind, type))
    return next((kind for kind in found if issubclass(kind, BaseModel)), None)


def _unknown_key(path: Sequence[str], root: type[BaseModel]) -> str:
    tables = {key: _section_of(field.annotation) for key, field in root.model_fields.items()}
    here = (tables.get(path[0]) if len(path) > 1 else None) or root
    for key, table in tables.items():
        if table and table is not here and path[-1] in table.model_fields:
            return f"unknown key here; it belongs under [{key}{'.NAME' if key == 'parties' else ''}]"
    if path[-1] in tables:
        return "unknown key here; it belongs at the top of the file, before the first [table]"
    return "unknown key" + (suggestion(path[-1], here.model_fields) or f"; use {', '.join(here.model_fields)}")


def explain(error: ValidationError, root: type[BaseModel]) -> Iterator[str]:
    for finding in error.errors():
        path = [str(part) for part in finding["loc"]]
        if finding["type"] == "extra_forbidden":
            cause = _unknown_key(path, root)
        elif finding["type"] == "missing":
            cause = "this key is required; add it"
        else:
            rule = finding["msg"].removeprefix("Value error, ").replace("Input should", "must")
            if finding["type"] == "model_type":
                rule = "must be a table of keys"
            cause = f"{rule}; found {finding['input']!r:.80}"
        yield f"{'.'.join(path)}: {cause}"


def apart(one: str | None, other: str | None, why: str) -> Iterator[str]:
    """The error for two settings that cannot go together. Each is None if it is not in use."""
    if one and other:
        yield f"{one} cannot go with {other}: {why}; remove one of them"


def when(holds: object, setting: str) -> str | None:
    return setting if holds else None


def refusals(setting: str, obstacles: Mapping[str, object]) -> Iterator[str]:
    """An error for each obstacle to this setting that holds."""
    return (f"{setting}: {obstacle}; remove one of the two" for obstacle, holds in obstacles.items() if holds)
