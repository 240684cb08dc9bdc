"""Warnings about data that will train, but perhaps not as its owner expects."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedweave.core.moments import period_keys
from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived, source_columns
from fedweave.data.edge_list import relation_parts
from fedweave.data.labels import class_key
from fedweave.data.layout import Layout, Summary, is_identifier
from fedweave.data.node_views import NodeGraph
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.special import is_code_column
from fedweave.data.splits import TEST, TRAIN, VAL, looks_like_split
from fedweave.data.timeline import start_keys
from fedweave.data.unfolding import SINCE
from fedweave.names import some, value_key
from fedweave.settings.base import Settings
from fedweave.store.result import Curve
from fedweave.tasks.base import Task
from fedweave.tasks.classification import can_choose

TEACHES_NOTHING = "has no labelled training rows; it gets predictions, but teaches the model nothing"
NO_VALIDATION = "there are no validation rows, so every round is run and the last one is kept"
_NO_CHOICE = "they cannot choose a round: every round is run and the last one is kept"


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
    used = [name for name in source_columns(layout.numbers) if name not in SINCE]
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


def about_periods(parties: Mapping[str, PartyData]) -> Iterator[str]:
    """Of parties with moments."""
    cut = [data for data in parties.values() if data.history and data.history.starts]
    last = max((data.learns_until for data in cut), default=-np.inf)
    early = [data for data in cut if np.any(data.history.rows.moment[data.rows(TEST)[data.asked]] <= last)]
    if early:
        first = min(early, key=lambda data: data.history.starts)
        keys = " and ".join(f'data.{key} = "{value}"' for key, value in period_keys(first).items())
        yield (
            f"data.as_of: each party splits by its own rows, and another learns from the test period of {first.name}; "
            f"give all the same periods, as with {keys}"
        )


def about_networks(parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
    yield from _about_derived(parties, layout)
    graphs: dict[str, NodeGraph] = {name: data.content for name, data in parties.items() if data.content}
    for name, graph in graphs.items():
        history = parties[name].history
        yield from _about_strangers(parties[name], NodeGraph(history.network) if history else graph)
        yield from () if history else _about_time(parties[name], graph)
    yield from about_periods(parties)
    timed = {name: graph for name, graph in graphs.items() if not graph.is_unfolded}
    starts = {graph.starts for name, graph in timed.items() if graph.starts and layout.sizes[name].train}
    if len(starts) > 1:
        earliest = " and ".join(f"data.{key} = {value}" for key, value in start_keys(min(starts)).items())
        yield (
            "data.time: each party splits by its own rows, so one may train on what is later than another's test "
            f"rows; give all the same periods, as with {earliest}"
        )


def _held_alone(held: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Of each party's names, those that no other has. Empty if there is no other party."""
    holders = Counter(name for names in held.values() for name in names)
    return {party: {name for name in names if holders[name] == 1} for party, names in held.items() if len(held) > 1}


def about_edges(data: PartyData, holders: Holders) -> Iterator[str]:
    cross = data.edges.cross
    owners = sum(holders.values(), np.zeros(len(cross.far_ids), int))
    for odd, cause in (
        ((owners == 0) & (not data.keys.counterparties), "no party owns"),
        (owners > 1, "several other parties hold"),
    ):
        ends = np.flatnonzero(odd)
        if len(ends):
            count = int(odd[cross.far].sum())
            yield (
                f"{cross.locate(cross.far_row[ends[0]])}: {cause} the id {cells.show_id(cross.far_ids, ends[0])}; "
                f"{count:,} such edge{'s' if count > 1 else ''} of {data.name} {'are' if count > 1 else 'is'} dropped"
            )


def about_columns(
    job: Settings, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
) -> Iterator[str]:
    first = next(iter(parties.values()))
    for column in sorted(first.columns.kinds().keys() - set(layout.numbers) - set(layout.left_out)):
        words = {party: data.columns.categories[column] for party, data in parties.items()}
        kept = set(layout.categories.get(column, ()))
        if not kept and any(map(is_identifier, words.values())):
            yield f"column {column!r} is nearly unique text, so it is taken for an id and ignored"
            continue
        usual = {value_key(name): name for name in kept}
        held = {}
        for party, one in words.items():
            spelt = {name: usual.get(value_key(name), name) for name in one.names.to_pylist()}
            held[party] = set(spelt.values())
            other = sorted(name for name in spelt if spelt[name] != name)
            if other:
                yield f"column {column!r}: {some(other)} at {party} is taken for {some(spelt[name] for name in other)}"
        names: set[str] = set().union(*held.values())
        if not names and is_code_column(column):
            continue
        if not names:
            yield f"column {column!r} is empty, so it is ignored"
        elif looks_like_split(names):
            yield f"column {column!r} is read as a feature; if it marks the training rows, name it as data.split"
        elif names - kept:
            yield (
                f"column {column!r}: {len(names - kept):,} of its categories are left out, since no party holds them "
                f"{job.privacy.min_count} times (privacy.min_count) or there are too many"
            )
        for party, own in _held_alone(held).items():
            only = [name for name in summaries[party].categories[column] if name in own]
            if only:
                yield (
                    f"column {column!r}: only {party} has {some(only)}; the weights for such a category move with "
                    "that party's data alone, which the others can see"
                )
    listed = {name for data in parties.values() if data.columns.listed for name in data.columns.listed.names.tolist()}
    rare = len(listed.difference(layout.listed))
    if rare:
        yield (
            f"{rare:,} of the {len(listed):,} features in the features table are left out, since no party holds "
            f"them {job.privacy.min_count} times (privacy.min_count)"
        )


