"""Warnings about types, derived features and time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedweave.data import cells
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived, source_columns
from fedweave.data.edge_list import relation_parts
from fedweave.data.layout import Layout
from fedweave.data.node_views import NodeGraph
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN
from fedweave.data.timeline import start_keys


def with_given_columns(parties: Mapping[str, PartyData]) -> dict[str, PartyData]:
    """Without derived columns, and without the columns of other types that a type column leaves empty."""
    kinds = [data.columns.kinds() for data in parties.values()]
    left = {name for own in kinds for name in own if is_derived(name)}
    if any(data.keys.node_type for data in parties.values()):
        left |= {name for name in kinds[0] if all(own.get(name) == "empty" for own in kinds)}

    def given(columns: Columns) -> Columns:
        numbers = {name: one for name, one in columns.numbers.items() if name not in left}
        categories = {name: one for name, one in columns.categories.items() if name not in left}
        return replace(columns, numbers=numbers, categories=categories)

    return {name: replace(data, columns=given(data.columns)) for name, data in parties.items()}


def _about_derived(parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
    held = {name: set(filter(is_derived, data.columns.numbers)) for name, data in parties.items()}
    used = source_columns(layout.numbers)
    if used:
        yield (
            f"features are derived from the edge columns {', '.join(map(repr, used[:10]))}; list under data.ignore "
            "any that gives the label away, or set data.derive = false"
        )
    every: set[str] = set().union(*held.values())
    for name in (name for name in held if held[name] != every):
        lost = source_columns(every - held[name])
        if lost:
            yield f"no features are derived from {', '.join(map(repr, lost[:10]))}, which {name} has no numbers for"
        elif not held[name]:
            yield f"no features are derived from the edges, since {name} derives none; set data.derive = true for them"


def _about_strangers(data: PartyData, graph: NodeGraph) -> Iterator[str]:
    """Only nodes of the labelled type are looked for at other parties."""
    edges = graph.network.edges
    kind = next(iter(graph.network.types))
    rows, names = edges.far_ends()
    kinds = np.array([relation_parts(key)[::2] for key in edges.relation.names.to_pylist()], object).reshape(-1, 2)
    far_kind = kinds[edges.relation.codes[rows], (edges.source[rows] >= 0).astype(int)]
    odd = np.flatnonzero(far_kind != kind)
    if len(odd) and not data.keys.counterparties:
        yield (
            f"{edges.locate(rows[odd[0]])}: {data.name} has no node {cells.show_id(names, odd[0])}; {len(odd):,} such "
            "edges are dropped; list their ends too, or set data.counterparties = true"
        )


def _about_time(data: PartyData, graph: NodeGraph) -> Iterator[str]:
    edges = graph.network.edges
    time = graph.network.time
    if time is None or edges.time is None or not data.rows(TRAIN).any():
        return
    trains = np.append(np.pad(data.rows(TRAIN), (0, len(time) - len(data.ids))), False)
    own = np.concatenate(
        [edges.time[trains[ends]] <= time[ends[trains[ends]]] for ends in (edges.source, edges.target)]
    )
    if len(own) and own.mean() < 0.5:
        remedy = (
            "a node's time is the moment at which it is scored"
            if graph.untimed == -np.inf
            else f"give the nodes a {data.keys.time!r} too, or set a later data.val_from"
        )
        yield f"data.time: the training nodes of {data.name} see only {own.mean():.0%} of their edges; {remedy}"


def about_networks(parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
    yield from _about_derived(parties, layout)
    graphs: dict[str, NodeGraph] = {name: data.content for name, data in parties.items() if data.content}
    for name, graph in graphs.items():
        yield from _about_strangers(parties[name], graph)
        yield from _about_time(parties[name], graph)
    starts = {graph.starts for name, graph in graphs.items() if graph.starts and layout.sizes[name].train}
    if len(starts) > 1:
        earliest = " and ".join(f"data.{key} = {value}" for key, value in start_keys(min(starts)).items())
        yield (
            "data.time: each party splits by its own rows, so one may train on what is later than another's test "
            f"rows; give all the same periods, as with {earliest}"
        )
