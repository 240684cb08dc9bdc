"""What is read of a party's rows only to describe them to its own people. No model reads it, and it is never sent."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fedweave.data.cells import Words


@dataclass(frozen=True)
class Asides:
    groups: Words | None = None
    """The column `report.by`."""
    times: np.ndarray | None = None
    """Each row's time or moment."""
    smiles: pa.Array | None = None
