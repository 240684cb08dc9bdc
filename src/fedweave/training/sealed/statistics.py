"""What a sealed model must know of its columns and labels. It is found on shares, and only coarse values are opened."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived
from fedweave.data.evening import without_rare_weights
from fedweave.data.layout import Layout
from fedweave.data.masses import MOST_REPEATS
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Scaling, Schema
from fedweave.data.statistics import TrainingRows, class_schema, training_weights
from fedweave.data.weighing import told_weighing, weighed_classes
from fedweave.data.weights import log_weights
from fedweave.mpc import Mpc, Shared, encode
from fedweave.mpc.quantiles import EDGES, bin_edges, own_counter
from fedweave.trees.bins import Bins, ColumnValues, ordered_keys, values_of_keys

PRIOR = "the labels' coarse mean and scale"
SPARSE = "whether a wide table is mostly zeros"
WEIGHT = "the edges' typical weight, to a factor of two"
WIDE = 200
"""Columns of numbers."""
UNSCALED = Scaling(mean=0, deviation=1)
"""A sealed model reads ranks, so no column's mean or deviation is needed."""
_SHARES = (1 / (1 + np.exp(-np.arange(-96, 97) / 8))).astype(np.float32)
"""The values that a class's share can take."""
_SHARE_BITS = 24
_OCTAVES = 128


def _rows(layout: Layout) -> int:
    return sum(sizes.train for sizes in layout.sizes.values())


def _passed(mpc: Mpc, differences: Shared, topic: str) -> np.ndarray:
    """Opens how many along the first axis are not negative."""
    return mpc.publish(mpc.numbers(~mpc.below(differences, [0], 64)[0]).sum(0), topic)


def number_cuts(
    mpc: Mpc,
    columns: Sequence[np.ndarray] | None,
    count: int,
    rows: int,
    bins: int,
    least: int,
    times: np.ndarray | None = None,
) -> list[np.ndarray]:
    """For `count` columns, of which the parties together hold at most `rows` values each. NaN is a gap.

    Args:
        times: how often each row is repeated.
    """
    keys = None if columns is None else [ordered_keys(values[~np.isnan(values)]) for values in columns]
    repeated = None if times is None else [times[~np.isnan(values)] for values in columns or ()]
    counter = own_counter(mpc, keys, count, rows if times is None else rows * MOST_REPEATS, repeated)
    return [values_of_keys(edges) for edges in bin_edges(mpc, counter, bins, least)]


def at_least(mpc: Mpc, own: np.ndarray | None, count: int, least: int) -> np.ndarray:
    """Which of the parties' summed counts are large enough for a bin."""
    return _passed(mpc, mpc.total((count,), own)[None] - least, EDGES) > 0


