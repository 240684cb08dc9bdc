"""Boosted trees, over the rows, nodes or graphs of all parties, or over their columns."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import keys
from fedweave.settings.graphs import OnWholeGraphs, has_molecules
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.models import Network
from fedweave.settings.networks import OnNodes, set_at_some_parties
from fedweave.settings.rows import OnRows, form_of
from fedweave.settings.sealed import GROWTH
from fedweave.settings.section import Section
from fedweave.settings.trees import TREES, SummedTrees
from fedweave.settings.vertical import VERTICAL, InParts


class Model(Section):
    own_trees: Annotated[int, Field(ge=0)] = 0
    tree_rows: Annotated[int, Field(ge=100)] = 20_000


class MoleculeModel(Section):
    network: bool | None = None


class HorizontalTreeSpec(SummedTrees, OnRows):
    tables = {"model": Model}

    def unread(self) -> Mapping[str, str]:
        return dict.fromkeys(dotted(model="own_trees tree_rows"), VERTICAL)

    def feature(self) -> str:
        return "feature:HorizontalTrees"

    def keys(self) -> Keys:
        of_tables = super().keys() - dotted(data="text", model="image_size buckets ngrams")
        return of_tables | keys.SAMPLE_WEIGHT | keys.MONOTONE

    def passed_over(self) -> str | None:
        return super().passed_over() if form_of(self.job) == "table" else "the rows are pictures or texts"

    def conflicts(self) -> Iterator[str]:
        if form_of(self.job) != "table":
            yield f'{TREES} reads numbers and categories, not pictures or data.text; use "cnn" or "linear"'
        yield from super().conflicts()


class NodeTreeSpec(SummedTrees, OnNodes):
    tasks = ("node-classification", "node-regression")
    regression = ("node-regression",)
    patience = 50

    def feature(self) -> str:
        return "nodes:NodeTrees"

    @property
    def network(self) -> Network:
        return Network("", reads_edges=False, relational=True, derives=True)

    def keys(self) -> Keys:
        of_nodes = keys.TYPES | keys.TIME | dotted(data="label_type counterparties", model="layers")
        return super().keys() | of_nodes | keys.SAMPLE_WEIGHT | keys.MONOTONE

    def passed_over(self) -> str | None:
        if any(party.features is not None for party in self.job.parties.values()):
            return "the nodes have a table of sparse features, which a network keeps sparse"
        return super().passed_over()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        if job.privacy.cross_edges != "drop":
            yield f'privacy.cross_edges: {TREES} reads no other party\'s nodes in the clear; use "sealed" or "drop"'
            return
        if job.model.layers > 2:
            yield f"model.layers: {TREES} reads neighbours up to two edges away; use 1 or 2"
        yield from set_at_some_parties(job)
        yield from super().conflicts()


class GraphTreeSpec(SummedTrees, OnWholeGraphs):
    tasks = ("graph-classification", "graph-regression")
    regression = ("graph-regression",)
    tables = {"model": MoleculeModel}
    default_unit = "record"
    patience = 50

    def feature(self) -> str:
        return "graphs:GraphTrees"

    def keys(self) -> Keys:
        return super().keys() | dotted(model="descriptors fingerprint" if has_molecules(self.job) else "")

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"training.validation": 0.1, "training.test": 0.1}

    def passed_over(self) -> str | None:
        if not has_molecules(self.job):
            return "a network reads the structure of these graphs, of which boosted trees get only summaries"
        return super().passed_over()

    def _against_network(self) -> Iterator[str]:
        job = self.job
        if not has_molecules(job):
            yield "model.network: it applies only to a table of molecules; remove the key"
        if len(job.parties) == 2:
            yield "model.network: between two parties each would see the other's updates; remove the key"
        if job.privacy.epsilon or job.topology == "peers" or not job.privacy.secure_aggregation:
            yield "model.network: it needs a coordinator and secure sums, and has no differential privacy; remove it"

    def conflicts(self) -> Iterator[str]:
        if len({frozenset(party.label) for party in self.job.all_parties()}) > 1:
            yield f'label: under {TREES} all parties share their labels; name the same columns, or use "gin"'
        if self.job.model.network:
            yield from self._against_network()
        yield from super().conflicts()


class VerticalTreeSpec(InParts):
    title = TREES
    models = ("boosted-trees",)
    tables = {"model": Model}
    shows = "branches"

    def feature(self) -> str:
        return "sealed:SealedVerticalTrees" if self.is_sealed else "feature:VerticalTrees"

    def needs_paillier(self) -> str | None:
        return "model.own_trees" if self.job.model.own_trees else super().needs_paillier()

    def keys(self) -> Keys:
        return super().keys() | GROWTH | keys.MONOTONE | dotted(model="layers" if self.on_nodes else "")

    def defaults(self) -> dict[str, Any]:
        if self.is_sealed:
            return super().defaults() | {"training.rounds": 150, "training.patience": 8}
        return super().defaults() | {"training.rounds": 30, "training.patience": 3}

    def conflicts(self) -> Iterator[str]:
        if self.job.model.layers > 2:
            yield f"model.layers: {TREES} reads neighbours up to two edges away; use 1 or 2"
        yield from super().conflicts()


SPECS = (HorizontalTreeSpec, NodeTreeSpec, GraphTreeSpec, VerticalTreeSpec)
