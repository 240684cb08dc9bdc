"""A stopped run goes on with the split that it began with."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedweave.data.party import PartyData
from fedweave.errors import InputError
from fedweave.runs.resume import data_identity
from fedweave.store.checkpoint import Checkpoint


def split_as_begun(data: PartyData, identity: Mapping[str, Any]) -> PartyData:
    """A run of 0.2.0 moved no rows to give validation every class. `identity` is the stopped run's."""
    if data.first_split is None:
        return data
    unmoved = replace(data, split=data.first_split)
    return unmoved if data_identity(unmoved).items() <= identity.items() else data


def parties_as_begun(parties: Mapping[str, PartyData], checkpoint: Path) -> dict[str, PartyData]:
    try:
        identity = Checkpoint(checkpoint).load()
    except InputError:  # To restore it reports that.
        return dict(parties)
    return {name: split_as_begun(data, identity) for name, data in parties.items()}
