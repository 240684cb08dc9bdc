"""How much each labelled row counts, from the column that `data.sample_weight` names."""

import numpy as np

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.labels import Label
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys

_KEY = "data.sample_weight"


def read_weights(table: Table, keys: DataKeys, needed: np.ndarray) -> np.ndarray:
    """One for each row of the table. It may be empty, and is then 0, in the rows that `needed` does not mark."""
    name = str(keys.sample_weight)
    table.require([name], _KEY)
    weights = cells.as_numbers(table, name, cells.gap_words(keys), f", since {_KEY} names it").astype(np.float64)
    errors = table.locate.each(
        np.flatnonzero(weights < 0),
        lambda row: f"the weight {weights[row]:g} in column {name!r} is negative; give the row a weight of 0 or more",
    )
    errors += table.locate.each(
        np.flatnonzero(np.isnan(weights) & needed),
        lambda _: f"the weight in column {name!r} is empty; fill it in, or write 0 to leave the row out",
    )
    if errors:
        raise InputError(errors)
    return np.nan_to_num(weights)


def refuse_weightless(table: Table, keys: DataKeys, weights: np.ndarray) -> None:
    """`weights` are those of the rows that may train."""
    if len(weights) and not weights.any():
        raise InputError(
            f"{table.name}: every row to train on has the weight 0 in column {keys.sample_weight!r}; give some a "
            f"weight above 0, or name another column as {_KEY}"
        )


def without_weightless(label: Label, weights: np.ndarray) -> Label:
    """A row of weight 0 is one without a label, so that it neither trains, nor is measured, nor hides another."""
    if isinstance(label, Words):
        return Words(np.where(weights > 0, label.codes, -1), label.names)
    return np.where(weights > 0, label, np.nan)
