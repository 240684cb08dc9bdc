"""Features are a dense or a sparse matrix, by how many of them are zero."""

from typing import Any

import numpy as np
import scipy.sparse


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