def about_left_out(layout: Layout) -> Iterator[str]:
    for one in (layout, *layout.parts.values()):
        for party in set(one.left_out.values()):
            yield (
                f"only {party} has the column {some(one.left_out)}, so it is left out; "
                "add it at the other parties, or list it under data.ignore"
            )


def _about_classes(label: str, columns: Mapping[str, Words], classes: list[str]) -> Iterator[str]:
    """Parties that spell one class in two ways would otherwise train on two classes unawares."""
    written = {class_key(name): name for name in classes}
    held = {party: words.names.to_pylist() for party, words in columns.items() if len(words.names)}
    letters = Counter(name.casefold() for name in classes)
    twins = [name for name in classes if letters[name.casefold()] > 1]
    if twins:
        yield f"label {label!r}: {some(twins)} differ only in case, and are different classes; if not, write them alike"
    for party, names in held.items():
        respelt = sorted(name for name in names if written.get(class_key(name), name) != name)
        if respelt:
            spellings = some([written[class_key(name)] for name in respelt])
            yield f"label {label!r}: {some(respelt)} at {party} is taken for {spellings}, and predicted as that"
    for party, own in _held_alone({party: set(map(class_key, names)) for party, names in held.items()}).items():
        only = [name for key, name in written.items() if key in own]
        if only:
            yield f"label {label!r}: only {party} has {some(only)}; see that all parties write their classes alike"


def about_labels(parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
    for name in parties:
        if not layout.sizes[name].train:
            yield f"{name} {TEACHES_NOTHING}"
    for index, classes in enumerate(layout.classes or ()):
        columns = {name: label for name, data in parties.items() if isinstance(label := data.labels[index], Words)}
        yield from _about_classes(next(iter(parties.values())).keys.label[index], columns, classes)
        known = set(map(class_key, classes))
        for name, label in columns.items():
            tested = label.names.filter(label.counts(parties[name].rows(TEST)) > 0).to_pylist()
            new = [word for word in tested if class_key(word) not in known]
            if new:
                source = parties[name].source
                yield f"{source}: only test rows have the class {some(new)}, which the model can never predict"
    if not any(sizes.val for sizes in layout.sizes.values()):
        yield NO_VALIDATION


def _lacking_classes(column: int, parties: list[PartyData], usable: list[np.ndarray]) -> Iterator[str]:
    held: dict[int, dict[str, str]] = {TRAIN: {}, VAL: {}}
    for data, rows in zip(parties, usable, strict=True):
        label = data.labels[column]
        if isinstance(label, Words):
            for split, classes in held.items():
                names = label.names.filter(label.counts(data.rows(split) & rows) > 0).to_pylist()
                classes |= {class_key(name): name for name in names}
    lacking = sorted(name for key, name in held[TRAIN].items() if key not in held[VAL])
    if not (lacking and held[VAL]):
        return
    labels = parties[0].keys.label
    if len(labels) > 1:
        instead = "the other labels choose the round, or the last one is kept if none can"
    elif can_choose(len(held[TRAIN]), len(lacking)):
        instead = "the round is chosen by the metric on the other classes"
    else:
        instead = _NO_CHOICE
    yield (
        f"label {labels[column]!r}: the validation rows lack the class {some(lacking)}, so {instead}; "
        "mark some of its rows as val"
    )


def about_validation(holders: list[PartyData], rows: list[np.ndarray]) -> Iterator[str]:
    """`holders` train one model, which sees these `rows` of each."""
    for column in range(len(holders[0].labels) if holders else 0):
        yield from _lacking_classes(column, holders, rows)


def about_course(task: Task, curve: Curve | None) -> Iterator[str]:
    """Across machines nobody sees all validation rows, so what they lack shows only in the course of training."""
    if not (curve and task.has_classes) or curve.by_loss:
        return
    validated = any(loss is not None for loss in curve.validation_loss)
    if validated and all(metric is None for metric in curve.validation_metric):
        yield f"the validation rows lack a class, so {_NO_CHOICE}; mark some rows of each class as val"


def is_crossed(matches: Mapping[str, Holders]) -> bool:
    """Whether some party holds the far end of another's edge."""
    return any(held.any() for holders in matches.values() for held in holders.values())


def about_privacy(job: Settings, matches: Mapping[str, Holders]) -> Iterator[str]:
    if job.cross_edges == "exact":
        yield (
            'privacy.cross_edges = "exact" gives raw data away: a party can solve for the features and training '
            'labels of every foreign node that it shares an edge with; "sealed" does not'
        )
    could_cross = job.spec.shares_model and job.spec.network.reads_edges and job.privacy.unit in (None, "label")
    if is_crossed(matches) and could_cross and job.privacy.cross_edges == "drop":
        better = '"scores" uses them, and discloses more' if job.privacy.unit else '"sealed" uses them on secret shares'
        yield f"the edges between parties are ignored; privacy.cross_edges = {better}"
