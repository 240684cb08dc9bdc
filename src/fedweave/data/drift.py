"""Whether new rows still look like those that a party had when its model was trained."""

from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import BaseModel

from fedweave.data.columns import Columns
from fedweave.data.schema import FeatureSchema

PROFILE_FORMAT = 1
DRIFTED = 0.25
"""The population stability index above which risk teams usually call a shift large."""

_SPARSE = "(non-zero sparse features in a row)"


class Histogram(BaseModel, frozen=True):
    edges: list[float] = []
    """For numbers, the tenths. Categories are those of the schema."""
    counts: list[int]
    """The last bin holds gaps, and unknown categories."""


class Profile(BaseModel, frozen=True):
    """Of one party's own rows, so it stays in that party's folder."""

    format: int = PROFILE_FORMAT
    columns: dict[str, Histogram]


def _numbers(columns: Columns, features: FeatureSchema) -> Iterator[tuple[str, np.ndarray]]:
    for name in features.numbers:
        yield name, columns.numbers[name].dense(columns.count)
    if features.sparse or features.listed:
        rows = [columns.numbers[name].nonzero()[0] for name in features.sparse]
        rows += [columns.listed.select(list(features.listed)).indices] if columns.listed else []
        yield _SPARSE, np.bincount(np.concatenate(rows), minlength=columns.count).astype(float)


def profile(columns: Columns, features: FeatureSchema, like: Profile | None = None) -> Profile:
    """Histograms of the model's inputs, on the bins of an earlier profile if one is given."""
    histograms = {}
    for name, values in _numbers(columns, features):
        sample = values[:: 1 + len(values) // 50_000]
        known = sample[~np.isnan(sample)]
        if like:
            edges = np.array(like.columns[name].edges)
        else:
            tenths = np.quantile(known, np.arange(10) / 10, method="lower") if len(known) else known
            # A bin of its own for the lowest value lets even a constant column show a change either way.
            edges = np.unique([*tenths, *np.nextafter(tenths[:1], -np.inf)])
        bins = np.where(np.isnan(sample), len(edges) + 1, np.searchsorted(edges, sample))
        histograms[name] = Histogram(edges=edges.tolist(), counts=np.bincount(bins, minlength=len(edges) + 2).tolist())
    for name, names in features.categories.items():
        bins = features.places(columns, name) % (len(names) + 1)
        histograms[name] = Histogram(counts=np.bincount(bins, minlength=len(names) + 1).tolist())
    return Profile(columns=histograms)


def shift(before: Histogram, now: Histogram) -> float:
    """The population stability index, less what samples of these sizes would show by chance."""
    counts = np.array([before.counts, now.counts], float)
    counts = counts[:, counts.sum(axis=0) > 0]
    rows = counts.sum(axis=1, keepdims=True)
    freedom = counts.shape[1] - 1
    pooled = counts.sum(axis=0) / rows.sum()
    old, new = (counts + pooled) / (rows + 1)
    by_chance = (freedom + 3 * np.sqrt(2 * freedom)) * np.sum(1 / rows)
    return max(0.0, float(np.sum((new - old) * np.log(new / old)) - by_chance))


def drift(before: Profile, columns: Columns, features: FeatureSchema) -> dict[str, float]:
    """For each input: 0 if it looks as it did, and over `DRIFTED` if it clearly does not."""
    now = profile(columns, features, before)
    return {name: round(shift(before.columns[name], one), 4) for name, one in now.columns.items()}


def drift_warnings(party: str, indices: Mapping[str, float]) -> list[str]:
    drifted = sorted(
        (name for name, index in indices.items() if index > DRIFTED), key=indices.__getitem__, reverse=True
    )
    if not drifted:
        return []
    shown = ", ".join(f"{name!r} ({indices[name]:.2f})" for name in drifted[:5])
    return [
        f"drift at {party}: {len(drifted):,} of the inputs no longer look as they did in training, by population "
        f"stability index: {shown}; check the export, or train again with --from"
    ]
