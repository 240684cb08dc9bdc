"""How each column of the parties' tables was understood."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fedweave.core.feature import Feature
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.derived import DERIVED, source_columns
from fedweave.data.labels import Label
from fedweave.data.layout import Layout, is_identifier
from fedweave.data.party import PartyData
from fedweave.data.picture_files import PICTURE
from fedweave.data.pictures import Pictures
from fedweave.data.tables import INDEX_COLUMN
from fedweave.names import folded, some
from fedweave.settings.section import as_list

_PARTS = {
    "id": "id",
    "split": "split",
    "source": "an edge's source",
    "target": "an edge's target",
    "weight": "an edge's weight",
    "owner": "the owner of an edge's end",
    "time": "time",
    "text": "text, as words",
    "smiles": "a molecule",
    "graph": "the graph that a row belongs to",
    "node_type": "a node's type",
    "edge_type": "an edge's type",
    "ignore": "ignored",
}


class Reading(NamedTuple):
    column: str
    part: str
    """What it was read as."""
    parties: list[str]
    values: str
    """Their range or some of them, and the gaps, over those parties."""


def _values(columns: list[Label]) -> str:
    """From each column, its distinct words or the ends of its range."""
    words = [one for one in columns if isinstance(one, Words)]
    if words:
        gaps = sum(int(np.sum(one.codes < 0)) for one in words)
        shown = some(sorted({name for one in words for name in one.names.to_pylist()}), 4)
    else:
        values = np.concatenate([np.asarray(one) for one in columns])
        gaps = int(np.isnan(values).sum())
        shown = f"{np.nanmin(values):.6g} to {np.nanmax(values):.6g}" if gaps < len(values) else ""
    return "; ".join(filter(None, [shown, f"{gaps:,} empty" if gaps else ""]))


def _features(columns: Columns) -> Iterator[tuple[str, str, Label | None]]:
    for name, kind in columns.kinds().items():
        if kind == "number":
            numbers = columns.numbers[name]
            yield name, "numbers", numbers.values if numbers.rows is None else np.append(numbers.values, 0)
        elif kind == "empty" or is_identifier(columns.categories[name]):
            yield name, "empty" if kind == "empty" else "ignored, as nearly unique text", None
        else:
            yield name, "categories", columns.categories[name]


def _of_one(data: PartyData) -> Iterator[tuple[str, str, Label | None]]:
    held = set(data.column_names)
    for name, label in zip(data.keys.label, data.labels, strict=False):
        if name in held:
            yield name, "label, as classes" if isinstance(label, Words) else "label, as numbers", label
    for columns in (data.columns, *(part.columns for part in data.parts.values())):
        yield from (found for found in _features(columns) if found[0] in held)
    yield from (
        (name, part, None) for key, part in _PARTS.items() for name in as_list(getattr(data.keys, key)) if name in held
    )


def _other(data: PartyData, name: str, layout: Layout) -> str:
    if isinstance(data.content, Pictures) and name == PICTURE:
        return "a picture"
    if data.keys.features is not None and name in ("node", "feature", "value"):
        return "part of the features table"
    return "the source of derived features" if name in source_columns(layout.facts.get(DERIVED, ())) else "no feature"


def readings(feature: Feature, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[Reading]:
    found: dict[tuple[str, str], dict[str, Label | None]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for party, data in parties.items():
        own = list(_of_one(data))
        rest = sorted(
            name for name in data.column_names - {name for name, _, _ in own} if not INDEX_COLUMN.fullmatch(name)
        )
        for name, part, values in [
            *own,
            *((name, feature.describe_column(data, name) or _other(data, name, layout), None) for name in rest),
        ]:
            found[spellings.setdefault(folded(name), name), part][party] = values
    for (name, part), held in found.items():
        columns = [one for one in held.values() if one is not None]
        yield Reading(name, part, list(held), _values(columns) if columns else "")
