"""Node tasks under `privacy.cross_edges = "sealed"`."""

from collections.abc import Iterator

from fedweave.settings.keys import MONOTONE, SAMPLE_WEIGHT, Keys, dotted
from fedweave.settings.models import Network
from fedweave.settings.networks import OnNodes, set_at_some_parties
from fedweave.settings.sealed import SealedGraph, SealedGraphLinear, SealedGraphTrees


class _SealedNodes(SealedGraph, OnNodes):
    tasks = ("node-classification", "node-regression")
    regression = ("node-regression",)

    @property
    def hides_split(self) -> bool:
        return self.job.on_shares

    def keys(self) -> Keys:
        return super().keys() | SAMPLE_WEIGHT | dotted(data="label_type")

    def conflicts(self) -> Iterator[str]:
        yield from set_at_some_parties(self.job)
        yield from super().conflicts()


class SealedLinearSpec(SealedGraphLinear, _SealedNodes):
    def feature(self) -> str:
        return "feature:SealedLinear"

    @property
    def network(self) -> Network:
        return Network("", relational=True)

    def keys(self) -> Keys:
        return super().keys() | dotted(model="propagation")


class SealedTreeSpec(SealedGraphTrees, _SealedNodes):
    def feature(self) -> str:
        return "feature:SealedTrees"

    @property
    def network(self) -> Network:
        return Network("", relational=True, derives=True)

    def keys(self) -> Keys:
        return super().keys() | MONOTONE | dotted(model="layers")

    def conflicts(self) -> Iterator[str]:
        if self.job.model.layers > 2:
            yield "model.layers: boosted trees read neighbours up to two edges away; use 1 or 2"
        yield from super().conflicts()


SPECS = (SealedLinearSpec, SealedTreeSpec)
