"""One row of a vertical table, which a stored model scores as it would in a batch."""

from dataclasses import replace

import numpy as np

from fedweave.data.asides import Asides
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.edges import no_edges
from fedweave.data.entities import Entities
from fedweave.data.party import PartyData
from fedweave.protocols.alignment import Offer
from fedweave.store.model import StoredModel


def offer_of(model: StoredModel) -> Offer | None:
    """What the party brought to the training. None unless the model has parts at several parties."""
    return Offer.model_validate(model.own_notes["offer"]) if model.joint and "offer" in model.own_notes else None


def _cell(numbers: Numbers, row: int) -> Numbers:
    if numbers.rows is None:
        return Numbers(numbers.values[[row]])
    values = numbers.values[numbers.rows == row]
    return Numbers(values, np.zeros(len(values), numbers.rows.dtype))


def one_row(data: PartyData, row: int) -> PartyData:
    """Of a table that was read for prediction."""
    whole = data.columns
    columns = Columns(
        1,
        {name: _cell(numbers, row) for name, numbers in whole.numbers.items()},
        {name: Words(words.codes[[row]], words.names) for name, words in whole.categories.items()},
        whole.listed and Listed(whole.listed.names, whole.listed.matrix[[row]]),
    )
    return replace(
        data,
        ids=data.ids.take([row]),
        columns=columns,
        labels=[],
        split=data.split[[row]],
        edges=no_edges(1),
        content=Entities(data.content.keys.take([row])),
        sample_weights=None,
        asides=Asides(),
    )
