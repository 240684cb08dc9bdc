"""Codes among the numbers of a column that stand for no quantity, as -9 for "no record" does.

Each is a gap among the numbers, and a category of a further column. So every model can tell the codes apart.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.tables import Table
from fedweave.names import folded
from fedweave.settings.tables import DataKeys

_SUFFIX = " (special code)"


def code_column(name: str) -> str:
    return name + _SUFFIX


def is_code_column(name: str) -> bool:
    return name.endswith(_SUFFIX)


def special_codes(keys: DataKeys, name: str) -> list[str]:
    if isinstance(keys.special, list):
        return keys.special
    return next((codes for column, codes in keys.special.items() if folded(column) == folded(name)), [])


def with_codes_as_gaps(keys: DataKeys, name: str) -> DataKeys:
    codes = special_codes(keys, name)
    return keys.model_copy(update={"missing": [*cells.gap_words(keys), *codes]}) if codes else keys


def _plain(code: str) -> str:
    return f"{float(code):.15g}" if re.match(cells.NUMBER, code) else code


def read_codes(table: Table, name: str, codes: Sequence[str], gaps: Sequence[str]) -> Words:
    """Each row's code, with a gap where it has none. `-9.0` is `-9`."""
    names = list(dict.fromkeys(map(_plain, codes)))
    values = cells.quick_numbers(table, name)
    places = np.full(len(table), -1)
    if values is None:
        words = cells.as_plain_words(table, name, [gap for gap in gaps if gap not in codes])
        places = words.translate(cells.positions(words.names, pa.array(names, words.names.type)), -1)
        values = words.translate(cells.word_values(words), np.nan)
    for place, code in enumerate(names):
        if re.match(cells.NUMBER, code):
            places[values == float(code)] = place
    held, places = np.unique(np.append(places, -1), return_inverse=True)
    return Words(places[:-1] - 1, pa.array([names[place] for place in held[1:]], pa.large_string()))
