"""Each of the holder's columns' part in the margin of a linear model or a scorecard."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.attribution.base import OTHER_PARTIES, Attributing, Attribution, Output
from fedweave.core.vertical.members import under
from fedweave.core.vertical.parts import Additive, prefix_for
from fedweave.core.vertical.sealed.reasons import Asked, ReasonedPart
from fedweave.core.vertical.session import Holding
from fedweave.data.columns import dense
from fedweave.data.party import PartyData
from fedweave.features.vertical_linear.evidence import Evidence
from fedweave.features.vertical_linear.least_squares import Fenced
from fedweave.features.vertical_linear.on_shares import CONSTANT, SealedLinear
from fedweave.features.vertical_linear.roles import Linear
from fedweave.features.vertical_linear.sealed_scorecard import _mean
from fedweave.mpc import Shared, concatenate, encode
from fedweave.mpc.base import inner
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.linear import VECTOR_BITS
from fedweave.training.sealed.propagation import staying
from fedweave.training.sealed.reasons import Picked

_WORDS = "(its sparse features)"
_GAIN_BITS = 8


class ReasonedLinear(ReasonedPart, SealedLinear):
    """The holder's columns count as far as its own edges leave them at a row. The rest of a margin is the others'."""

    def input_names(self) -> Sequence[str]:
        assert self.own
        names = []
        for _, features, _ in self.own.tables:
            names += [*features.numbers, *(name for name, one in features.numbers.items() if one.has_gaps)]
            names += [name for name, words in features.categories.items() for _ in words]
            names += [_WORDS] * (len(features.sparse) + len(features.listed))
        return names

    def parts(self, picked: Picked, asked: Asked | None) -> tuple[Shared, int]:
        mpc = self.mpc
        widths = self.shape["widths"]
        width = widths[self.holder] - 1
        start = sum(list(widths.values())[: list(widths).index(self.holder)])
        weights = self.kept_share("weights", sum(widths.values()))[start : start + width]
        weights = mpc.rescale(
            weights * encode(self.shape["gain"], _GAIN_BITS), _GAIN_BITS + VECTOR_BITS // 2, exact=True
        )
        # What is left takes each own input away from the margin, so that is a term of its own, under the others' name.
        inputs = np.append(np.arange(width), np.full(width + 1, -1))
        by_name = self.by_name(inputs, len(inputs), asked)
        terms = concatenate([weights, -weights, mpc.public([2 ** (VECTOR_BITS // 2)])])
        named = mpc.multiply(by_name, terms[None])
        (factors,) = mpc.mask(concatenate([named[:, :width] + named[:, width:-1], named[:, -1:]], 1))
        margins = self.results()
        design = self._design(self.own) if asked and self.own else None
        shares = staying(self.own.adjacency().sum(axis=1), self.shape["steps"]) if self.own else np.zeros(0)
        pieces = []
        for block in mpc.blocks(picked.count, width + 1):
            own = None
            if asked and margins is not None and design is not None:
                rows = asked.places[block]
                stays = dense(design[rows])[:, :width] * shares[rows, None]
                own = encode(np.column_stack([stays, margins[0, rows]]), VECTOR_BITS)
            (values,) = mpc.mask(mpc.share(self.holder, (block.stop - block.start, width + 1), own))
            pieces.append(mpc.product(factors, values, inner))
        return concatenate(pieces, 1), VECTOR_BITS + VECTOR_BITS // 2


class AdditiveLinear(Linear, Additive):
    """Under Paillier the holder has its own weights, and the sum of the others' scores. No bend changes their order."""

    def margin_parts(self, places: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        parts = defaultdict[str, np.ndarray](lambda: np.zeros(len(places)))
        for part in self._parts:
            holding = part.holding.at(places)
            encoding = part.encoding
            assert isinstance(encoding, Fenced)
            terms = (encoding.matrix(holding.numbers, holding.categories) - part.mean) * part.weights[:, 0]
            numbers = [*holding.features.numbers, *holding.features.sparse]
            categories = list(holding.features.categories)
            names = [
                *numbers,
                *(numbers[one] for one in encoding.flagged),
                *(categories[one] for one, _ in encoding.hot),
            ]
            for name, term in zip(names, terms.T, strict=True):
                parts[name] += term
        if self._session.others:
            parts[OTHER_PARTIES] = self._summed()[places, 0] - sum(parts.values())
        return list(parts), self._calibration.slope.item() * np.column_stack(list(parts.values()))


def _on_shares(arrays: Mapping[str, np.ndarray], found: Evidence) -> tuple[np.ndarray, np.ndarray, float]:
    shape = json.loads(arrays["shape"].tobytes())
    *weights, constant = arrays["own weights"]
    scaled = np.array(weights) / math.sqrt(shape["blocks"]) / arrays["reaches"][0]
    return _mean(found), scaled, shape["base"][0] + CONSTANT * constant


class ScorecardAttribution(Attributing):
    """The holder knows the points of its own columns, and what is left of a score is the others'."""

    def attribution(
        self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel, rows: np.ndarray, column: int
    ) -> Attribution | None:
        arrays = under(model.own, prefix_for(model.party))
        if not config.model.scorecard or "intercept" not in arrays:
            return None
        features = config.schema.features
        slope = arrays["slope"].item()
        base = arrays["intercept"].item()
        names = []
        parts = np.zeros((len(rows), 0))
        if "evidence" in arrays:
            found = Evidence.from_arrays(arrays)
            if "own weights" in arrays:
                means, weights, start = _on_shares(arrays, found)
                base += slope * start
            else:
                means = arrays["mean"]
                weights = arrays["weights"][:, 0]
            every = [*features.numbers, *features.sparse, *features.categories]
            names = [every[place] for place in found.coarse.kept if place < len(every)]
            parts = (slope * weights * (found.matrix(Holding.of(data, features, rows)) - means))[:, : len(names)]
        own = Output.of(config, 1, column).attribution(names, parts, base)
        return replace(own, rest=OTHER_PARTIES) if len(model.parties) > 1 else own
