"""The fragments behind the places of a folded fingerprint, from one party's own molecules."""

import numpy as np

from fedweave.data import chemistry
from fedweave.data.party import PartyData

_STEREO = "a stereochemical fragment"
"""These have hashes of their own, and no SMILES is kept for them."""


class Fragments:
    def __init__(self, data: PartyData, width: int) -> None:
        features = data.content.chemistry
        assert data.asides.smiles is not None
        self._smiles = data.asides.smiles
        self._edition = chemistry.edition_of(data.facts)
        self._hashes, self._counts = features.environments
        self._bits = self._hashes % width
        self._ends = np.cumsum(features.environment_counts)
        self._usual: dict[int, str] = {}

    def _named(self, entry: int) -> str:
        row = int(np.searchsorted(self._ends, entry, "right"))
        found = chemistry.fragments(self._smiles[row].as_py(), self._edition)
        smiles = found.get(int(self._hashes[entry]))
        return f"fragment {smiles}" if smiles else _STEREO

    def usual(self, bit: int) -> str:
        """The fragment at that place that most of the party's molecules have."""
        if bit not in self._usual:
            entries = np.flatnonzero(self._bits == bit)
            _, firsts, molecules = np.unique(self._hashes[entries], return_index=True, return_counts=True)
            unknown = f"the fragments of fingerprint place {bit}"
            self._usual[bit] = self._named(entries[firsts[molecules.argmax()]]) if len(entries) else unknown
        return self._usual[bit]

    def describe(self, bit: int, row: int) -> str:
        entries = np.arange(self._ends[row - 1] if row else 0, self._ends[row])
        held = entries[self._bits[entries] == bit]
        if not len(held):
            return f"lacks {self.usual(bit)}"
        times = (f" {count} times" if count > 1 else "" for count in self._counts[held])
        return "has " + " and ".join(self._named(entry) + often for entry, often in zip(held, times, strict=True))
