"""Guesses a job from a folder with a table of users, items and ratings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedweave.data.splits import looks_like_split
from fedweave.data.surveys.base import Survey, Surveyor, distinct_cells, find_tables, is_unique, name_words, with_word
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError
from fedweave.features.rating.settings import RatingSpec
from fedweave.settings.tables import Party

_WORDS = {
    "user": ("user", "userid", "uid", "customer", "reviewer", "member", "reader", "viewer"),
    "item": ("item", "itemid", "iid", "movie", "movieid", "film", "product", "book", "isbn", "song", "asin", "title"),
    "label": ("rating", "stars", "score"),
}
_USUAL = {"user": "user", "item": "item", "label": "rating"}
_MOST_COLUMNS = 6
"""Unasked, a wider table is taken for rows with features."""


def _columns(table: Table, given: Party, *, asked: bool) -> dict[str, str] | None:
    named = {"user": given.user, "item": given.item, "label": given.label[0]}
    found = {key: name for key, name in named.items() if key in given.model_fields_set and name in table.columns}
    for key in ("label", "user", "item"):
        free = [name for name in table.columns if name not in found.values()]
        names = sorted(
            with_word(free, _WORDS[key]), key=lambda name: name != _USUAL[key] and "id" not in name_words(name)
        )
        found |= {key: names[0]} if names and key not in found else {}
    if asked:
        free = [name for name in table.columns if name not in found.values() and not INDEX_COLUMN.fullmatch(name)]
        found |= dict(zip([key for key in _WORDS if key not in found], free, strict=False))
    if len(found) < len(_WORDS):
        return None
    is_sure = asked or found == _USUAL
    if not is_sure and (
        len(table.columns) > _MOST_COLUMNS or any(is_unique(table, found[key]) for key in ("user", "item"))
    ):
        return None
    return found if asked or found["label"] == "label" or "label" not in table.columns else None


class RatingTable(Surveyor):
    tasks = RatingSpec.tasks
    rank = 20
    reads_ratings = True
    shows_defaults = False

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        try:
            tables = sorted(find_tables(folder, given), key=lambda one: not one.is_called(("ratings", "rating")))
        except InputError:
            if task:
                raise
            return None
        for found in tables:
            keys = _columns(found.table, given, asked=bool(task))
            if keys:
                break
        else:
            if task:
                raise InputError(f"{folder}: no table has columns for a user, an item and a rating; put one in it")
            return None
        rest = [name for name in found.table.columns if name not in keys.values()]
        splits = [
            name for name in rest if looks_like_split(filter(None, distinct_cells(found.table, name)[:9].to_pylist()))
        ]
        notes = [f"Each row is one {keys['user']!r} rating one {keys['item']!r}, in the column {keys['label']!r}."]
        notes += [f"{other.paths[0]} is left out: rating reads one table" for other in tables if other is not found]
        if len(found.paths) > 1 and not splits:
            notes.append(
                f"{folder}: {len(found.paths)} files are read as the ratings; mark test rows in a split column"
            )
        keys = {key: keys[key] for key in _WORDS} | ({"split": splits[0]} if splits else {})
        return Survey({"ratings": found.paths}, "rating", keys, list(found.table.columns), notes=notes)

    def usual_keys(self, task: str, *, has_edges: bool) -> dict[str, Any]:
        return {"split": "split"}


SURVEYORS = (RatingTable(),)
