"""A vertical job under `data.as_of`. The label holder has the moments, and the others' data is brought to them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.clock import ALWAYS, Clock
from fedweave.data.derived import is_derived
from fedweave.data.edges import no_edges
from fedweave.data.entities import Entities, common, comparable, matching_keys, rows_to_read
from fedweave.data.history import At, History, with_moments
from fedweave.data.moments import read_history
from fedweave.data.network import first_rows
from fedweave.data.node_views import edges_among_rows, only
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.time_units import NUMBERS
from fedweave.data.timeline import debuts
from fedweave.data.unfolding import everyone, unfolded
from fedweave.errors import InputError, Problems, RefusalError
from fedweave.settings.base import Settings

MOST_MOMENTS = 120
"""Of one id in one command, at a party whose data depends on them."""
SEVERAL_HOLDERS = "data.as_of: takes the moments of one label holder, and {} have labels; run a job for each"


class Asked(NamedTuple):
    """The holder's rows of the common ids, as another party is told of them."""

    ids: np.ndarray
    """Each row's place among the common ids, in their sorted order."""
    moments: np.ndarray
    """In days since 1970 if `is_dated`. A party that has no use for them gets stand-ins, which count an id's rows."""
    learns_until: float
    is_dated: bool
    are_dates: bool = False
    """Whether the moments have no time of day."""


def id_keys(data: PartyData) -> pa.Array:
    """Each id once, as it is compared."""
    return comparable(data.history.ids, len(data.keys.id), data.keys.normalise)


def has_edges(data: PartyData) -> bool:
    return bool(len(data.history.network.edges))


def needs_moments(data: PartyData) -> bool:
    """Whether anything that the party brings to a row depends on the row's moment."""
    history: History = data.history
    changes = any(np.any(records.since > ALWAYS) for records in history.records.values())
    return bool(changes or data.ages or has_edges(data))


def takes_part(data: PartyData) -> bool:
    return bool(data.columns.kinds() or data.columns.listed or has_edges(data))


def _turns(rows: At) -> np.ndarray:
    """For each row, how many earlier ones its id has."""
    order = np.lexsort((rows.moment, rows.node))
    nodes = rows.node[order]
    return (np.arange(len(nodes)) - np.searchsorted(nodes, nodes))[np.argsort(order)]


def _keyed(data: PartyData, rows: At, turns: np.ndarray) -> PartyData:
    """Rows are matched by their id and their turn, so no spelling or unit of a moment has a part in that."""
    keys = with_moments(id_keys(data).take(rows.node), pa.array(turns).cast(pa.large_string()))
    return replace(data, content=Entities(keys))


def _with_edges(data: PartyData, wanted: At) -> PartyData:
    """The rows of its history, and then the `wanted` ones."""
    graph = unfolded(data, wanted)
    edges = edges_among_rows(graph.content.network, directed=data.keys.directed)
    return replace(graph, edges=replace(edges, cross=no_edges(0).cross), parts={}, facts={})


def _nodes(data: PartyData) -> At:
    """Those of all its rows."""
    assert data.columns.subjects is not None and data.moments is not None
    return At(data.columns.subjects, data.moments)


def _from_first_edge(history: History) -> History:
    """For a party with edges alone. That it will hold an id later is not known at a moment."""
    records = history.records[""]
    first = debuts(history.network.edges, len(history.ids))[records.node]
    since = np.where(np.isfinite(first), np.nextafter(first, np.inf), ALWAYS)
    return replace(history, records={"": replace(records, since=since)})


def _at(data: PartyData, rows: At) -> PartyData:
    """A party without labels, with these rows."""
    history = replace(data.history, rows=rows)
    blank = replace(data, labels=[], split=np.zeros(len(rows.node), np.int8), key_columns=None, history=history)
    return _with_edges(replace(blank, sides=None, sample_weights=None), rows)


