"""Turns a PyG `Data` into the tables that every other input arrives as."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.errors import InputError
from fedweave.settings.tables import Party


def is_data(source: Any) -> bool:
    return any(kind.__module__.startswith("torch_geometric.") for kind in type(source).__mro__)


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def _edges(data: Any, ids: pa.Array, party: Party) -> tuple[pa.Table, str | None]:
    source, target = _array(data.edge_index).astype(np.int64)
    if len(source) and not 0 <= min(source.min(), target.min()) <= max(source.max(), target.max()) < len(ids):
        raise InputError(f"edge_index names a node outside 0 to {len(ids) - 1}; list edges to others under `edges`")
    columns = {party.source[0]: ids.take(source), party.target[0]: ids.take(target)}
    weight = party.weight or ("edge_weight" if "edge_weight" in data else None)
    values = np.ones(len(source)) if data.edge_weight is None else _array(data.edge_weight).ravel()
    if len(values) != len(source):
        raise InputError(f"edge_weight must have one value for each of the {len(source)} edges")
    if weight:
        columns[weight] = values
    # PyG lists an undirected edge both ways; a table lists it once.
    adjacency = scipy.sparse.csr_array((values.astype(float), (source, target)), (len(ids), len(ids)))
    mirrored = not (adjacency != adjacency.T).nnz
    table = pa.table(columns)
    return (table.filter(source <= target) if mirrored and not party.directed else table), weight


def as_tables(party: Party, *, numeric: bool = False) -> Party:
    """Reads `x`, `y`, `edge_index`, `edge_weight`, the three masks, and ids from `n_id` or `node_id`."""
    data = party.nodes
    if hasattr(data, "node_types") or not data.num_nodes:
        raise InputError("nodes: expected a PyG Data with one type of node and at least one node")
    count = data.num_nodes
    for key in ("x", "y", "n_id", "node_id", "train_mask", "val_mask", "test_mask"):
        if key in data and np.shape(data[key])[:1] != (count,):
            raise InputError(f"nodes: {key} must have a row for each of the Data's {count} nodes")
    ids = pa.array(next((_array(data[key]) for key in ("n_id", "node_id") if key in data), np.arange(count)))
    columns: dict[str, Any] = {party.id[0]: ids}
    changes: dict[str, Any] = {"id": party.id[:1]}
    if data.x is not None and (data.x.is_sparse or data.x.is_sparse_csr):
        entries = data.x.to_sparse_coo().coalesce()
        rows, features = _array(entries.indices())
        changes["features"] = pa.table({"node": ids.take(rows), "feature": features, "value": _array(entries.values())})
    elif data.x is not None:
        columns |= {f"x{index}": column for index, column in enumerate(_array(data.x).reshape(count, -1).T)}
    if data.y is not None:
        labels = _array(data.y).reshape(count, -1).T
        names = party.label if len(party.label) == len(labels) else [f"y{index}" for index in range(len(labels))]
        # Integer classes count from 0, and -1 marks a node without a label.
        gaps = (labels == -1) & (not numeric and labels.dtype.kind == "i" and (labels == 0).any())
        columns |= {name: pa.array(label, mask=gap) for name, label, gap in zip(names, labels, gaps, strict=True)}
        changes["label"] = names
    masks = [name for name in ("train", "val", "test") if f"{name}_mask" in data]
    if masks:
        split = np.full(count, "", object)
        for name in masks:
            chosen = _array(data[f"{name}_mask"]).reshape(count, -1)[:, 0].astype(bool)
            if np.any(split[chosen] != ""):
                raise InputError(f"{name}_mask overlaps another mask; put each node in one split at most")
            split[chosen] = name
        columns[party.split] = pa.array(split, pa.string())
    if data.edge_index is not None:
        edges, changes["weight"] = _edges(data, ids, party)
        changes["edges"] = edges if party.edges is None else [edges, party.edges]
    return party.model_copy(update={**changes, "nodes": pa.table(columns)})
