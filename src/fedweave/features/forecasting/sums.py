"""A client reads the sensors of others only as masked sums over groups, which go straight to it.

The groups are formed once and stored with the model. A sum over other members would show the difference.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import scipy.sparse
from pydantic import BaseModel

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.comm.link import Link
from fedweave.crypto.masks import add_masks
from fedweave.crypto.rings import RING64
from fedweave.data.party import PartyData
from fedweave.features.forecasting.groups import FEWEST, Groups, form_groups
from fedweave.features.forecasting.whole_graph import GRAPH, receive_graph, refuse_other_steps, send_graph, steps_of
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.settings.devices import DEVICES

ROUTES = "groups"
STEPS = "first and last step"
COUNTS = "how many of a group's sensors report"
USABLE = "the steps at which enough of them do"
SUMS = "sums of a group's readings"

_GRID = 16
"""Standardised readings are summed in such parts. Exact sums of whole readings in unlike scales can be solved."""


class Routes(BaseModel, frozen=True):
    """What one party knows of the groups. Its sensors are numbered as in training."""

    format: Literal[1] = 1
    senders: dict[str, list[str]] = {}
    """By reader, the parties that add to its sums. Simulated sensors are their own reader, and have none."""
    members: dict[str, list[list[int]]] = {}
    """By reader to whose sums this party adds, the own sensors in each of its groups."""
    sizes: list[int] = []
    """Of the groups that this party reads."""
    reads: list[tuple[int, int, float]] = []
    """An own sensor, a group, and the weight of the edges between them."""


def _rows(matrix: Any) -> list[list[int]]:
    return [row.tolist() for row in np.split(matrix.indices, matrix.indptr[1:-1])][: matrix.shape[0]]


def _routes(groups: Groups, owners: np.ndarray, readers: np.ndarray, parties: tuple[str, ...], own: int) -> Routes:
    """`owners` and `readers` have the party of each sensor and of each group."""
    sensors = np.flatnonzero(owners == own)
    senders = {}
    members = {}
    for reader in np.unique(readers):
        theirs = groups.members[np.flatnonzero(readers == reader)]
        adding = np.unique(owners[theirs.indices])
        if own in adding:
            members[parties[reader]] = _rows(theirs[:, sensors])
        if own in (reader, *adding):
            senders[parties[reader]] = [parties[party] for party in adding if party != reader]
    read = np.flatnonzero(readers == own)
    reads = groups.reads[sensors][:, read].tocoo()
    edges = zip(reads.row.tolist(), reads.col.tolist(), reads.data.tolist(), strict=True)
    return Routes(senders=senders, members=members, sizes=np.diff(groups.members.indptr)[read].tolist(), reads=[*edges])


def agree_routes(link: Link, job: Settings, data: PartyData, live: np.ndarray) -> Routes:
    """`live` is a mask of the sensors whose training readings vary."""
    if link.peers:
        send_graph(link, data, live=live)
        return Routes.model_validate(link.recv(COORDINATOR, GRAPH))
    if not job.simulates_devices:
        return Routes()
    groups = form_groups(data.edges.adjacency, np.arange(len(live)), live, job.privacy.min_count)
    return _routes(groups, np.zeros(len(live), int), np.zeros_like(groups.readers), link.parties, 0)


def plan_routes(link: Link, job: Settings) -> None:
    """The coordinator's side of `agree_routes`."""
    if len(link.parties) == 1:
        return
    adjacency, graphs = receive_graph(link)
    owners = np.repeat(np.arange(len(graphs)), [len(graph["ids"]) for graph in graphs])
    groups = form_groups(adjacency, owners, np.concatenate([graph["live"] for graph in graphs]), job.privacy.min_count)
    for own, party in enumerate(link.parties):
        link.send(party, Kind.OVERLAP, GRAPH, _routes(groups, owners, groups.readers, link.parties, own).model_dump())


def member_matrix(groups: list[list[int]], places: np.ndarray) -> Any:
    """`[groups, sensors]`, given each sensor's number in training, or -1."""
    rows = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    sensors = np.array([sensor for group in groups for sensor in group], int)
    return _renumbered(sensors, rows, np.ones(len(rows)), places, len(groups)).T


