"""Reads features that are saved as JSON: a map from each node to its features."""

import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import limits
from fedweave.data.decoding import read_text
from fedweave.errors import InputError

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{])')
_MAP_OF_LISTS = re.compile(rb'\W*?\{\s*"[^"]*"\s*:\s*\[\s*[-\d]')
_FORM = 'JSON is read only as a features table, such as {"a1": [3, 17], "a2": [5]}'


def _start(path: Path) -> bytes:
    with limits.unpacked(path) as file:
        return file.read(4096)


def is_json(path: Path) -> bool:
    return bool(_JSON.match(_start(path))) or ".json" in map(str.lower, path.suffixes[-2:])


def maps_to_numbers(path: Path) -> bool:
    """Going by its first entry."""
    return bool(_MAP_OF_LISTS.match(_start(path)))


def _parsed(path: Path, encoding: str | None) -> dict[str, Any]:
    text = read_text(path, encoding).strip()
    if not (text.startswith("{") and text.endswith("}")):
        raise InputError(f"{path}: is cut short, or is no map from nodes to features; {_FORM}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error!s:.100}); {_FORM}") from None


def read_feature_map(path: Path, key: str, encoding: str | None) -> tuple[pa.Table, str]:
    """The long table, and in words what a node's entry is taken for."""
    if key != "features":
        raise InputError(f"{path}: {_FORM}; save this table as CSV or Parquet")
    entries = _parsed(path, encoding)
    kinds = set(map(type, entries.values()))
    try:
        if kinds not in ({list}, {dict}):
            raise TypeError
        sizes = np.fromiter(map(len, entries.values()), int)
        features = pa.array(list(chain.from_iterable(entries.values())))
        columns = {"node": pa.array(list(entries)).take(np.repeat(np.arange(len(sizes)), sizes)), "feature": features}
        if pa.types.is_nested(features.type):
            raise TypeError
        if kinds == {dict}:
            values = pa.array([value for entry in entries.values() for value in entry.values()]).cast(pa.float64())
            return pa.table(columns | {"value": values}), "values by feature"
    except (TypeError, OverflowError, pa.ArrowException):
        raise InputError(f"{path}: each node needs a list of features, or a map of numbers; {_FORM}") from None
    is_even = len(set(sizes.tolist())) == 1
    if pa.types.is_floating(features.type) and not is_even and np.any(np.asarray(features) % 1):
        raise InputError(f"{path}: its lists hold values and differ in length; give every node the same number")
    if not (is_even and (pa.types.is_floating(features.type) or _are_values(features, len(sizes)))):
        return pa.table(columns), "lists of the features that a node has"
    places = np.tile(np.arange(sizes[0]), len(sizes))
    return pa.table(columns | {"feature": places, "value": features}), "a vector of values for each node"


def _are_values(numbers: pa.Array, nodes: int) -> bool:
    """Of lists of one length. The ids of features are not negative, and few lists repeat one."""
    if not pa.types.is_integer(numbers.type):
        return False
    lists = np.sort(numbers.to_numpy(zero_copy_only=False).reshape(nodes, -1))
    return bool(lists.min() < 0 or np.mean(np.any(lists[:, 1:] == lists[:, :-1], axis=1)) > 0.5)
