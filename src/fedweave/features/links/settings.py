"""Edge classification and link prediction."""

from collections.abc import Iterator
from typing import Any, ClassVar

from fedweave.settings import keys
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.models import Network
from fedweave.settings.networks import EXACT, OnOneGraph, is_typed
from fedweave.settings.sealed import SealedGraph, SealedGraphLinear, SealedGraphTrees
from fedweave.settings.section import Section
from fedweave.settings.spec import Files
from fedweave.settings.trees import TREES, SummedTrees

EDGES = "edge-classification"
LINKS = "link-prediction"
RANKING = ("mrr", "hits_at_10")


class EdgeModel(Section):
    neighbour_labels: bool = True


class LinkFiles(Section):
    pairs: Any = None


class PairSpec(OnOneGraph):
    models: ClassVar[tuple[str, ...]] = ("gcn", "sage", "gat", "mlp", "rgcn")

    def keys(self) -> Keys:
        of_nodes = dotted(data="unlisted", model="aggregator fanout", training="batch_size local_epochs")
        return (super().keys() | keys.TYPES | keys.TIME | dotted(data="edge_id")) - of_nodes

    def default_model(self) -> str:
        if is_typed(self.job):
            return "rgcn"
        return "sage" if self.job.task == EDGES else "gcn"

    def conflicts(self) -> Iterator[str]:
        job = self.job
        if len({bool(party.time) for party in job.all_parties()}) > 1:
            yield "data.time: all parties must have one, or none; set it under [data]"
        if len(job.parties) > 1 and job.privacy.cross_edges != "drop":
            yield from self._spanning()
        yield from super().conflicts()

    def _spanning(self) -> Iterator[str]:
        job = self.job
        mode = job.privacy.cross_edges
        for name in (name for name, party in job.parties.items() if party.nodes is None):
            yield (
                f'parties.{name}.nodes: privacy.cross_edges = "{mode}" must know who owns each node; '
                'add a node table, of ids alone if need be, or use "drop"'
            )
        if mode == "scores" and job.task == LINKS:
            yield (
                'privacy.cross_edges = "scores": the score of a link needs the vectors of both its ends, so neither '
                'party has one to send; use "exact", which exchanges those vectors, or "drop"'
            )
        other = '"sealed"' if job.task == EDGES else '"drop"'
        if mode == "exact" and any(job.party(name).time for name in job.parties):
            yield f"{EXACT} needs one view of the graph at all parties, and data.time gives each its own; use {other}"
        if mode == "exact" and job.model.name == "mlp":
            yield f'{EXACT} works through the layers of a graph model; use model.name = "sage", or {other}'


class EdgeSpec(PairSpec):
    title = f'task = "{EDGES}"'
    tasks = (EDGES,)
    extensible = tasks
    tables = {"model": EdgeModel}

    def feature(self) -> str:
        return "edge_classification:EdgeClassification"

    def files(self) -> Files:
        return Files(("edges",), ("nodes", "features"))

    def defaults(self) -> dict[str, Any]:
        usual = {"model.hidden": 32, "training.rounds": 150, "training.validation": 0.1, "training.patience": 8}
        return usual | super().defaults()


class EdgeTreeSpec(SummedTrees, PairSpec):
    tasks = (EDGES,)
    patience = 50

    def feature(self) -> str:
        return "trees:EdgeTrees"

    def files(self) -> Files:
        return Files(("edges",), ("nodes",))

    @property
    def network(self) -> Network:
        return Network("", reads_edges=False)

    def keys(self) -> Keys:
        return super().keys() - keys.EPSILON - dotted(privacy="delta")

    def units(self) -> tuple[str, ...]:
        return ()

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"training.validation": 0.1}

    def conflicts(self) -> Iterator[str]:
        if self.job.privacy.cross_edges == "drop":
            yield from super().conflicts()
        else:
            yield f'privacy.cross_edges: {TREES} reads no other party\'s nodes in the clear; use "sealed" or "drop"'


class _SealedEdges(SealedGraph, PairSpec):
    tasks = (EDGES,)
    tables = {"model": EdgeModel}

    def files(self) -> Files:
        return Files(("edges",), ("nodes",))

    @property
    def network(self) -> Network:
        return Network("", reads_edges=False)


class SealedEdgeLinearSpec(SealedGraphLinear, _SealedEdges):
    def feature(self) -> str:
        return "sealed:SealedEdgeLinear"

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"training.validation": 0.1}


class SealedEdgeTreeSpec(SealedGraphTrees, _SealedEdges):
    def feature(self) -> str:
        return "sealed:SealedEdgeTrees"

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"training.validation": 0.1}


class LinkSpec(PairSpec):
    title = f'task = "{LINKS}"'
    tasks = (LINKS,)
    metrics = ("auc", "average_precision", *RANKING)
    tables = {"files": LinkFiles}
    adjustable = ("suggestions",)

    def feature(self) -> str:
        return "link_prediction:LinkPrediction"

    def files(self) -> Files:
        return Files(("edges",), ("nodes", "features", "pairs"))

    def keys(self) -> Keys:
        of_classes = dotted(data="positive", training="class_weight", report="alert_budget")
        return super().keys() - of_classes | dotted(model="suggestions")

    def defaults(self) -> dict[str, Any]:
        usual = {"training.rounds": 200, "training.validation": 0.05, "training.test": 0.1, "training.patience": 8}
        return usual | super().defaults()

    def baseline(self) -> dict[str, Any]:
        """Only a baseline's scores are kept."""
        return super().baseline() | {"model.suggestions": 0}


SPECS = (EdgeSpec, EdgeTreeSpec, SealedEdgeLinearSpec, SealedEdgeTreeSpec, LinkSpec)
