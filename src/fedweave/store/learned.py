"""`learned_edges.csv`: the graph that attention found, as an edge table that a job can read."""

from pathlib import Path

import pyarrow as pa
from torch import Tensor

from fedweave.store.predictions import write_csv


def write_learned_edges(path: Path, ids: pa.Array, edge_index: Tensor, weight: Tensor) -> None:
    """`dst` attends to `src` with `weight`."""
    source, target = edge_index.cpu().numpy()
    write_csv(pa.table({"src": ids.take(source), "dst": ids.take(target), "weight": weight.cpu().numpy()}), path)
