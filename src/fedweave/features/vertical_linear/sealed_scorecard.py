"""A scorecard on shares. Each owner learns its bins' shares of bad rows and its weights, which are its points."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.members import under
from fedweave.core.vertical.sealed.own import Own
from fedweave.core.vertical.session import Holding, Labels, require_rows
from fedweave.data.layout import Sizes
from fedweave.features.vertical_linear.evidence import (
    EVIDENCE,
    Coarse,
    Evidence,
    coarse_bins,
    evidence_of,
    fewest_in_bin,
    sums_learnt,
)
from fedweave.features.vertical_linear.on_shares import CONSTANT, SealedLinear, row_lengths
from fedweave.features.vertical_linear.points import SLOPE, scorecard
from fedweave.features.vertical_linear.weighted import SAMPLE_WEIGHT_BITS
from fedweave.mpc import Shared, decode, encode
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.linear import VECTOR_BITS
from fedweave.training.sealed.results import FINEST

WEIGHTS = "the weights of its own columns"
_GROUPS = "the numbers of bins"


def _holdings(own: Own | None) -> list[Holding]:
    return [Holding.of(*table) for table in own.tables] if own else []


def _prefix(number: int) -> str:
    """A pooled baseline has every party's table."""
    return f"table {number}/" if number else ""


def _mean(found: Evidence) -> np.ndarray:
    """Of each column's weights of evidence, over the training rows."""
    columns = found.coarse.columns
    return np.bincount(columns, found.sizes * found.weights) / np.maximum(np.bincount(columns, found.sizes), 1)


