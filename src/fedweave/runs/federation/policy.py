"""Holds a submitted job against a site file. What it finds is safe to tell the submitter."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.data.cells import Words
from fedweave.data.party import PartyData
from fedweave.data.tables import Table, column_text
from fedweave.errors import RefusalError
from fedweave.job.job import Job
from fedweave.names import folded
from fedweave.runs.disclosures import in_one_sentence
from fedweave.runs.federation.request import Request, data_names
from fedweave.runs.federation.site import SiteHome
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.settings.tables import LAYOUT_KEYS
from fedweave.store.model import StoredModel

_RARE_CLASSES = 20
"""A label with more classes than this that the site hardly holds is more likely a name than a class."""

_NAMING_KEYS = {"id", "normalise", "columns"}

KINDS_HEADING = "Others would learn:"

_COLUMN_KEYS = ("id", "label", "source", "target", "weight", "owner", "time", "text", "relation", "edge_id")


def _tables(job: Job, name: str) -> dict[str, list[str]]:
    return {key: data_names(source) for key, source in job.parties[name].files().items()}


def withheld_among(home: SiteHome, columns: Iterable[str]) -> list[str]:
    """A slip of case in the site file must not let a column out, nor must a second one of its name."""
    withheld = {folded(name) for name in home.rules.withheld}
    return [name for name in columns if withheld & {folded(name), folded(re.sub(r"\.\d+$", "", name))}]


def _about_withheld(home: SiteHome, job: Job) -> Iterator[str]:
    keys = job.party(home.kit.member)
    for key in _COLUMN_KEYS:
        for column in withheld_among(home, data_names(getattr(keys, key))):
            yield f"it withholds the column {column!r}, which the job names as data.{key}"
    # Read in another way, a withheld column would turn up under another name.
    for key in LAYOUT_KEYS if home.rules.withheld else ():
        if key in keys.given() and getattr(keys, key) != getattr(home.rules, key):
            yield f"it withholds columns, so its site file alone says how its files are read; remove data.{key}"


def objections(
    home: SiteHome, request: Request, job: Job, kinds: Mapping[Kind, str], peers: list[str]
) -> Iterator[str]:
    rules = home.rules
    for kind in (kind for kind in kinds if kind not in home.allowed):
        yield f"it does not disclose '{kind}', which follows from this: {kinds[kind]}"
    for peer in (peer for peer in peers if peer not in rules.peers):
        yield f"its site file does not list {peer} among its peers"
    for names in _tables(job, home.kit.member).values():
        yield from (f"its site file has no data named {name!r}" for name in names if name not in rules.data)
    yield from (f"its site file does not allow the model {name}" for name in job.own_code if name not in rules.models)
    if request.action == "train" and job.privacy.min_count < rules.min_count:
        yield f"it names no category that it holds fewer than {rules.min_count} times; raise privacy.min_count"
    if job.simulation.active:
        yield "[simulation] is for runs on one machine; remove it"
    yield from _about_withheld(home, job)


def refuse_other_ids(job: Job, model: StoredModel) -> None:
    """Under another id a row could be looked up by another column, and would have a new budget."""
    keys = job.party(model.party)
    stored = model.settings["data"]
    values = keys.model_dump(include=_NAMING_KEYS & keys.given().keys())
    changed = [key for key, value in values.items() if json.dumps(value) != json.dumps(stored.get(key))]
    if changed:
        raise RefusalError(
            f"data.{key}: differs from that with which the model was trained; remove it" for key in changed
        )


def refuse_revealing_labels(home: SiteHome, data: PartyData) -> None:
    """Class names are told to all. Every row counts, since a job chooses how few of them train."""
    for counts in (label.counts() for label in data.labels if isinstance(label, Words)):
        rare = counts[(counts > 0) & (counts < home.rules.min_count)]
        if len(rare) > _RARE_CLASSES or (rare == 1).sum() > max(counts.sum() / 2, 2):
            raise RefusalError("the label has so many rare values that naming its classes would name single rows")


def with_local_files(home: SiteHome, job: Job) -> Job:
    """The job with this site's data names replaced by its files. No other party's entry is ever opened."""
    name = home.kit.member
    keys = job.as_dict()

    def files(source: Any) -> Any:
        if isinstance(source, dict):
            return {kind: files(part) for kind, part in source.items()}
        return [path for data_name in data_names(source) for path in home.rules.data[data_name]]

    for key in _tables(job, name):
        keys["parties"][name][key] = files(keys["parties"][name][key])
    keys["parties"][name] |= {key: value for key, value in home.rules.given().items() if key in LAYOUT_KEYS}
    return Job(**keys)


def without_withheld(home: SiteHome, table: Table) -> Table:
    """In a table of sparse features, the name of a column stands in the rows."""
    if home.rules.withheld and "feature" in table.columns:
        names = column_text(table.columns["feature"])
        hidden = withheld_among(home, names.unique().drop_null().to_pylist())
        is_hidden = pc.is_in(names, pa.array(hidden, names.type)).to_numpy()
        table = table.take(np.flatnonzero(~is_hidden))
    return replace(table, arrow=table.arrow.drop_columns(withheld_among(home, table.columns)))


def summary(
    home: SiteHome,
    request: Request,
    job: Job,
    kinds: Mapping[Kind, str],
    hosts: list[str],
    totals: Iterable[Mapping[str, Any]],
) -> str:
    """For the owner who is asked to approve. The submitter's own words are quoted, so that they cannot add a line."""
    name = home.kit.member
    keys = job.party(home.kit.member)
    others = ", ".join(party for party in job.parties if party != name) or "no other party"
    if request.action == "train":
        start = f", going on from {request.model}" if request.model else ""
        label = ", ".join(map(repr, keys.label))
        unread = ", ".join(map(repr, [*keys.id, *keys.ignore]))
        model = " or ".join(job.candidates) or job.model.title
        lines = [f"Train the model {request.name} ({model}, {job.task}){start}, with {others}."]
        lines.append(job.spec.describe(name) or f"It predicts {label} from every column but {unread}.")
        lines += _about_budget(job, totals)
    elif request.action == "answer":
        lines = [f"Stand by with {others}, to score single ids with the model {request.model} for its label holder."]
        lines.append("Each query tells the other parties its id, also one that they lack, and the holder who has it.")
        lines.append(
            f"This site takes part in {home.rules.queries_per_minute} queries a minute at most (queries_per_minute), "
            f"and gives its part of {home.rules.predictions_per_row} scores for each id (predictions_per_row)."
        )
        lines.append(
            "The coordinator learns of each query whether all parties answer for its id, and so does each party."
        )
        reading = keys.model_dump(exclude=set(keys.file_keys()), exclude_defaults=True) | {"id": keys.id}
        lines.append(f"It reads its rows with: {json.dumps(reading, sort_keys=True, default=str)}")
        lines.append("The approval holds until `fedweave federation withdraw`.")
    else:
        lines = [f"Predict with the model {request.model}, beside {others}. The predictions stay here."]
    for key, names in _tables(job, name).items():
        lines.append(f"It reads as {key}: {', '.join(path for one in names for path in home.rules.data[one])}")
    if home.rules.withheld:
        lines.append(f"Withheld from it: {', '.join(home.rules.withheld)}")
    if hosts:
        lines.append(f"The coordinator sits at {', '.join(hosts)}, which sees all that the coordinator sees.")
    lines += [in_one_sentence(job, kinds), *job.spec.trust()]
    lines.append(KINDS_HEADING)
    return "\n".join([*lines, *(f"  {kind}: {MEANING[kind]} ({reason})" for kind, reason in kinds.items())])


def _about_budget(job: Job, totals: Iterable[Mapping[str, Any]]) -> list[str]:
    privacy = job.privacy
    if privacy.epsilon is None:
        return ["It has no privacy.epsilon, and so no differential privacy for whole records."]
    lines = [f"It may spend epsilon {privacy.epsilon:g} (delta {privacy.delta:g}) for each {privacy.unit}."]
    for one in totals:
        cap = f" of {one['cap']:g}" if one["cap"] is not None else ""
        lines.append(f"  {one['data']!r} has spent {one['epsilon']:.3g}{cap} so far.")
    if job.spec.leaves_unlabelled_open:
        lines.append("That covers labelled rows alone. Unlabelled rows train with no noise.")
    if privacy.unit in WHOLE_UNITS:
        lines.append("That does not cover names, row counts, or the statistics of columns without privacy.bounds.")
    return lines


def about_hosts(hosts: Iterable[str]) -> list[str]:
    """For a result's warnings."""
    return [f"the coordinator sat at {host}, which saw all that the coordinator saw" for host in hosts]
