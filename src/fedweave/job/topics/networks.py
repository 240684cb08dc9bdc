"""How a party's graph is read: types, derived features, counterparties and time."""

from typing import TYPE_CHECKING

from fedweave.job.section import Section

if TYPE_CHECKING:
    pass


class DataKeys(Section):
    time: str | None = None


class Model(Section):
    pass


class Training(Section):
    pass


class Privacy(Section):
    pass
