"""What is read of a party's rows only to describe them to its own people. No model reads it, and it is never sent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data.cells import Words


@dataclass(frozen=True)
class Asides:
    groups: Words | None = None
    """The column `report.by`."""
    times: np.ndarray | None = None
    """Each row's time or moment."""
    is_dated: bool = False
    """Whether those are days since 1970."""
    smiles: pa.Array | None = None
    reread: Callable[[Any], Any] | None = None
    """Reads the rows once more under a model's `Known`, where far-out numbers of edges may have been bounded."""
