"""A linear model over the columns of several parties, propagated along all their edges. Its weights stay shared."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.core.vertical.sealed.own import Own, mean_over_all_edges
from fedweave.core.vertical.sealed.part import SealedPart
from fedweave.core.vertical.session import Labels
from fedweave.data.columns import dense
from fedweave.data.layout import Sizes
from fedweave.features.vertical_linear.calibration import Calibration, loss_on
from fedweave.mpc import Shared, concatenate, encode
from fedweave.mpc.edges import added
from fedweave.mpc.functions import FRACTION
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.dense import DenseInputs, solve_on_sample
from fedweave.training.sealed.linear import VECTOR_BITS, Inputs, Lsqr, Solution, own_targets
from fedweave.training.sealed.objective import SealedObjective
from fedweave.training.sealed.propagation import Propagated, SparseInputs, propagated
from fedweave.training.sealed.sample import Sample
from fedweave.training.sealed.shared_columns import shared_labels
from fedweave.training.sealed.table import sample_limits

_WIDTHS = "the numbers of inputs, and whether they are words"
CONSTANT = 0.1
_MOST_VALIDATED = 2**13
_GAIN_BITS = 8
_LONGEST = 3
"""Times the median, a row of a member's standardised columns. A longer one is shortened."""


def row_lengths(block: Any) -> np.ndarray:
    return np.sqrt((block * block).sum(axis=1))


class SealedLinear(SealedPart):
    is_bent = True
    """Whether the holder's calibration may bend the margin."""

    def blocks(self, own: Own) -> list[Any]:
        return own.blocks()

    def reach(self, block: Any) -> float:
        """The length to which a longer row of the block is shortened."""
        lengths = row_lengths(block)
        return float(min(lengths.max(), _LONGEST * np.median(lengths) or np.inf)) or 1.0

    def _design(self, own: Own) -> Any:
        """CSR, `[rows, own inputs]`. The members' rows together are no longer than 1, but for the holder's constant."""
        share = 1 / math.sqrt(self.shape["blocks"] or 1)
        pairs = zip(self.blocks(own), self.kept["reaches"], strict=True)
        blocks = [scipy.sparse.diags_array(share / np.maximum(row_lengths(one), reach)) @ one for one, reach in pairs]
        blocks.append(np.full((self.count, int(self.link.name == self.holder)), CONSTANT))
        return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr")

    def _dense(self, design: Any, rows: slice) -> Shared:
        own = None if design is None else encode(dense(design[rows]).T, VECTOR_BITS)
        shapes = {party: (width, rows.stop - rows.start) for party, width in self.shape["widths"].items()}
        return concatenate(self.mpc.share_each(shapes, own))

    def _sparse(self, design: Any) -> Inputs:
        mpc = self.mpc
        widths = self.shape["widths"]
        shape = self.count, sum(widths.values())
        entries = None
        if design is not None:
            own = design.tocoo()
            start = sum(widths[party] for party in mpc.parties[: mpc.parties.index(mpc.name)])
            entries = scipy.sparse.coo_array((own.data, (own.row, own.col + start)), shape)
        sizes = dict.fromkeys(mpc.parties, self.count)
        return SparseInputs(mpc, entries, shape, sizes, added, lambda x: [x] * len(sizes))

    def _on_sample(self, config: TrainingConfig, sizes: Sizes, design: Any) -> Solution:
        width = sum(self.shape["widths"].values())
        sample = Sample.of({self.holder: sizes}, *sample_limits(width), config.privacy.min_count)
        select, y, weights = self.draw(sample)
        inputs = select(self._dense(design, slice(0, self.count)))
        return solve_on_sample(self.mpc, config, sample, inputs, y, weights, self.progress, self.saved_shares())

    def _on_all_rows(self, config: TrainingConfig, sizes: Sizes, design: Any, steps: int) -> Solution:
        mpc = self.mpc
        inputs = self._sparse(design)
        if steps:
            inputs = Propagated(
                mpc, inputs, mean_over_all_edges(mpc, self.count, self.own, loops_at=self.holder), steps
            )
        labels = self.labels
        own = None
        if labels:
            trains = np.isin(np.arange(self.count), labels.train)
            own = own_targets(
                config, labels.y, trains if labels.weights is None else trains * labels.weights, sizes.train
            )
        shared = mpc.share(self.holder, (2, SealedObjective.of(config).outputs, self.count), own)
        held_out = {self.holder: sizes.model_copy(update={"train": 0})}
        sample = Sample.of(held_out, 0, _MOST_VALIDATED, config.privacy.min_count)
        validation = None
        if sample.val_rows:
            select, y, weights = self.draw(sample)
            validation = shared_labels(mpc, config, sample, y, weights), select
        solver = Lsqr(mpc, config, inputs, mpc.mask(shared[0])[0], shared[1], sizes.train, validation)
        return solver.solve(self.progress, self.saved_shares())

    def fit(self, config: TrainingConfig, sizes: Sizes) -> LoopState:
        self.progress("sharing the columns", 0, 1)
        own = None
        if self.own:
            blocks = self.blocks(self.own)
            self.kept["reaches"] = np.array([self.reach(block) for block in blocks])
            width = sum(block.shape[1] for block in blocks) + (self.link.name == self.holder)
            own = [width, len(blocks), any(map(scipy.sparse.issparse, blocks))]
        told = self.mpc.announce(_WIDTHS, own)
        self.shape["widths"] = {party: one[0] for party, one in told.items()}
        self.shape["blocks"] = sum(one[1] for one in told.values())
        self.shape["words"] = any(one[2] for one in told.values())
        design = self._design(self.own) if self.own else None
        steps = config.model.propagation if self.on_graph else 0
        if steps or self.shape["words"]:
            solution = self._on_all_rows(config, sizes, design, steps)
        else:
            solution = self._on_sample(config, sizes, design)
        self.keep_share("weights", solution.weights)
        self.shape |= {"gain": solution.gain, "steps": steps if solution.form else 0}
        return solution.state

    def margins(self, own: Own | None) -> Shared:
        mpc = self.mpc
        width = sum(self.shape["widths"].values())
        weights = self.kept_share("weights", len(self.shape["base"]), width)[None]
        design = self._design(own) if own else None
        if self.shape["words"]:
            scores = self._sparse(design).scores(weights, exact=True)[0]
        else:
            inputs = (DenseInputs(mpc, self._dense(design, rows)) for rows in mpc.blocks(self.count, width))
            scores = concatenate([one.scores(weights, exact=True)[0] for one in inputs], 1)
        steps = self.shape["steps"]
        mean = mean_over_all_edges(mpc, self.count, own, loops_at=self.holder) if steps else None
        scaled = propagated(mpc, mean, scores, steps, exact=True) * encode(self.shape["gain"], _GAIN_BITS)
        return mpc.rescale(scaled, VECTOR_BITS + _GAIN_BITS - FRACTION, exact=True)

    def train(self, labels: Labels | None) -> Curve | None:
        """The holder then calibrates the rounded margins of classes on its own labels."""
        curve = super().train(labels)
        margins = self.results()
        config = self.config
        if labels and config and margins is not None and config.task.has_classes:
            rows = np.concatenate([labels.train, labels.val])
            loss = loss_on(config.task, labels.y[rows])
            scores = np.ascontiguousarray(margins.T[rows])
            self.kept |= vars(Calibration.fit(scores, loss, bent=self.is_bent, rising=bool(config.model.monotone)))
        return curve

    def calibrated(self, margins: np.ndarray) -> np.ndarray:
        return Calibration.from_arrays(self.kept)(margins.T).T if "bends" in self.kept else margins
