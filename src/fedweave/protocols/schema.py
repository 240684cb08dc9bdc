"""The parties agree on one schema: first on names, then on securely summed statistics.

A resumed run takes both from its checkpoint, so that no sum is opened again over other parties. A
run that goes on from an earlier model keeps that model's schema, since its weights depend on it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from fedweave import mpc
from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE, Ring64
from fedweave.data.cells import show_id
from fedweave.data.labels import class_key
from fedweave.data.layout import Layout, Summary
from fedweave.data.outliers import ABSURD_LABEL
from fedweave.data.party import PartyData
from fedweave.data.pool import Pool
from fedweave.data.schema import Schema
from fedweave.data.splits import NONE
from fedweave.data.statistics import agree_schema, declared_in
from fedweave.data.weighing import reweighed, total_mass
from fedweave.errors import InputError
from fedweave.names import COORDINATOR
from fedweave.protocols.pools import STATISTICS, PairPool, SharesPool
from fedweave.settings.base import Settings
from fedweave.settings.sealed import computing_among
from fedweave.settings.tables import Privacy
from fedweave.store.model import StoredModel, from_files, to_files

_NAMES = "column names and row counts"
_KNOWN = "earlier column statistics"
_HOSTED = "whether the coordinator sits at a party"
_EARLIER_MODEL = "the earlier model"


def statistics_sum(trainers: Collection[str], privacy: Privacy) -> SecureSum:
    return SecureSum(STATISTICS, trainers, WIDE, masked=privacy.secure_aggregation)


def _sum_for(values: np.ndarray, trainers: Collection[str], privacy: Privacy) -> SecureSum:
    """Counts fit a ring a sixth as wide."""
    statistics = statistics_sum(trainers, privacy)
    return replace(statistics, ring=Ring64(fraction_bits=0)) if values.dtype.kind == "i" else statistics


def _refuse_absurd_labels(data: PartyData, schema: Schema) -> None:
    """A party with few labels cannot tell an absurd one by its own."""
    for name, label, scaling in zip(data.keys.label, data.labels, schema.labels.scalings or (), strict=False):
        assert isinstance(label, np.ndarray)
        absurd = np.flatnonzero(scaling.fences.outside(label, ABSURD_LABEL) & (data.split != NONE))
        if len(absurd):
            raise InputError(
                f"{data.source}: the {name!r} of {show_id(data.ids, absurd[0])}, {label[absurd[0]]:g}, is far outside "
                "the other labels of all parties; correct it, or leave the cell empty"
            )


def refuse_new_classes(layout: Layout, schema: Schema) -> None:
    """Raise unless an earlier model, with this schema, has an output for every class."""
    if layout.label_count != len(schema.labels.classes or schema.labels.scalings or ()):
        raise InputError("--from: the earlier model has another number of label columns; name the same ones")
    for names, known in zip(layout.classes or (), schema.labels.classes or (), strict=False):
        new = [name for name in names if class_key(name) not in set(map(class_key, known))]
        if new:
            raise InputError(f"--from: the earlier model has no output for the class {new[0]!r}; train afresh")


def agree_names(link: Link, summary: Summary) -> Layout:
    link.send(
        COORDINATOR, Kind.SCHEMA, _NAMES, summary.model_dump(), onward=[(Kind.SCHEMA, peer) for peer in link.peers]
    )
    return Layout.model_validate(link.recv(COORDINATOR, _NAMES))


def _has_dealer(job: Settings, hosts: Collection[str]) -> bool:
    return job.topology != "peers" and not hosts and job.privacy.secure_aggregation


def _agree_on_dealer(link: Link, job: Settings) -> bool:
    """A single site may know where the coordinator sits, and all must take the same way."""
    if len(link.parties) == 1 or not _has_dealer(job, ()):
        return False
    if link.name != COORDINATOR:
        onward = [(Kind.SCHEMA, peer) for peer in link.peers]
        link.send(COORDINATOR, Kind.SCHEMA, _HOSTED, {"hosted": bool(link.hosts)}, onward=onward)
        return not link.recv(COORDINATOR, _HOSTED)["hosted"]
    told = [link.recv(party, _HOSTED)["hosted"] for party in link.parties]
    hosted = bool(link.hosts) or any(told)
    for party in link.parties:
        link.send(party, Kind.SCHEMA, _HOSTED, {"hosted": hosted})
    return not hosted


def joins_pairs(job: Settings, hosts: Collection[str]) -> bool:
    """Whether the statistics of just two parties stay on shares, and are opened only coarsely."""
    return _has_dealer(job, hosts) and job.privacy.min_count > 1


def summed_schema(link: Link, job: Settings, layout: Layout, data: PartyData | None) -> Schema:
    """From secure sums, and on shares what those would show of a few rows. The coordinator has no `data`."""
    rows = max(sum(sizes.nodes for sizes in one.sizes.values()) for one in (layout, *layout.parts.values()))
    mass = total_mass(layout.sizes)
    rows = max(rows, int(mass.train)) if mass and mass.whole else rows
    least = job.privacy.min_count
    has_dealer = _agree_on_dealer(link, job)
    joined: list[mpc.Mpc] = []

    def total(trainers: Collection[str], values: np.ndarray) -> np.ndarray:
        summed = _sum_for(values, trainers, job.privacy)
        return summed.total(link, values) if data else summed.share(link)

    def shares() -> mpc.Mpc:
        if not joined:
            joined.append(stack.enter_context(mpc.join(link, computing_among(link.parties, None))))
        return joined[0]

    def pool(trainers: Collection[str]) -> Pool:
        if len(trainers) < 2 or not has_dealer:
            return Pool(partial(total, trainers), least, rows)
        kind = PairPool if len(trainers) == 2 and joins_pairs(job, link.hosts) else SharesPool
        return kind(partial(total, trainers), least, rows, shares)

    with ExitStack() as stack:
        return agree_schema(data, layout, pool, declared_in(job))


def agree_statistics(link: Link, data: PartyData, agree: Callable[[], Schema]) -> Schema:
    known = link.recv(COORDINATOR, _KNOWN)
    if known:
        return Schema.model_validate(known)
    schema = agree()
    _refuse_absurd_labels(data, schema)
    return schema


def agree_coordinator(
    link: Link,
    job: Settings,
    merge: Callable[[Mapping[str, Summary]], Layout],
    agree: Callable[[Layout], Schema],
    agreed: tuple[Layout, Schema] | None,
    previous: StoredModel | None,
) -> tuple[Layout, Schema]:
    summaries = {party: Summary.model_validate(link.recv(party, _NAMES)) for party in link.parties}
    layout = agreed[0] if agreed else merge(summaries)
    known = agreed[1] if agreed else None
    if previous:
        refuse_new_classes(layout, previous.schema)
        known = known or previous.schema.model_copy(update={"labels": reweighed(previous.schema.labels, layout.sizes)})
    statistics = statistics_sum(layout.trainers, job.privacy)
    for party in link.parties:
        link.send(party, Kind.SCHEMA, _NAMES, layout.model_dump())
        kind = statistics.kind_for(party) if job.spec.opens_sums else Kind.TOTALS
        link.send(party, kind if known else Kind.SEALED, _KNOWN, known.model_dump() if known else {})
    return layout, known or agree(layout)


def _send_model(link: Link, model: StoredModel, to: str) -> None:
    files = {name: np.frombuffer(content, np.uint8) for name, content in to_files(model.shared_part()).items()}
    link.send(to, kind_of_sum(model.parties, to), _EARLIER_MODEL, files)


def _receive_model(link: Link, sender: str) -> StoredModel | None:
    files = link.recv(sender, _EARLIER_MODEL)
    return from_files(lambda name: files[name].tobytes(), f"the model from {sender}") if files else None


def hand_over(link: Link, previous: StoredModel | None) -> None:
    """Coordinator: give the earlier model, if there is one, to the parties that did not train it."""
    for party in link.parties:
        if previous and party not in previous.parties:
            _send_model(link, previous, party)
        else:
            link.send(party, Kind.SEALED, _EARLIER_MODEL, {})


def take_over(link: Link, own: StoredModel | None) -> StoredModel | None:
    """Party: the model to go on from, if there is one."""
    model = _receive_model(link, COORDINATOR) or own
    # A peer's copy of the coordinator has no gate, so there the first of the earlier members hands the model on.
    earlier = [party for party in link.parties if model and party in model.parties]
    if model and link.stand_in and earlier:
        if link.name not in earlier:
            return _receive_model(link, earlier[0])
        for peer in link.peers:
            if link.name == earlier[0] and peer not in earlier:
                _send_model(link, model, peer)
    return model
