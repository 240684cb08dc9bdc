"""Each party of a vertical job scales its own columns."""

from dataclasses import replace

import numpy as np

from fedweave.data.columns import Columns
from fedweave.data.layout import merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.splits import TRAIN
from fedweave.data.statistics import agree_schema
from fedweave.settings.base import Settings


def _fitted(job: Settings, data: PartyData) -> Schema:
    labels = data.keys.label if data.labels else []
    layout = merge({data.name: summarise(data, job.privacy.min_count)}, labels, data.keys.positive)
    return agree_schema(data, layout, lambda _: np.asarray)


def own_schema(job: Settings, data: PartyData) -> Schema:
    """The features from all of a party's rows, and any labels from its training rows. Nothing of it leaves."""
    schema = _fitted(job, replace(data, labels=[], split=np.full(len(data.ids), TRAIN, np.int8)))
    if not data.labels:
        return schema
    return schema.model_copy(update={"labels": _fitted(job, replace(data, columns=Columns(len(data.ids)))).labels})


def feature_count(features: FeatureSchema) -> int:
    """Zero where there is none, for which the schema would make up a constant one."""
    return features.width if features.kinds or features.listed else 0