def _renumbered(sensors: np.ndarray, groups: np.ndarray, values: np.ndarray, places: np.ndarray, count: int) -> Any:
    """`[sensors, groups]`, without the sensors that are gone."""
    now = np.full(max(sensors.max(initial=0), places.max(initial=0)) + 2, -1)
    now[places] = np.arange(len(places))
    kept = now[sensors] >= 0
    return scipy.sparse.csr_array((values[kept], (now[sensors[kept]], groups[kept])), (len(places), count))


def _add_up(link: Link, tag: str, senders: Mapping[str, list[str]], terms: Mapping[str, np.ndarray]) -> np.ndarray:
    """Sends each reader its term, and returns the flat sum of those that this party gets."""
    for reader in (party for party in link.peers if party in terms):
        encoded = RING64.encode(terms[reader], len(link.parties))
        for peer in (peer for peer in senders[reader] if peer != link.name):
            secret, number = link.next_mask(peer)
            add_masks(encoded, RING64, link.name, {peer: secret}, number)
        told = kind_of_sum(senders[reader], reader)
        kind = Kind.SEALED if len(senders[reader]) > 1 else told
        link.send(reader, kind, tag, {"vector": encoded}, onward=[(told, reader)])
    if link.name in terms:
        return terms[link.name].ravel()
    return opened([link.recv(peer, tag)["vector"] for peer in senders.get(link.name, ())])


def opened(vectors: list[np.ndarray]) -> np.ndarray:
    """The masks cancel in the sum of all senders' vectors."""
    return RING64.decode(np.sum(vectors, axis=0, dtype=np.uint64).reshape(-1), 1, 1) if vectors else np.zeros(0)


def _group_means(link: Link, data: PartyData, standard: np.ndarray, routes: Routes, places: np.ndarray) -> np.ndarray:
    """`[groups, steps]`. A step at which a member has no reading yet, or too few a new one, takes a recent mean."""
    members = {reader: member_matrix(groups, places) for reader, groups in routes.members.items()}
    sizes = np.array(routes.sizes, int)[:, None]
    shape = len(sizes), len(standard)
    flags = np.isfinite(np.vstack([standard, data.content.readings])).T.astype(float)
    counts = _add_up(link, COUNTS, routes.senders, {reader: one @ flags for reader, one in members.items()})
    known, reporting = np.split(np.rint(counts).reshape(shape[0], 2 * shape[1]), 2, axis=1)
    usable = (known == sizes) & (reporting >= FEWEST)
    for peer in routes.senders.get(link.name, ()):
        link.send(peer, Kind.TOTALS, USABLE, {"steps": usable})
    wanted = {reader: usable if reader == link.name else link.recv(reader, USABLE)["steps"] for reader in members}
    rounded = np.rint(np.nan_to_num(standard.T) * _GRID) / _GRID
    terms = {reader: one @ rounded * wanted[reader] for reader, one in members.items()}
    means = np.where(usable, _add_up(link, SUMS, routes.senders, terms).reshape(shape) / sizes, np.nan)
    steps = np.arange(shape[1])
    latest = np.maximum.accumulate(usable * steps, axis=1)
    return np.where(steps - latest < data.content.history, np.take_along_axis(means, latest, 1), np.nan)


def neighbour_means(
    link: Link, data: PartyData, standard: np.ndarray, routes: Routes, places: np.ndarray
) -> np.ndarray:
    """`[steps, sensors]`: the weighted mean of `standard` over each sensor's neighbours. All parties call it at once.

    A party's own neighbours count one by one, and any other as the mean of its group.
    """
    for peer in link.peers:
        link.send(peer, Kind.SCHEMA, STEPS, {"steps": steps_of(data)})
    refuse_other_steps({link.name: steps_of(data)} | {peer: link.recv(peer, STEPS)["steps"] for peer in link.peers})
    is_simulated = link.name == DEVICES and not link.peers
    if not (link.peers or is_simulated):
        routes = Routes()
    sensors, groups, weights = np.array(routes.reads).reshape(-1, 3).T
    reads = _renumbered(sensors.astype(int), groups.astype(int), weights, places, len(routes.sizes))
    values = _group_means(link, data, standard, routes, places)
    if not is_simulated:
        reads = scipy.sparse.hstack([reads, data.edges.adjacency], "csr")
        values = np.vstack([values, standard.T])
    totals = reads @ np.isfinite(values).astype(float)
    return np.divide(reads @ np.nan_to_num(values), totals, np.full(totals.shape, np.nan), where=totals > 0).T
