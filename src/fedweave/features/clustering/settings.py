"""Clustering of nodes."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import aggregation
from fedweave.settings.keys import AS_OF, STREAM, WINDOW, Keys, dotted
from fedweave.settings.messages import apart, refusals
from fedweave.settings.models import GRAPH_NETWORKS
from fedweave.settings.networks import OnNodes, is_typed
from fedweave.settings.section import Effect, Section


class Model(Section):
    clusters: Annotated[int, Field(ge=2, le=1000)] | None = None


class ClusteringSpec(OnNodes):
    title = 'task = "node-clustering"'
    tasks = ("node-clustering",)
    models = tuple(name for name, network in GRAPH_NETWORKS.items() if not network.attends)
    metrics = ("nmi",)
    tables = {"model": Model}

    def feature(self) -> str:
        return "feature:Clustering"

    def keys(self) -> Keys:
        of_labels = dotted(data="positive", training="class_weight", report="alert_budget")
        return super().keys() - of_labels - AS_OF - WINDOW - STREAM

    def defaults(self) -> dict[str, Any]:
        return {"training.rounds": 100} | super().defaults()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        training = job.training
        obstacles = {
            'it has no scores to spread, as privacy.cross_edges = "scores" would': job.cross_edges == "scores",
            "it trains on a party's whole graph, and training.batch_size asks for less": training.batch_size,
            "its centres hold for the shared encoder only, which training.fine_tune would change": training.fine_tune,
            "training.aggregation would not protect its k-means from a bad party": training.aggregation != "mean",
            "privacy.unit does not cover its k-means": job.privacy.unit,
        }
        yield from refusals(self.title, obstacles)
        yield from apart(aggregation.sfl(job), self.title, aggregation.ONE_MODEL)
        yield from apart(aggregation.paillier(job), self.title, "the coordinator works out the clusters' centres")
        yield from apart(aggregation.contributions(job), self.title, "it has no validation metric to share out")
        if any(len(party.label) > 1 for party in job.all_parties()):
            yield "data.label: clusters are measured against one column; name one"
        if is_typed(job):
            yield "nodes, edges: node-clustering takes no typed graph; name one table for each"
        yield from super().conflicts()

    def cross_effects(self) -> Iterator[Effect]:
        yield from super().cross_effects()
        yield Effect(self.title, needs_everyone=True)


SPECS = (ClusteringSpec,)
