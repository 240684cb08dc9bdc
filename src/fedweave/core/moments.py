"""What jobs with `data.as_of` share: how they are dealt out by id, and how they train before they score."""

from dataclasses import replace

import numpy as np

from fedweave.core.partition import label_strata
from fedweave.data.party import PartyData
from fedweave.training.config import TrainingConfig


def strata_by_id(data: PartyData) -> np.ndarray:
    """`label_strata`. An id with several moments goes by the rarest stratum that it has."""
    strata = label_strata(data)
    history = data.history
    if history is None:
        return strata
    strata = strata[data.asked]
    _, group, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    rarest_first = np.lexsort((sizes[group], strata < 0))
    nodes, first = np.unique(history.rows.node[rarest_first], return_index=True)
    found = np.full(len(history.ids), -1)
    found[nodes] = strata[rarest_first[first]]
    return found


def period_keys(data: PartyData) -> dict[str, str]:
    """Of a party with moments: `data.val_from` and `data.test_from`, where the moments split its rows."""
    val_from, test_from = data.history.starts or (np.inf, np.inf)
    starts = {"val_from": val_from if val_from < test_from else np.inf, "test_from": test_from}
    texts = data.history.clock.texts
    return {key: texts(np.array([start]))[0].as_py() for key, start in starts.items() if np.isfinite(start)}


def without_alerts(config: TrainingConfig) -> TrainingConfig:
    """For training on the earlier rows. The alerts come when the model is applied to all."""
    return replace(config, job=config.job.changed({"report.alert_budget": None}))