class SealedScorecard(SealedLinear):
    is_bent = False

    def _evidence(self, number: int) -> Evidence:
        return Evidence.from_arrays(under(self.kept, _prefix(number)))

    def blocks(self, own: Own) -> list[Any]:
        each = ((holding, self._evidence(number)) for number, holding in enumerate(_holdings(own)))
        return [found.matrix(holding) - _mean(found) for holding, found in each]

    def reach(self, block: Any) -> float:
        """Points must add up, so no row is shortened, nor a later one that joins the farthest bins of all columns."""
        return float(row_lengths(np.abs(block).max(axis=0, keepdims=True))[0]) or 1.0

    def rounding_bits(self, state: LoopState) -> int:
        return FINEST

    def _without_thin(self, sums: Shared, widths: list[int]) -> Shared:
        """A column with a group of a few training rows shows nothing, or the rest would give that group away."""
        mpc = self.mpc
        column = np.repeat(np.arange(len(widths)), widths)
        below = mpc.below(sums[0], [1, self.job.privacy.min_count], 64)
        alike = (column == column[:, None]).astype(np.uint64)
        thin = mpc.numbers(below[0] ^ below[1]).each(lambda part: part @ alike)
        return mpc.multiply(sums, mpc.numbers(mpc.below(thin, [1], 16)))

    def _counts(self, groups: np.ndarray | None, widths: list[int] | None) -> np.ndarray | None:
        """A member's `[3, groups]`: the training rows in each, and the weight of the bad ones and of all.

        `widths` are its columns' groups.
        """
        mpc = self.mpc
        told = mpc.announce(_GROUPS, widths)
        is_weighted = self.public.schema.labels.weighing is not None
        marks = None
        if self.labels:
            trains = np.isin(np.arange(self.count), self.labels.train)
            marks = np.stack([trains, trains & (self.labels.y[:, 0] == 1)])
            if self.labels.weights is not None:
                marks = np.vstack([trains, encode(marks[::-1] * self.labels.weights, SAMPLE_WEIGHT_BITS)])
        shared = mpc.share(self.holder, (2 + is_weighted, self.count), marks)
        found = None
        for party, own_widths in told.items():
            count = sum(own_widths)
            sums = mpc.zeros(len(shared), count)
            for rows in mpc.blocks(self.count, count):
                members = None
                if groups is not None and party == mpc.name:
                    members = np.zeros((count, rows.stop - rows.start), bool)
                    members[groups[rows].T, np.arange(members.shape[1])] = True
                (matrix,) = mpc.mask(mpc.share(party, (count, rows.stop - rows.start), members))
                sums = sums + mpc.matmul(matrix, shared[:, rows])
            opened = mpc.open(self._without_thin(sums, own_widths), [party], Kind.UPDATE, EVIDENCE)
            found = found if opened is None else opened
        if found is None:
            return None
        return np.vstack([found[0], decode(found[1:], SAMPLE_WEIGHT_BITS)]) if is_weighted else found[[0, 1, 0]]

    def _weigh_evidence(self, train_rows: int) -> None:
        """An owner does not know which rows train, so its bins hold as many more as the common rows are."""
        holdings = _holdings(self.own)
        job = self.job.changed(
            {"model.bin_rows": math.ceil(fewest_in_bin(self.job, train_rows) * self.count / train_rows)}
        )
        coarse: list[Coarse] = [coarse_bins(job, holding, self.holder) for holding in holdings]
        starts = np.cumsum([0, *(len(one.columns) for one in coarse)])
        groups = [np.zeros((self.count, 0), int)]
        for holding, one, start in zip(holdings, coarse, starts, strict=False):
            groups.append(one.of(holding.codes(one.bins)) + start)
            if self.link.name != self.holder:
                require_rows(self.job, self.link.name, train_rows, sums_learnt(one.columns))
        widths = [width for one in coarse for width in np.bincount(one.columns).tolist()]
        counts = self._counts(np.hstack(groups), widths) if self.own else self._counts(None, None)
        for number, (holding, one) in enumerate(zip(holdings, coarse, strict=True)):
            assert counts is not None
            own = counts[:, starts[number] : starts[number + 1]]
            self._keep_evidence(number, evidence_of(self.job, holding, one, own[0], own[1:]))

    def _keep_evidence(self, number: int, found: Evidence) -> None:
        self.kept |= {_prefix(number) + name: array for name, array in found.arrays().items()}

    def _drop_reversed(self) -> None:
        """A column without evidence adds nothing, whatever its shared weight, so no other role need know."""
        weights = self.kept["own weights"]
        for number, holding in enumerate(_holdings(self.own)):
            found = self._evidence(number)
            own, weights = np.split(weights, [len(found.coarse.kept)])
            self._keep_evidence(number, found.only(~found.reversed_by(self.job, holding, own)))

    def fit(self, config: TrainingConfig, sizes: Sizes) -> LoopState:
        self.progress("binning on shares", 0, 1)
        self._weigh_evidence(sizes.train)
        state = super().fit(config, sizes)
        widths = self.shape["widths"]
        weights = self.kept_share("weights", sum(widths.values()))
        ends = np.cumsum(list(widths.values()))
        for (party, width), end in zip(widths.items(), ends, strict=True):
            opened = self.mpc.open(weights[end - width : end], [party], Kind.UPDATE, WEIGHTS)
            if opened is not None:
                self.kept["own weights"] = decode(opened, VECTOR_BITS) * self.shape["gain"]
                self._drop_reversed()
        return state

    def train(self, labels: Labels | None) -> Curve | None:
        curve = super().train(labels)
        link = self.link
        if labels:
            for other in (party for party in self.members if party != link.name):
                link.send(other, Kind.UPDATE, SLOPE, {"values": self.kept["slope"]})
        elif self.own:
            self.kept["slope"] = link.recv(self.holder, SLOPE)["values"]
        return curve

    def explanation(self) -> Mapping[str, list[dict[str, Any]]]:
        weights = self.kept["own weights"]
        slope = self.kept["slope"].item()
        share = 1 / math.sqrt(self.shape["blocks"])
        cards = []
        for number, (holding, reach) in enumerate(zip(_holdings(self.own), self.kept["reaches"], strict=True)):
            found = self._evidence(number)
            own, weights = np.split(weights, [len(found.coarse.kept)])
            cards.append((holding, found, _mean(found), own[:, None] * share / reach))
        intercept = None
        if self.link.name == self.holder:
            intercept = self.kept["intercept"].item() + slope * (self.shape["base"][0] + CONSTANT * weights.item())
        return {"scorecard": scorecard(self.job.model, cards, slope, intercept)}
