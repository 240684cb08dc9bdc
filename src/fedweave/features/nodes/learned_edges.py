"""`learned_edges.csv`: the graph that attention found, as an edge table that a job can read."""

import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from fedweave.data.cells import ID_JOINER


def _id_columns(ids: pa.Array) -> dict[str, pa.Array]:
    """By the suffix of their names: one column, or a numbered one for each part of a compound id."""
    parts = pc.split_pattern(ids, ID_JOINER)
    counts = pc.unique(pc.list_value_length(parts)).to_pylist()
    if len(counts) != 1 or counts == [1]:
        return {"": ids}
    return {f"_{index + 1}": pc.list_element(parts, index) for index in range(counts[0])}


def learned_edges(ids: pa.Array, edge_index: Tensor, weight: Tensor) -> pa.Table:
    """`dst` attends to `src` with `weight`."""
    columns = _id_columns(ids)
    ends = zip(("src", "dst"), edge_index.cpu().numpy(), strict=True)
    table = {end + suffix: column.take(rows) for end, rows in ends for suffix, column in columns.items()}
    return pa.table(table | {"weight": weight.cpu().numpy()})
