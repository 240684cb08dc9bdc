"""Differential privacy."""

from typing import TYPE_CHECKING

from fedweave.job.section import Section

if TYPE_CHECKING:
    pass


class DataKeys(Section):
    pass


class Model(Section):
    pass


class Training(Section):
    pass


class Privacy(Section):
    pass
