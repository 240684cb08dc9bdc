"""Gives the validation rows that fedweave drew every class, in the way that each kind of split allows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN, VAL, class_masks, lacks_a_class, read_split, with_every_class
from fedweave.data.tables import Table
from fedweave.privacy.noise import own_rng
from fedweave.settings.base import Settings

PURPOSE = "every class"


def _is_free(job: Settings, data: PartyData, tables: Mapping[str, Table]) -> bool:
    """A split by time keeps its order. Under differential privacy no row's place may depend on another row."""
    if job.is_regression or not job.training.validation or data.keys.time or data.keys.as_of or job.privacy.unit:
        return False
    given = (read_split(table, data.keys.split) for table in tables.values() if data.keys.split in table.columns)
    return not any(np.any(split == VAL) for split in given)


def _drawn_in_secret(job: Settings, data: PartyData) -> tuple[np.ndarray, np.ndarray]:
    """The split with as many validation rows drawn anew, and the rows' lots.

    A vertical holder announces these rows. One that stood out from the draw of the job's seed would show its class.
    """
    lots = np.empty(len(data.ids))
    lots[np.asarray(pc.sort_indices(data.ids))] = own_rng(PURPOSE, data.name, job.seed).random(len(lots))
    rows = np.flatnonzero(data.rows(TRAIN) | data.rows(VAL))
    split = data.split.copy()
    split[rows] = TRAIN
    split[rows[np.argsort(lots[rows])[: data.rows(VAL).sum()]]] = VAL
    return split, lots


def validating_every_class(
    job: Settings,
    data: PartyData,
    tables: Mapping[str, Table],
    draw_lots: Callable[[PartyData, Mapping[str, Table]], np.ndarray],
) -> PartyData:
    """The test rows stay as they are, and so does a split that has every class already."""
    if not _is_free(job, data, tables):
        return data
    if not lacks_a_class(data.split, class_masks(data.labels)):
        return data
    if job.spec.announces_split:
        split, lots = _drawn_in_secret(job, data)
    else:
        split = data.split
        lots = draw_lots(data, tables)
    return replace(data, split=with_every_class(split, class_masks(data.labels), lots), first_split=data.split)
