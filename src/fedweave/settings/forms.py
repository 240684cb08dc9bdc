"""Which tables and models a task takes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

FILE_KEYS = ("nodes", "edges", "labels", "features", "pairs", "graphs", "table", "images", "ratings", "series")
LAYOUT_KEYS = ("encoding", "delimiter", "header_row", "sheet")
"""The keys of `[data]` that decide which columns a file turns out to have."""
NOTATION_KEYS = ("decimal", "dates")


def files_and_model(
    job: "Settings", *, one_of: Sequence[str], optional: Sequence[str] = (), models: Sequence[str]
) -> Iterator[str]:
    """Each party must name one of the tables in `one_of`, and none but those and the `optional` ones."""
    for name, party in job.parties.items():
        given = [key for key in FILE_KEYS if getattr(party, key) is not None]
        if not set(given) & set(one_of):
            instead = f", or {' or '.join(one_of[1:])}" if one_of[1:] else ""
            yield f"parties.{name}.{one_of[0]}: this key is required; add it{instead}"
        for key in (key for key in given if key not in (*one_of, *optional)):
            yield f"parties.{name}.{key}: {job.task} reads no such table; use {', '.join((*one_of, *optional))}"
    if job.model.built_in and job.model.name not in models:
        yield f"model.name: {job.model.name} cannot do {job.task}; use {', '.join(models)}"
