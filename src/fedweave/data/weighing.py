"""The parties agree on how sample weights count, and on the statistics of the labels under them."""

from collections.abc import Callable, Mapping

import numpy as np

from fedweave.data.evening import without_rare_weights
from fedweave.data.labels import Label
from fedweave.data.layout import Sizes
from fedweave.data.masses import Mass, Weighing
from fedweave.data.pool import Pool
from fedweave.data.schema import LabelSchema, Scaling


def total_mass(sizes: Mapping[str, Sizes]) -> Mass | None:
    """None if no party has sample weights. Where only some have, each row of the others weighs 1."""
    if not any(one.mass for one in sizes.values()):
        return None
    return sum((one.mass or Mass(train=one.train, val=one.val) for one in sizes.values()), Mass(train=0, val=0))


def told_weighing(sizes: Mapping[str, Sizes]) -> Weighing | None:
    """From what the parties have told of their rows. It has no classes yet."""
    mass = total_mass(sizes)
    rows = sum(one.train for one in sizes.values())
    return Weighing.of(mass.train / rows, whole=mass.whole, pooled=len(sizes) > 1) if mass and rows else None


def pooled_weighing(sizes: Mapping[str, Sizes], weights: np.ndarray, pool: Pool) -> Weighing | None:
    """With the exact mean of the training rows' `weights`, unless either of two parties could take its part away."""
    told = told_weighing(sizes)
    if told is None or told.whole or sum(one.train > 0 for one in sizes.values()) == 2:
        return told
    mean = pool(np.array([weights.sum() / told.unit]))[0] / sum(one.train for one in sizes.values())
    return told.model_copy(update={"unit": told.unit * float(mean)})


def weighed_classes(
    labels: LabelSchema, y: np.ndarray, weights: np.ndarray, least: int, total: Callable[[np.ndarray], np.ndarray]
) -> LabelSchema:
    """`y` and `weights` are of a party's training rows. The rows of a class of up to `least` weigh the mean."""
    weighing = labels.weighing
    assert weighing and labels.counts
    counts = np.array(labels.counts)
    shown = counts > (least if least > 1 else 0)  # A coarse count tells a rarer class as `least`.
    own = [[weights[column == number].sum() for number in range(counts.shape[1])] for column in y.T]
    summed = total(np.rint(np.array(own) / weighing.unit) * shown).reshape(counts.shape)
    classes = np.where(shown, np.maximum(summed, 1), np.rint(counts * weighing.mean)).astype(int)
    return labels.model_copy(update={"weighing": weighing.model_copy(update={"classes": classes.tolist()})})


def _weighed_scaling(scaling: Scaling, values: np.ndarray, weights: np.ndarray, pool: Pool) -> Scaling:
    if not scaling.deviation:
        return scaling
    usual = ~np.isnan(values) & ~scaling.fences.outside(values)
    (mean,), (deviation,) = pool.moments(lambda _: values[usual], [scaling.mean], lambda _: weights[usual])
    return scaling.model_copy(update={"mean": float(mean), "deviation": float(deviation)})


def weighed_labels(
    labels: LabelSchema, own: list[Label], train: np.ndarray, weights: np.ndarray, pool: Pool
) -> LabelSchema:
    """With the classes' weights, or with weighted means and deviations. `weights` are those of the rows in `train`."""
    assert labels.weighing
    y = labels.encode(own)[train]
    least = pool.least if labels.weighing.pooled else 1
    weights = without_rare_weights(weights, least)
    if labels.scalings is None:
        return weighed_classes(labels, y, weights, least, pool.counts)
    weights = weights / labels.weighing.unit
    scalings = [_weighed_scaling(one, values, weights, pool) for one, values in zip(labels.scalings, y.T, strict=True)]
    return labels.model_copy(update={"scalings": scalings})


def reweighed(labels: LabelSchema, sizes: Mapping[str, Sizes]) -> LabelSchema:
    """An earlier model's, for rows whose weights may be new, gone or in another unit. Its classes count as before."""
    weighing = told_weighing(sizes)
    return labels.model_copy(
        update={"weighing": weighing and weighing.model_copy(update={"classes": labels.weighed_counts})}
    )
