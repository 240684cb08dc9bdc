"""Boosted trees, aggregation under Paillier, and each party's contribution."""

from typing import TYPE_CHECKING

from fedweave.job.section import Section

if TYPE_CHECKING:
    pass


class Model(Section):
    pass


class Training(Section):
    pass


class Privacy(Section):
    pass


class Report(Section):
    pass
