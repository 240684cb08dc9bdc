"""`model.monotone` in a vertical job. Each member looks for the names among its own columns, and sends none of them."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.session import Session
from fedweave.data.monotone import own_signs, unknown_column
from fedweave.data.schema import FeatureSchema
from fedweave.errors import RefusalError

_HELD = "whether any member has each monotone column"


def column_signs(monotone: Mapping[str, int], features: FeatureSchema) -> np.ndarray:
    """Of a party's columns of numbers, and then of its categories."""
    return np.array(own_signs(monotone, [*features.numbers, *features.sparse]) + [0] * len(features.categories), int)


def require_monotone_columns(session: Session, tables: Sequence[FeatureSchema]) -> None:
    """The holder learns from a masked sum how many of the other members have each, and not which."""
    monotone = session.job.model.monotone
    own = [any(column_signs({name: 1}, features).any() for features in tables) for name in monotone]
    held = session.add_up(Kind.SCHEMA, _HELD, np.array(own, float))
    absent = [name for name, holders in zip(monotone, held, strict=True) if holders < 0.5]
    if absent and session.leads:
        raise RefusalError(map(unknown_column, absent))