def read_at_moments(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """As `read_entities`."""
    keys = files.keys
    found = rows_to_read(files, problems, labelled=labelled)
    if found is None:
        return None
    own, holds = found
    with problems.gathering():
        own_job = job.changed({"task": keys.own_task or job.task})
        data, _ = read_history(own_job, own, problems, known, labelled=holds, asks=holds)
        matching_keys(data.history.ids, first_rows(own.tables["nodes"], keys), keys, problems)
        history: History = data.history
        if not files.tables.keys() - {"edges", "features"}:
            history = _from_first_edge(history)
        wanted = tuple(filter(is_derived, known.kinds)) if known else None
        derives = "edges" in own.tables and (keys.derive is not False if wanted is None else bool(wanted))
        history = replace(history, derived=wanted, directions=(keys.directed,) * derives)
        data = replace(data, history=history, labels=data.labels if holds else [])
        data = _with_edges(data, history.rows)
        lacking = [name for name in wanted or () if name not in data.columns.numbers]
        if lacking:
            raise InputError(
                f"parties.{own.name}.edges: the model was trained with {lacking[0]!r}; give it such edges again"
            )
        rows = _nodes(data)
        return replace(_keyed(data, rows, _turns(rows)), keys=keys.model_copy(update={"time": data.keys.time}))
    return None


def as_holder(data: PartyData, *, on_graph: bool) -> PartyData:
    """On a graph it has all its ids at each of its moments, since messages pass among the common rows alone."""
    if data.key_columns is None:
        raise InputError(
            f"{data.source}: no column {data.keys.as_of!r}, which gives each row's moment; add it, or set data.as_of "
            "to the date at which all rows are to be judged"
        )
    if not on_graph:
        return data
    history: History = data.history
    data = _with_edges(data, everyone(history, history.rows.moment))
    return _keyed(data, _nodes(data), _turns(_nodes(data)))


def asked_of(holder: PartyData, shared: np.ndarray, *, with_times: bool) -> Asked:
    """`shared` are the common ids, as positions among the holder's `id_keys` in their sorted order."""
    rows = _nodes(holder)
    place = np.full(len(holder.history.ids), -1)
    place[shared] = np.arange(len(shared))
    rows = At(place[rows.node], rows.moment).take(place[rows.node] >= 0)
    rows = rows.take(np.lexsort((rows.moment, rows.node)))
    per_day = holder.history.clock.per_day
    if with_times:
        unit = per_day or 1
        are_dates = holder.history.grain.moments_are_dates
        return Asked(rows.node, rows.moment / unit, holder.learns_until / unit, bool(per_day), are_dates)
    learning = np.bincount(rows.node[rows.moment <= holder.learns_until], minlength=len(shared))
    return Asked(rows.node, _turns(rows) - learning[rows.node] + 1.0, 0.0, is_dated=True)


def as_asked(data: PartyData, shared: np.ndarray, asked: Asked) -> PartyData:
    """Another party's rows at the holder's moments. It has none where its first row of the id is still to come."""
    most = int(np.bincount(asked.ids).max(initial=0))
    if most > MOST_MOMENTS and needs_moments(data):
        raise RefusalError(
            f"data.as_of: the label holder asks {data.name} about one id at {most:,} moments, and the scores of over "
            f"{MOST_MOMENTS} would trace its history; round the moments down to their week or month, or use fewer"
        )
    history: History = data.history
    history = replace(history, grain=replace(history.grain, moments_are_dates=asked.are_dates))
    clock = history.clock
    times = history.network.edges.time
    has_times = np.any(history.records[""].since > ALWAYS) or (times is not None and np.any(times > ALWAYS))
    if has_times and asked.is_dated != bool(clock.per_day):
        forms = ("plain numbers", "dates")
        raise InputError(
            f"{data.source}: its times are {forms[bool(clock.per_day)]}, and the label holder's moments are "
            f"{forms[asked.is_dated]}; write them alike, or say what the numbers are under data.times"
        )
    if not (has_times or asked.is_dated):
        records = {"": replace(history.records[""], ages={})}
        history = replace(history, clock=Clock(NUMBERS), records=records, edge_ages={})
    per_day = history.clock.per_day or 1
    moments = np.append(asked.moments, asked.learns_until) * per_day
    moments = moments if per_day == 1 else np.rint(moments)
    rows = At(shared[asked.ids], moments[:-1])
    held = history.exists(rows)
    data = _at(replace(data, history=history, learns_until=moments[-1]), rows.take(held))
    return _keyed(data, rows.take(held), _turns(rows)[held])


def met_in_clear(parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
    """What each party has once the holder has told its moments. Without just one holder, nothing changes."""
    holders = [name for name, data in parties.items() if data.labels]
    if len(holders) != 1:
        return parties
    holder = as_holder(parties[holders[0]], on_graph=any(map(has_edges, parties.values())))
    others = {name: data for name, data in parties.items() if not data.labels and takes_part(data)}
    ids = common([id_keys(data) for data in (holder, *others.values())]).sort()
    met = {**parties, holder.name: holder}
    for name, data in others.items() if len(ids) else ():
        asked = asked_of(holder, cells.positions(ids, id_keys(holder)), with_times=needs_moments(data))
        met[name] = as_asked(data, cells.positions(ids, id_keys(data)), asked)
    return met


def before_testing(data: PartyData) -> PartyData:
    """Without the rows of the test period, so that not even their number has a part in training."""
    rows = np.flatnonzero(data.until_testing())
    if len(rows) == len(data.ids) or not len(rows):
        return data
    adjacency = data.edges.adjacency[rows][:, rows]
    edges = replace(data.edges, adjacency=adjacency, count=adjacency.nnz)
    content = Entities(data.content.keys.take(rows), [before_testing(block) for block in data.content.blocks])
    return replace(only(data, rows), edges=edges, content=content)
