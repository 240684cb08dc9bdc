"""Several parties' rows one after another, as one party would hold them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.data.cells import Words, positions
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.edges import no_edges
from fedweave.data.labels import Label
from fedweave.data.party import Part, PartyData


def _names(parts: Sequence[pa.Array]) -> pa.Array:
    return pa.concat_arrays([part.cast(pa.large_string()) for part in parts]).unique()


def stack_words(parts: Sequence[Words]) -> Words:
    names = _names([part.names for part in parts])
    return Words(np.concatenate([part.translate(positions(part.names, names), -1) for part in parts]), names)


def _numbers(parts: Sequence[Numbers], counts: Sequence[int]) -> Numbers:
    if all(part.rows is None for part in parts):
        return Numbers(np.concatenate([part.values for part in parts]))
    rows, values = zip(*(part.nonzero() for part in parts), strict=True)
    moved = [own + start for own, start in zip(rows, np.cumsum([0, *counts]), strict=False)]
    return Numbers(np.concatenate(values), np.concatenate(moved))


def stack_columns(parts: Sequence[Columns]) -> Columns:
    counts = [part.count for part in parts]
    whole = Columns(sum(counts))
    for name in parts[0].numbers:
        if all(name in part.numbers for part in parts):
            whole.numbers[name] = _numbers([part.numbers[name] for part in parts], counts)
    for name in parts[0].categories:
        if all(name in part.categories for part in parts):
            whole.categories[name] = stack_words([part.categories[name] for part in parts])
    listed = [part.listed for part in parts if part.listed]
    if listed:
        names = _names([one.names for one in listed])
        whole.listed = Listed(names, scipy.sparse.vstack([one.select(names.to_pylist()) for one in listed], "csc"))
    return whole


def stack_labels(parts: Sequence[Label]) -> Label:
    words = [part for part in parts if isinstance(part, Words)]
    return stack_words(words) if words else np.concatenate([np.asarray(part) for part in parts])


def stack(parties: Sequence[PartyData]) -> PartyData:
    """The rows, labels and parts. Edges and content are for the caller to join."""
    parts = {}
    for name in sorted({name for data in parties for name in data.parts}):
        held = [data.parts[name] for data in parties if name in data.parts]
        parts[name] = Part(stack_columns([one.columns for one in held]), np.concatenate([one.train for one in held]))
    ids = pa.concat_arrays([data.ids for data in parties])
    return replace(
        parties[0],
        name="pooled",
        ids=ids,
        columns=stack_columns([data.columns for data in parties]),
        labels=[stack_labels(column) for column in zip(*(data.labels for data in parties), strict=True)],
        split=np.concatenate([data.split for data in parties]),
        edges=no_edges(len(ids)),
        parts=parts,
        content=None,
        key_columns=None,
        files=None,
    )