def sealed_bins(
    mpc: Mpc, train: ColumnValues, rows: int, bins: int, least: int, *, categories: int, times: np.ndarray | None = None
) -> Bins:
    """`train` has no rows at the coordinator. At most `categories` of one column get a bin."""
    is_party = mpc.name in mpc.parties
    cuts = number_cuts(mpc, train.numbers if is_party else None, len(train.numbers), rows, bins, least, times)
    sizes = list(train.category_counts)
    counts = [np.bincount(one[one >= 0], minlength=size) for one, size in zip(train.categories, sizes, strict=True)]
    fewest = np.repeat([least if size <= categories else max(least, rows // categories + 1) for size in sizes], sizes)
    is_common = _passed(
        mpc, mpc.total((sum(sizes),), np.concatenate([np.zeros(0, int), *counts]))[None] - fewest.astype(int), EDGES
    )
    return Bins(cuts, [np.flatnonzero(one) for one in np.split(is_common, np.cumsum(sizes, dtype=int))[:-1]])


def _class_counts(mpc: Mpc, own: np.ndarray, rows: int, least: int) -> np.ndarray:
    """As the classes' shares give them, each to an eighth in its log-odds. A rarer class counts as `least` rows."""
    counts = mpc.total(own.shape, own.astype(np.int64))
    short = counts - least
    counts = counts - mpc.multiply(short, mpc.numbers(mpc.below(short, [0], 64)[0]))
    limits = encode((_SHARES[1:] + _SHARES[:-1]) / 2, _SHARE_BITS)[:, None, None]
    passed = _passed(mpc, (counts[None] << _SHARE_BITS) - counts.sum(1)[None, :, None] * limits, PRIOR)
    return np.maximum(np.rint(_SHARES[passed].astype(float) * rows), 1)


def _coarse_mean(mpc: Mpc, total: float, count: float, limits: np.ndarray, shift: float, topic: str = PRIOR) -> int:
    """Opens how many of the positive `limits` the mean of all parties' values reaches, once `shift` is added to it."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.clip(np.nan_to_num((total + shift * count) / limits), -(2.0**36), 2.0**36)
    return int(_passed(mpc, mpc.total(limits.shape, encode(ratios - count, 12)), topic))


def _scaling(mpc: Mpc, values: np.ndarray, weights: np.ndarray, rows: int, least: int, *, as_repeats: bool) -> Scaling:
    """The deviation to within 3%, and the mean to a sixteenth of it."""
    weights = weights[~np.isnan(values)]
    values = values[~np.isnan(values)]
    times = np.rint(weights).astype(np.int64) if as_repeats else None
    (cuts,) = number_cuts(mpc, [values] if mpc.name in mpc.parties else None, 1, rows, 8, least, times)
    centre = float(cuts[len(cuts) // 2]) if len(cuts) else 0.0
    count = float(weights.sum())
    squares = float((weights * np.square(values - centre)).sum())
    octaves = np.ldexp(1.0, np.arange(-400, 400))
    octave = _coarse_mean(mpc, squares, count, octaves, 0)
    if octave in (0, len(octaves)):
        return Scaling(mean=centre, deviation=0)
    steps = octaves[octave - 1] * (1 + np.arange(1, 16) / 16)
    spread = math.sqrt(octaves[octave - 1] * (1 + (_coarse_mean(mpc, squares, count, steps, 0) + 0.5) / 16))
    places = (np.arange(-16, 16) + 0.5) / 16
    offset = _coarse_mean(mpc, float((weights * (values - centre)).sum()) / spread, count, places + 2, 2) / 16 - 1
    return Scaling(mean=centre + offset * spread, deviation=spread * math.sqrt(max(1 - offset**2, 1 / 16)))


def sealed_labels(mpc: Mpc, own: TrainingRows, weights: np.ndarray, layout: Layout, least: int) -> LabelSchema:
    """`weights` are the sample weights of the party's training rows."""
    weighing = told_weighing(layout.sizes)
    rows = _rows(layout)
    fewest = least if weighing and weighing.pooled else 1
    weights = without_rare_weights(weights, fewest)
    if not layout.classes:
        weights = weights / weighing.unit if weighing else weights
        scaling = partial(_scaling, as_repeats=bool(weighing and weighing.whole))
        scalings = [scaling(mpc, np.asarray(label)[own.mask], weights, rows, least) for label in own.labels]
        return LabelSchema(scalings=scalings, weighing=weighing)
    labels = class_schema(own, layout.classes, layout.positive, partial(_class_counts, mpc, rows=rows, least=least))
    if weighing is None:
        return labels
    labels = labels.model_copy(update={"weighing": weighing})
    total = partial(_class_counts, mpc, rows=labels.repeated(rows), least=least)
    return weighed_classes(labels, labels.encode(own.labels)[own.mask], weights, fewest, total)


def _weight_unit(mpc: Mpc, data: PartyData | None) -> float | None:
    """The power of two that is nearest to the weights' geometric mean."""
    octaves = log_weights(data) / math.log(2)
    limits = np.arange(2 * _OCTAVES) + 0.5
    reached = _coarse_mean(mpc, float(octaves.sum()), len(octaves), limits, _OCTAVES, WEIGHT)
    return 2.0 ** (reached - _OCTAVES) if reached < len(limits) else None


def _features(mpc: Mpc, columns: Columns | None, layout: Layout) -> FeatureSchema:
    given = [name for name in layout.numbers if not is_derived(name)]
    is_sparse = False
    if len(given) > WIDE:
        filled = sum(len(columns.numbers[name].nonzero()[0]) for name in given) if columns else 0
        spare = (columns.count if columns else 0) * len(given) - 4 * filled
        is_sparse = bool(_passed(mpc, mpc.total((1,), np.array([spare])), SPARSE))
    sparse = dict.fromkeys(given if is_sparse else (), 1.0)
    numbers = {name: UNSCALED for name in layout.numbers if name not in sparse}
    listed = dict.fromkeys(layout.listed, 1.0)
    return FeatureSchema(numbers=numbers, categories=layout.categories, sparse=sparse, listed=listed, any_spelling=True)


def sealed_schema(mpc: Mpc, layout: Layout, data: PartyData | None, least: int) -> Schema:
    """In place of `agree_schema`. The coordinator has no `data`."""
    own = TrainingRows.of(data) if data else TrainingRows.none(layout)
    held = {name: part.columns for name, part in data.parts.items()} if data else {}
    return Schema(
        features=_features(mpc, data.columns if data else None, layout),
        labels=sealed_labels(mpc, own, training_weights(data), layout, least),
        parts={name: _features(mpc, held.get(name), one) for name, one in layout.parts.items()},
        facts=layout.facts,
        bounded=True,
        rows=sum(sizes.nodes for sizes in layout.sizes.values()),
        weight_unit=_weight_unit(mpc, data) if layout.weighted else None,
        times=layout.times,
    )
