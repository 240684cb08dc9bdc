"""The parties agree on one schema: first on names, then on securely summed statistics."""

from collections.abc import Collection

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE
from fedweave.data.layout import Layout, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.statistics import TrainingRows, fit_schema
from fedweave.job import COORDINATOR, Job, Privacy

_NAMES = "column names and row counts"


def statistics_sum(trainers: Collection[str], privacy: Privacy) -> SecureSum:
    return SecureSum("column statistics", trainers, WIDE, masked=privacy.secure_aggregation)


def agree_party(link: Link, job: Job, data: PartyData) -> tuple[Layout, Schema]:
    summary = summarise(data, job.privacy.min_count).model_dump()
    link.send(COORDINATOR, Kind.SCHEMA, _NAMES, summary, onward=[(Kind.SCHEMA, peer) for peer in link.peers])
    layout = Layout.model_validate(link.recv(COORDINATOR, _NAMES))
    statistics = statistics_sum(layout.trainers, job.privacy)
    return layout, fit_schema(TrainingRows.of(data), layout, lambda values: statistics.total(link, values))


def agree_coordinator(link: Link, job: Job) -> tuple[Layout, Schema]:
    summaries = {party: Summary.model_validate(link.recv(party, _NAMES)) for party in link.parties}
    keys = job.party(link.parties[0])
    layout = merge(summaries, keys.label, keys.positive)
    for party in link.parties:
        link.send(party, Kind.SCHEMA, _NAMES, layout.model_dump())
    statistics = statistics_sum(layout.trainers, job.privacy)
    return layout, fit_schema(TrainingRows.none(layout), layout, lambda _: statistics.share(link))
