"""Prediction with a learner's layer of format 1, which leaves a shared row out of its own score."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fedweave.features.transfer import model
from fedweave.features.transfer.learner import Learner, in_rows

_DIGEST_BYTES = 16
_SAME_CODE = 1e-6


class FirstFormatLearner(Learner):
    def probabilities_from(self, stored: Mapping[str, np.ndarray], keys: pa.Array, codes: np.ndarray) -> np.ndarray:
        smoother = model.part_from(model.Smoother, stored)
        penalty = float(stored["penalty"][0])
        self.load({**stored, "reader": smoother.weights(np.eye(codes.shape[1]), penalty)})
        scores = self._scores(codes)

        places = {digest.tobytes(): place for place, digest in enumerate(stored["digests"])}
        digests = (hashlib.blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest() for key in keys.to_pylist())
        shared = np.array([places.get(digest, -1) for digest in digests], int)
        unchanged = np.abs(codes - stored["codes"][shared]).max(axis=1) < _SAME_CODE
        rows = np.flatnonzero((shared >= 0) & unchanged)
        targets = in_rows(self.key.from_array(stored["targets"]), self.lanes)
        weights, own = smoother.left_out(stored["codes"][shared[rows]], penalty)
        left_out = self._left_out(self.sums, [targets[place] for place in shared[rows]], weights, own)
        for row, one in zip(rows, left_out, strict=True):
            scores[row] = one
        return self._ask(scores, np.zeros(0, int))
