"""The features of a network's nodes: a table for each type, and one matrix for them all."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.data.columns import Columns, read_columns
from fedweave.data.derived import is_derived
from fedweave.data.network import COUNTERPARTY, Network
from fedweave.data.party import Known, Part
from fedweave.data.purposes import feature_columns
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.tables import INDEX_COLUMN
from fedweave.errors import Problems
from fedweave.names import respelt
from fedweave.settings.tables import Party


def part_name(kind: str) -> str:
    return f"nodes.{kind}" if kind else "nodes"


def node_parts(
    network: Network, keys: Party, problems: Problems, known: Known | None, leave: Collection[str] = ()
) -> dict[str, Part]:
    """For each type but those to `leave`, by `part_name`. Derived columns are for the caller to add."""
    parts = {}
    for kind, nodes in network.types.items():
        name = part_name(kind)
        table = nodes.table
        columns = Columns(len(nodes.ids))
        if kind in leave or (not len(nodes.ids) and kind != COUNTERPARTY):
            continue
        source = table.name if table else "the edge tables"
        if known and name not in known.parts:
            problems.error(f"{source}: the model knows no nodes of the type {kind!r}; remove them, or train afresh")
            continue
        kinds = {one: how for one, how in known.parts[name].items() if not is_derived(one)} if known else None
        held = [one for one in table.columns if not INDEX_COLUMN.fullmatch(one)] if table else []
        held = list(respelt(held, kinds or ()).values())
        for absent in sorted((kinds or {}).keys() - set(held))[:20]:
            problems.error(f"{source}: {name} has no column {absent!r}, which the model was trained with; add it")
        if table:
            names = feature_columns(table, keys) if kinds is None else [one for one in held if one in kinds]
            columns = read_columns(table, names, keys, problems, kinds)
        parts[name] = Part(columns, np.ones(len(nodes.ids), bool))
    return parts


def _schemas(schema: Schema) -> dict[str, FeatureSchema]:
    return {name: schema.parts[name] for name in sorted(schema.parts) if name.partition(".")[0] == "nodes"}


def _is_marked(name: str, features: FeatureSchema) -> bool:
    """Whether a column of ones tells this type from the others. A type without features has only that."""
    return name != part_name("") and bool(features.kinds or features.listed)


def nodes_width(schema: Schema) -> int:
    return sum(features.width + _is_marked(name, features) for name, features in _schemas(schema).items())


def _encode(features: FeatureSchema, columns: Columns, dtype: str) -> Any:
    """Words, which sum to 1 in a row, are scaled up. They would else drown among the other types' columns."""
    x = features.encode(columns, dtype)
    words = len(features.sparse) + len(features.listed)
    if not words:
        return x
    gains = np.where(np.arange(features.width) < features.width - words, 1, np.sqrt(words)).astype(dtype)
    return x * gains if isinstance(x, np.ndarray) else scipy.sparse.csr_array(x * gains)


def encode_nodes(
    parts: Mapping[str, Part], network: Network, schema: Schema, dtype: str, first: Columns | None = None
) -> Any:
    """`[num_nodes, nodes_width(schema)]`, as a numpy array or a CSR matrix. Each type has its own columns.

    Args:
        first: the columns of the first type, if `schema.features` describes them. They add to the width.
    """
    starts = {part_name(kind): nodes.start for kind, nodes in network.types.items()}
    blocks = [(0, _encode(schema.features, first, dtype))] if first else []
    for name, features in _schemas(schema).items():
        if name not in parts or not parts[name].columns.count:
            blocks.append((0, np.zeros((0, features.width + _is_marked(name, features)), dtype)))
            continue
        blocks.append((starts[name], _encode(features, parts[name].columns, dtype)))
        if _is_marked(name, features):
            blocks.append((starts[name], np.ones((parts[name].columns.count, 1), dtype)))
    count = len(network.ids)
    if len(blocks) == 1 and blocks[0][1].shape[0] == count:
        return blocks[0][1]
    placed = []
    for start, block in blocks:
        entries = scipy.sparse.coo_array(block)
        placed.append(
            scipy.sparse.csr_array((entries.data, (entries.row + start, entries.col)), (count, block.shape[1]))
        )
    matrix = scipy.sparse.hstack(placed, "csr", dtype)
    return matrix.toarray() if 4 * matrix.nnz > count * matrix.shape[1] else matrix
