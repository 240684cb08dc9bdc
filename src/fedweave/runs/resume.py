"""What must be the same when a stopped run goes on."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data.cells import Words
from fedweave.data.party import PartyData
from fedweave.job import Job
from fedweave.store.model import StoredModel

_FREE = ("training.device", "training.threads", "training.checkpoint_every", "federation.", "report.")
"""Keys that do not change what is computed."""


def settings_identity(job: Job, previous: StoredModel | None) -> dict[str, Any]:
    keys: dict[str, Any] = {"the list of parties": list(job.parties), "--from": previous and previous.version()}
    for name, value in job.settings().items():
        keys |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return {name: value for name, value in keys.items() if not name.startswith(_FREE)}


def _contents(data: PartyData) -> Iterator[Any]:
    columns, edges, cross = data.columns, data.edges.adjacency, data.edges.cross
    yield from (data.keys.positive, data.ids, data.split, edges.indptr, edges.indices, edges.data)
    yield from (cross.own, cross.far, cross.outgoing, cross.weight, cross.far_ids, cross.far_owner)
    for name in sorted(columns.numbers):
        yield from (name, columns.numbers[name].rows, columns.numbers[name].values)
    for column in [*(columns.categories[name] for name in sorted(columns.categories)), *data.labels]:
        yield from (column.codes, column.names) if isinstance(column, Words) else (column,)
    if listed := columns.listed:
        yield from (listed.names, listed.matrix.indptr, listed.matrix.indices, listed.matrix.data)


def data_identity(data: PartyData) -> dict[str, str]:
    """A digest of the tables as they were understood. It stays on the machine that holds them."""
    digest = hashlib.sha256()
    for part in _contents(data):
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(json.dumps(part.to_pylist() if isinstance(part, pa.Array) else part).encode())
    return {f"the data of {data.name}": digest.hexdigest()}
