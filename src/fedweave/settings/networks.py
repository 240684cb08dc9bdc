"""Jobs on one graph that the parties hold pieces of: its types and time, and the edges between parties."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from fedweave.settings import keys, moments
from fedweave.settings.base import Settings
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.messages import refusals
from fedweave.settings.models import GRAPH_NETWORKS, OTHER, RELATIONAL_NETWORKS, Network
from fedweave.settings.section import Effect, KindName
from fedweave.settings.spec import Files

EXACT = 'privacy.cross_edges = "exact"'


def _maps_types(source: Any) -> bool:
    """As opposed to a dict of columns, whose lists name no files."""

    def is_table(part: Any) -> bool:
        if isinstance(part, list | tuple):
            return bool(part) and isinstance(part[0], str | os.PathLike) and _names_a_table(os.fspath(part[0]))
        return isinstance(part, str | os.PathLike) or hasattr(part, "columns")

    return isinstance(source, Mapping) and bool(source) and all(map(is_table, source.values()))


def _names_a_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", "*"))


def is_typed(job: Settings) -> bool:
    """Whether some party's nodes or edges have types."""
    return any(
        party.node_type or party.edge_type or _maps_types(party.nodes) or _maps_types(party.edges)
        for party in map(job.party, job.parties)
    )


def is_set(job: Settings, key: str) -> bool:
    """Whether some party has this key of `[data]`."""
    return any(getattr(job.party(name), key) for name in job.parties)


def set_at_some_parties(job: Settings) -> Iterator[str]:
    for key in ("counterparties", "time"):
        if len({bool(getattr(party, key)) for party in job.all_parties()}) > 1:
            yield f"data.{key}: every party must have it, or none; set it once, under [data]"


