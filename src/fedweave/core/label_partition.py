"""Keeps only a few of a data set's training labels, on some of the parties, to try learning from few labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.data.cells import Words
from fedweave.data.digests import occurrence
from fedweave.data.labels import class_key
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST
from fedweave.errors import InputError
from fedweave.names import some


@dataclass(frozen=True)
class LabelPlan:
    """What `split` was asked for. Its arguments are described there."""

    count: int
    parties: int | Sequence[str] | None
    classes: Sequence[Sequence[str]] | None
    apart: bool

    def _holders(self, names: list[str]) -> list[int]:
        asked = len(self.classes or names) if self.parties is None else self.parties
        if isinstance(asked, int):
            if not 1 <= asked <= len(names):
                raise InputError(f"--label-parties: must be from 1 to the number of parties, {len(names)}")
            return list(range(asked))
        if not asked or len(set(asked) & set(names)) < len(asked):
            raise InputError(f"--label-parties: name each once, from {some(names)}")
        return list(map(names.index, asked))

    def _allowed(self, label: Words, holders: list[int], owner: np.ndarray) -> np.ndarray:
        """A mask of the rows whose party may keep their label."""
        if self.classes is None:
            return np.isin(owner, holders) & (label.codes >= 0)
        if len(self.classes) != len(holders):
            raise InputError(
                f"--label-classes: give one group of classes for each of the {len(holders)} labelled parties"
            )
        keys = list(map(class_key, label.names.to_pylist()))
        allowed = np.zeros(len(owner), bool)
        for holder, group in zip(holders, self.classes, strict=True):
            odd = [name for name in group if class_key(name) not in keys]
            if odd:
                raise InputError(f"--label-classes: no row has the class {odd[0]!r}; choose from {some(sorted(keys))}")
            allowed |= (owner == holder) & label.translate(np.isin(keys, list(map(class_key, group))), False)
        return allowed

    def apply(self, data: PartyData, owner: np.ndarray, names: list[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the rows that keep their label, as all test rows do, and each row's party."""
        label = data.labels[0]
        holders = self._holders(names)
        rng = np.random.default_rng([seed, self.count % 2**32])
        if len(data.labels) > 1 or not isinstance(label, Words) or data.keys.unlisted is not None:
            raise InputError("--labels: needs one column of classes, and no data.unlisted; remove the option")
        kept = data.split == TEST
        rows = rng.permutation(np.flatnonzero(self._allowed(label, holders, owner) & ~kept))
        if not 1 <= self.count <= len(rows):
            raise InputError(f"--labels {self.count}: must be from 1 to the {len(rows):,} that those parties can keep")
        # Within a class the parties take turns, each class starting with another, and then the classes take turns.
        codes = label.codes[rows]
        place = np.searchsorted(sorted(holders), owner[rows])
        order = np.lexsort(((place - codes) % len(holders), occurrence(codes * len(holders) + place)))
        rows = rows[order][np.argsort(occurrence(codes[order]), kind="stable")]
        kept[rows[: self.count]] = True
        if not self.apart:
            return kept, owner
        others = sorted(set(range(len(names))) - set(holders))
        if not others:
            raise InputError("--labels-apart: every party has labels, so none is left for the other rows; add parties")
        moved = rng.permutation(np.flatnonzero(np.isin(owner, holders) & ~kept))
        owner = owner.copy()
        owner[moved] = np.resize(others, len(moved))
        return kept, owner
