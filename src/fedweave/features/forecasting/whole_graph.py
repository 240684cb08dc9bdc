"""The parties tell the coordinator their sensors' ids and edges, and it puts the graph together."""

from typing import Any

import numpy as np
import scipy.sparse

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.edges import CrossEdges, Edges
from fedweave.data.party import PartyData
from fedweave.data.pooling import match_in_clear, pooled_adjacency
from fedweave.errors import RefusalError
from fedweave.features.forecasting.data import sensors_of
from fedweave.names import COORDINATOR

GRAPH = "sensor ids and edges"


def steps_of(data: PartyData) -> list[int]:
    return [data.content.start, len(data.content.readings)]


def refuse_other_steps(steps: dict[str, list[int]]) -> None:
    """Forecasts are made together, step by step."""
    first = next(iter(steps))
    other = next((party for party in steps if steps[party] != steps[first]), None)
    if other:
        raise RefusalError(
            f"the series of {first} and {other} cover different steps; give both the same first and last"
        )


def send_graph(link: Link, data: PartyData, **more: Any) -> None:
    inside = data.edges.adjacency.tocoo()
    cross = data.edges.cross
    arrays = {
        "ids": data.ids,
        "target": inside.row,
        "source": inside.col,
        "value": inside.data,
        "steps": steps_of(data),
    }
    ends = {key: getattr(cross, key) for key in ("own", "far", "outgoing", "weight", "far_ids")}
    link.send(COORDINATOR, Kind.OVERLAP, GRAPH, arrays | ends | more)


def _unpacked(party: str, arrays: dict[str, Any]) -> PartyData:
    shape = (len(arrays["ids"]),) * 2
    ends = (arrays[key] for key in ("own", "far", "outgoing", "weight", "far_ids"))
    inside = scipy.sparse.csr_array((arrays["value"], (arrays["target"], arrays["source"])), shape)
    cross = CrossEdges(*ends, far_owner=None, far_row=np.zeros(0, int), locate=str)  # type: ignore[misc]
    return sensors_of(party, arrays["ids"], Edges(inside, inside.nnz, cross))


def receive_graph(link: Link) -> tuple[Any, list[dict[str, Any]]]:
    """The adjacency, with one party's sensors after another's, and each party's message."""
    graphs = {party: link.recv(party, GRAPH) for party in link.parties}
    refuse_other_steps({party: arrays["steps"] for party, arrays in graphs.items()})
    parties = {party: _unpacked(party, arrays) for party, arrays in graphs.items()}
    return pooled_adjacency(parties, match_in_clear(parties, link.parties)), list(graphs.values())
