"""Node classification and regression where several parties may hold one node."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedweave.core.evaluation import TestRows, rows_to_test
from fedweave.core.outcome import RunOutcome
from fedweave.data import cells
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.splits import NONE
from fedweave.features.nodes.feature import Nodes
from fedweave.features.nodes.shared import SharedFit
from fedweave.features.nodes.shared_data import counted_in_clear, pool_once


class SharedNodes(Nodes):
    def prepared(self, parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
        return counted_in_clear(parties)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return pool_once(list(counted_in_clear(parties).values()))

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        return {name: scores[cells.positions(data.ids, pooled.ids)] for name, data in parties.items()}

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """A party's own metrics are over all its test rows. Those of all together count each node once."""
        once = {}
        for name, data in run.parties.items():
            fit = run.trained[name].fit
            assert isinstance(fit, SharedFit)
            once[name] = replace(data, split=np.where(fit.counted, data.split, NONE))
        return super().test_rows(run)[0], rows_to_test(once, run.ending.model.schema.labels, run.scores)[1]
