"""Warnings about data that will train, but perhaps not as its owner expects."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.labels import class_key
from fedweave.data.layout import Layout, Summary, is_identifier
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.splits import TEST
from fedweave.job import Job


def _some(names: list[str]) -> str:
    return ", ".join(f"{name!r:.40}" for name in names[:5]) + (
        f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    )


def about_edges(data: PartyData, holders: Holders) -> Iterator[str]:
    cross = data.edges.cross
    owners = sum(holders.values(), np.zeros(len(cross.far_ids), int))
    for odd, cause in ((owners == 0, "no party owns"), (owners > 1, "several other parties hold")):
        if len(ends := np.flatnonzero(odd)):
            count = int(odd[cross.far].sum())
            yield (
                f"{cross.locate(cross.far_row[ends[0]])}: {cause} the id {cells.show_id(cross.far_ids, ends[0])}; "
                f"{count:,} such edge{'s' * (count > 1)} of {data.name} {'are' if count > 1 else 'is'} dropped"
            )


def about_columns(
    job: Job, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
) -> Iterator[str]:
    first = next(iter(parties.values()))
    for column in sorted(first.columns.kinds().keys() - set(layout.numbers)):
        words = [data.columns.categories[column] for data in parties.values()]
        kept = set(layout.categories.get(column, ()))
        if not kept and any(map(is_identifier, words)):
            yield f"column {column!r} is nearly unique text, so it is taken for an id and ignored"
        elif not any(len(one.names) for one in words):
            yield f"column {column!r} is empty, so it is ignored"
        elif rare := len({name for one in words for name in one.names.to_pylist()} - kept):
            yield (
                f"column {column!r}: {rare:,} of its categories are left out, since no party holds them "
                f"{job.privacy.min_count} times (privacy.min_count) or there are too many"
            )
        for party, summary in summaries.items() if len(parties) > 1 else ():
            elsewhere = {
                name
                for data, one in zip(parties, words, strict=True)
                if data != party
                for name in one.names.to_pylist()
            }
            if only := [name for name in summary.categories[column] if name not in elsewhere]:
                yield (
                    f"column {column!r}: only {party} has {_some(only)}; the weights for such a category move with "
                    "that party's data alone, which the others can see"
                )
    if not (layout.numbers or layout.categories or layout.listed):
        yield "no feature column is left, so the model sees the shape of the graph alone"


def about_labels(parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
    for name, data in parties.items():
        if not layout.sizes[name].train:
            yield f"{name} has no labelled training rows; it gets predictions, but teaches the model nothing"
        for label, classes in zip(data.labels, layout.classes or (), strict=False):
            assert isinstance(label, Words)
            known, tested = (
                set(map(class_key, classes)),
                label.names.filter(label.counts(data.rows(TEST)) > 0),
            )
            if new := [word for word in tested.to_pylist() if class_key(word) not in known]:
                yield f"{data.source}: only test rows have the class {_some(new)}, which the model can never predict"
    if not any(sizes.val for sizes in layout.sizes.values()):
        yield "there are no validation rows, so every round is run and the last one is kept"


def about_privacy(job: Job, matches: Mapping[str, Holders]) -> Iterator[str]:
    if job.cross_edges == "exact":
        yield (
            'privacy.cross_edges = "exact" gives raw data away: a party can solve for the features and training '
            'labels of every foreign node that it shares an edge with; "scores" does not'
        )
    crossing = any(held.any() for holders in matches.values() for held in holders.values())
    if crossing and job.privacy.cross_edges == "drop" and job.model.name != "mlp":
        yield 'the edges between parties are ignored; privacy.cross_edges = "scores" uses them, and discloses more'
