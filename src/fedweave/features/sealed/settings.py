"""Node tasks under `privacy.cross_edges = "sealed"`."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import Field

from fedweave.settings.keys import Keys, dotted
from fedweave.settings.models import Network
from fedweave.settings.networks import OnNodes, set_at_some_parties
from fedweave.settings.sealed import SealedGraph, SealedGraphLinear, SealedGraphTrees
from fedweave.settings.section import Section


class Model(Section):
    propagation: Annotated[int, Field(ge=0, le=32)] = 8


class _SealedNodes(SealedGraph, OnNodes):
    tasks = ("node-classification", "node-regression")
    regression = ("node-regression",)
    tables = {"model": Model}

    def keys(self) -> Keys:
        return super().keys() | dotted(data="label_type")

    def conflicts(self) -> Iterator[str]:
        yield from set_at_some_parties(self.job)
        yield from super().conflicts()


class SealedLinearSpec(SealedGraphLinear, _SealedNodes):
    def feature(self) -> str:
        return "feature:SealedLinear"

    @property
    def network(self) -> Network:
        return Network("", relational=True)


class SealedTreeSpec(SealedGraphTrees, _SealedNodes):
    def feature(self) -> str:
        return "feature:SealedTrees"

    @property
    def network(self) -> Network:
        return Network("", relational=True, derives=True)

    def keys(self) -> Keys:
        return super().keys() | dotted(model="layers")

    def unread(self) -> Mapping[str, str]:
        return {"model.propagation": SealedLinearSpec.title}

    def conflicts(self) -> Iterator[str]:
        if self.job.model.layers > 2:
            yield "model.layers: boosted trees read neighbours up to two edges away; use 1 or 2"
        yield from super().conflicts()


SPECS = (SealedLinearSpec, SealedTreeSpec)
