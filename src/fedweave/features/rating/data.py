"""A table of ratings: who rated what, and how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fedweave.data import cells, digests
from fedweave.data.columns import Columns
from fedweave.data.edges import no_edges
from fedweave.data.outliers import FEW, Fences, name_outliers, own_fences
from fedweave.data.party import Known, PartyData, bounds_cells
from fedweave.data.splits import NONE, TEST, TRAIN, VAL, read_split
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.features.rating.settings import rating_column
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

SCALE = "scale of the ratings"
"""The fact that holds the lowest and the highest rating."""
_SHOWS_ITS_SCALE = 100
"""So many ratings need no model to tell what is usual."""


@dataclass(frozen=True)
class Named:
    """A column of ids."""

    codes: np.ndarray
    names: pa.Array
    digests: np.ndarray
    """Of each name. Roles and stored models know users and items by these."""

    @classmethod
    def of(cls, ids: pa.Array) -> "Named":
        encoded = ids.dictionary_encode()
        return cls(np.asarray(encoded.indices, np.int64), encoded.dictionary, digests.of_texts(encoded.dictionary))

    @property
    def ids(self) -> pa.Array:
        return self.names.take(self.codes)

    @property
    def by_row(self) -> np.ndarray:
        return self.digests[self.codes]


@dataclass(frozen=True)
class Ratings:
    users: Named
    items: Named
    values: np.ndarray
    """NaN in a row that only asks for a prediction."""

    @property
    def pairs(self) -> np.ndarray:
        return digests.of_pairs(self.users.by_row, self.items.by_row, directed=True)


def as_party(name: str, keys: Party, table: Table | None, ratings: Ratings, split: np.ndarray) -> PartyData:
    users = ratings.users.ids
    count = len(split)
    source = name if table is None else table.name
    names = frozenset(() if table is None else table.columns)
    return PartyData(
        name=name,
        keys=keys,
        source=source,
        ids=users,
        columns=Columns(count),
        labels=[ratings.values] if count else [],
        split=split,
        edges=no_edges(count),
        column_names=names,
        content=ratings,
        key_columns={"user": users, "item": ratings.items.ids},
    )


def without_ratings(name: str, keys: Party) -> PartyData:
    nobody = Named.of(pa.array([], pa.large_string()))
    return as_party(name, keys, None, Ratings(nobody, nobody, np.zeros(0)), np.zeros(0, np.int8))


def _held_out(job: Settings, ratings: Ratings, given: np.ndarray | None) -> np.ndarray:
    """By a lot that follows from the user and the item, so a row falls alike whichever party holds it."""
    rated = ~np.isnan(ratings.values)
    tests, validates = held_out_by_lot(job, ratings.users.by_row, ratings.items.by_row)
    split = np.where(rated, np.where(tests, TEST, TRAIN), NONE) if given is None else given
    if not np.any(rated & (split == VAL)):
        split = np.where(rated & (split == TRAIN) & validates, VAL, split)
    return split.astype(np.int8)


def _values(job: Settings, table: Table, keys: Party, *, labelled: bool) -> np.ndarray:
    column = rating_column(keys)
    if column not in table.columns and not labelled:
        return np.full(len(table), np.nan)
    table.require([column], "data.label")
    values = np.asarray(cells.as_numbers(table, column, cells.gap_words(keys), ", or leave the cell empty"), float)
    for name, (low, high) in job.privacy.bounds.items():
        if name != column:
            raise InputError(f"privacy.bounds: the ratings are in the column {column!r}, not {name!r}; name that")
        outside = np.flatnonzero((values < low) | (values > high))
        if len(outside):
            cause = f"is outside privacy.bounds, {low:g} to {high:g}; correct one of the two"
            raise InputError(table.locate.each(outside, lambda row, cause=cause: f"{values[row]:g} {cause}"))
    return values


def _on_the_scale(
    job: Settings, data: PartyData, table: Table, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData:
    """A row whose rating is off the scale only asks for a prediction."""
    values = data.content.values
    column = rating_column(data.keys)
    odd = off_the_scale(values, known.facts[SCALE] if known else None)
    # Leaving out a test row would flatter the model, and under an epsilon no rating may decide whether another trains.
    refused = odd & ((data.split == TEST) | bool(job.privacy.epsilon)) & labelled
    remedy = "correct it, list it under data.missing, or give the scale as privacy.bounds"
    problems.errors += name_outliers(table, column, values, refused, f"; {remedy}")
    effect = "so it counts as no rating" if bounds_cells(known) else "and this model takes it as it is"
    for message in name_outliers(table, column, values, odd & ~refused, f", {effect}; {remedy}"):
        problems.warn(message)
    if not (odd.any() and bounds_cells(known)):
        return data
    ratings = replace(data.content, values=np.where(odd, np.nan, values))
    return as_party(data.name, data.keys, table, ratings, np.where(odd, NONE, data.split).astype(np.int8))


def read_ratings(
    job: Settings, name: str, keys: Party, table: Table, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """Unless `labelled`, the ratings are optional, and none is held out."""
    before = len(problems.errors)
    ids = []
    given = None
    if len({keys.user, keys.item, rating_column(keys)}) < 3:
        problems.error("data.user, data.item and data.label must name three different columns")
    for key in ("user", "item"):
        with problems.gathering():
            column, errors = cells.as_ids(table, [getattr(keys, key)], f"data.{key}")
            ids.append(column)
            problems.errors += errors
    with problems.gathering():
        values = _values(job, table, keys, labelled=labelled)
    with problems.gathering():
        if labelled and keys.split != "split":
            table.require([keys.split], "data.split")
        given = read_split(table, keys.split) if keys.split in table.columns else None
    if not len(table):
        problems.error(f"{table.name}: has no rows; add some, or leave the party out")
    if len(problems.errors) > before:
        return None

    ratings = Ratings(Named.of(ids[0]), Named.of(ids[1]), values)
    rated = np.flatnonzero(~np.isnan(values))
    again = rated[digests.occurrence(ratings.pairs[rated]) > 0]
    if len(again):
        problems.warn(
            f"{table.locate(again[0])}: this user has rated this item before ({len(again):,} such rows); "
            "training takes the mean of such ratings"
        )
    if labelled:
        split = _held_out(job, ratings, given)
    else:
        split = np.where(np.isnan(values), NONE, TRAIN).astype(np.int8) if given is None else given
    data = as_party(name, keys, table, ratings, split)
    return data if job.privacy.bounds else _on_the_scale(job, data, table, problems, known, labelled=labelled)


def pooled(parties: list[PartyData]) -> PartyData:
    """A user at several parties becomes one."""
    each: list[Ratings] = [data.content for data in parties]
    users = pa.concat_arrays([one.users.ids for one in each])
    items = pa.concat_arrays([one.items.ids for one in each])
    ratings = Ratings(Named.of(users), Named.of(items), np.concatenate([one.values for one in each]))
    return as_party("pooled", parties[0].keys, None, ratings, np.concatenate([data.split for data in parties]))


def held_out_by_lot(job: Settings, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """`[2, count]`: whether each pair of digests tests and whether it validates, where no column says so."""
    lots = digests.lots(digests.of_pairs(users, items, directed=True), "rating split", job.seed)
    return np.stack([lots >= 1 - job.training.test, lots < job.training.validation])


def _around(low: float, high: float) -> Fences:
    """A party may have seen only the top of the scale, which may begin at zero."""
    margin = 2 * max(high - low, abs(low), abs(high))
    return Fences(low - margin, high + margin) if margin else Fences()


def off_the_scale(values: np.ndarray, trained: Sequence[float] | None = None) -> np.ndarray:
    """A mask. `trained` are the lowest and the highest rating that a model knows."""
    rated = np.sort(values[~np.isnan(values)])
    if trained and len(rated) < _SHOWS_ITS_SCALE:
        return _around(*trained).outside(values)
    odd = own_fences(rated).outside(values)
    if len(rated) >= 4 * FEW:
        low = rated[FEW - 1]
        high = rated[-FEW]
        # Stars crowd at the top of their scale, and counts of plays thin out.
        if low < high == rated[-max(2 * FEW, len(rated) // 50)]:
            odd |= _around(low, high).outside(values)
    return odd & Fences(*trained).outside(values) if trained else odd