def beyond_plain(job: Settings) -> str | None:
    """For messages: why a node task's graph is more than its rows and one matrix of edges, if it is."""
    reasons = {
        "a typed graph": is_typed(job),
        "data.counterparties": is_set(job, "counterparties"),
        "data.as_of": is_set(job, "as_of"),
        "data.time": is_set(job, "time"),
        f'model.name = "{job.model.title}"': job.spec.network.relational,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def hides_edges(job: Settings) -> bool:
    """Whether a guarantee of privacy covers the edges, which derived features would give away."""
    return job.privacy.unit in ("edge", "node", "record")


def obstacles_to_streaming(job: Settings) -> dict[str, object]:
    """Streamed edges are summarised for each node, and no graph is kept of them."""
    parties = job.all_parties()
    unread = ("weight", "owner", "edge_type", "counterparties", "times", "zone")
    return {
        "it keeps no graph, and privacy.cross_edges needs one": job.cross_edges != "drop",
        "it takes no typed graph": is_typed(job),
        "it takes ids of one column": any(len(party.id) > 1 for party in parties),
        "its summaries are derived features, which data.derive turns off": any(one.derive is False for one in parties),
        "its summaries are derived features, which privacy.unit forbids": hides_edges(job),
        "it holds data.time only against the moments of data.as_of": is_set(job, "time") and not is_set(job, "as_of"),
    } | {f"it cannot read data.{key}": is_set(job, key) for key in unread}


class OnOneGraph(Horizontal):
    @property
    def network(self) -> Network:
        return (GRAPH_NETWORKS | RELATIONAL_NETWORKS).get(self.job.model.title, OTHER)

    def keys(self) -> Keys:
        return super().keys() | keys.EDGES | dotted(data="owner owner_codes derive", privacy="cross_edges")

    def _types(self) -> Iterator[str]:
        for party in self.job.all_parties():
            if party.owner_codes and not any(one.owner for one in self.job.all_parties()):
                yield "data.owner_codes says whose the codes in a column are; name that as data.owner"
            if party.node_type and _maps_types(party.nodes):
                yield "data.node_type: the nodes already have a table for each type; remove the key"
            if party.label_type and not (party.node_type or _maps_types(party.nodes)):
                yield "data.label_type: the nodes have no types; name a table for each type, or set data.node_type"

    def _inexact(self) -> Iterator[str]:
        job = self.job
        model = job.model
        attends = self.network.attends
        obstacles = {
            "local steps let the parties' weights differ": job.training.strategy_name != "gradient",
            "a user's own model exchanges no vectors along edges": not model.built_in,
            "the LSTM reads a sample of a node's neighbours, in a random order": model.aggregator == "lstm",
            "mini-batches leave edges out (training.batch_size)": job.training.batch_size,
            "nearest neighbours are found inside each party only (model.knn)": model.knn,
            'attention stays inside each party unless privacy.attention = "global"': (
                attends and model.attention and not job.shares_attention
            ),
            "only first-order bias crosses between parties (model.orders)": attends and (model.orders or 0) > 1,
        }
        for obstacle, holds in obstacles.items():
            if holds:
                yield f'{EXACT} would not equal pooled training, since {obstacle}; change that, or use "scores"'

    def conflicts(self) -> Iterator[str]:
        yield from self._types()
        yield from moments.conflicts(self.job)
        if self.job.cross_edges == "exact":
            yield from self._inexact()
        yield from super().conflicts()

    def cross_effects(self) -> Iterator[Effect]:
        """Those by which the parties' pieces of the graph meet."""
        job = self.job
        if job.cross_edges != "drop":
            shown: KindName = "scores" if job.cross_edges == "scores" else "raw"
            setting = f'privacy.cross_edges = "{job.cross_edges}"'
            yield Effect(setting, ("overlap", shown), needs_everyone=True, joint=True)
        if job.shares_attention:
            yield Effect('privacy.attention = "global"', ("attention",), needs_everyone=True, joint=True)

    def effects(self) -> Iterator[Effect]:
        yield from self.cross_effects()
        yield from super().effects()


class OnNodes(OnOneGraph):
    """For a task whose rows are the nodes."""

    rows = "nodes"

    def files(self) -> Files:
        return Files(("nodes",), ("edges", "labels", "features", "splits"))

    def keys(self) -> Keys:
        return super().keys() | keys.AS_OF | keys.WINDOW | keys.STREAM | dotted(model="knn")

    def defaults(self) -> dict[str, Any]:
        """A batch size, a fan-out and the LSTM each ask GraphSAGE to sample."""
        model = self.job.model
        asks_to_sample = self.job.training.batch_size or model.fanout or model.aggregator == "lstm"
        if "model.fanout" not in self.network.keys or not asks_to_sample:
            return super().defaults()
        return {"training.batch_size": 512, "model.fanout": [25, *[10] * (model.layers - 1)]} | super().defaults()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        model = job.model
        if is_set(job, "stream"):
            yield from refusals("data.stream", obstacles_to_streaming(job))
            if not all(party.stream for party in job.all_parties()):
                yield "data.stream: the parties' models would read different things; set it once, under [data]"
        if is_set(job, "as_of") and job.cross_edges in ("scores", "exact"):
            yield f'privacy.cross_edges = "{job.cross_edges}" knows no moments; use "sealed" or "drop" with data.as_of'
        if is_set(job, "as_of") and self.network.attends and model.attention:
            yield "model.name: nodeformer attends to nodes at later moments too; use another model with data.as_of"
        if job.training.batch_size and not self.network.takes_batches:
            names = " and ".join(f'"{name}"' for name, network in GRAPH_NETWORKS.items() if network.takes_batches)
            yield f"training.batch_size: only model.name = {names} train in mini-batches; remove the key"
        if job.shares_attention and job.training.strategy_name != "gradient":
            yield (
                'privacy.attention = "global" needs the same weights at all parties, and local steps let them differ; '
                'use "local", or training.strategy = "gradient"'
            )
        if model.fanout and len(model.fanout) != model.layers:
            yield f"model.fanout: give one number for each of the {model.layers} layers, from the batch outwards"
        if model.aggregator != "mean" and is_set(job, "weight"):
            yield f'data.weight: the {model.aggregator} aggregator cannot use it; remove the key, or use "mean"'
        yield from super().conflicts()
