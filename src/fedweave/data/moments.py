"""Reads a party whose rows are ids at moments, which `data.as_of` names."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells, timeline
from fedweave.data.clock import ALWAYS, CALENDAR, Clock, Grain, date_units, form_of, read_moments, value_of
from fedweave.data.columns import Columns, rows_of
from fedweave.data.derived import edge_numbers, is_derived
from fedweave.data.edge_list import joined
from fedweave.data.history import At, History, Records, at_each
from fedweave.data.network import Network, node_tables, read_network_once, tables_under
from fedweave.data.node_views import node_parts, part_name
from fedweave.data.party import Known, PartyData, PartyFiles, labelled_rows
from fedweave.data.rows import read_party
from fedweave.data.splits import TEST, TRAIN, VAL, split_by_id
from fedweave.data.tables import Table
from fedweave.data.time_units import DATES, ZONED
from fedweave.data.unfolding import as_table, key_values
from fedweave.data.weights import weighting_of
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.settings.base import Settings
from fedweave.settings.moments import in_training
from fedweave.settings.tables import Party

MOMENT = "as_of"
"""The column of `predictions.csv`."""
_COVERED = 0.8
"""The share of a window that the edge tables should span."""


def _with_column(table: Table, name: str, values: pa.Array) -> Table:
    return table.with_columns({**table.columns, name: values})


def _edge_time(keys: Party, tables: Mapping[str, Table]) -> str | None:
    """`data.time`, or else the edges' column called "time" or like that of the moments, or their one of dates."""
    edges = tables_under("edges", tables).values()
    names = [name for table in edges for name in table.columns if name not in keys.ignore]
    if keys.time:
        for table in list(edges)[: not any(keys.time in table.columns for table in edges)]:
            table.require([keys.time], "data.time")
        return keys.time
    unread = {*keys.source, *keys.target, *keys.ignore}
    dates = list(dict.fromkeys(name for table in edges for name in date_units(table, table.columns.keys() - unread)))
    found = [name for name in ("time", keys.as_of) if name in names][:1] or dates
    if len(found) > 1 or (edges and keys.window and not found):
        among = f", among {', '.join(map(repr, sorted(found)))}" if found else ""
        raise InputError(f"{next(iter(edges)).name}: cannot tell when each edge came about{among}; set data.time")
    return found[0] if found else None


def mind_short_windows(history: History, source: str, times: np.ndarray, problems: Problems, *, trains: bool) -> None:
    """`times` has the first and the last of the edges' times."""
    moments = history.rows.moment
    clock = history.clock
    spanned = np.minimum(moments, times.max() + (clock.per_day or 1)) - np.maximum(
        moments - history.window, times.min()
    )
    short = np.flatnonzero(spanned < _COVERED * history.window)
    if len(short):
        first, last, moment = clock.texts(np.array([times.min(), times.max(), moments[short[0]]])).to_pylist()
        (problems.error if trains and spanned.max() <= 0 else problems.warn)(
            f"{source}: its edges run from {first} to {last}, which leaves part or all of the window of "
            f"{len(short):,} rows empty, as of those at {moment}; give the edges of the whole window"
        )


class _Reader:
    def __init__(self, job: Settings, files: PartyFiles, problems: Problems, known: Known | None, kind: str) -> None:
        self.job = job
        self.name = files.name
        self.keys = files.keys.model_copy(update={"time": _edge_time(files.keys, files.tables)})
        self.tables = files.tables
        self.problems = problems
        self.known = known
        self.kind = kind
        self.column = str(self.keys.as_of)
        self.nodes = node_tables(self.keys, files.tables)
        self.labels = files.tables.get("labels")
        rows = self.nodes[kind]
        if not len(rows):
            raise InputError(f"{rows.name}: no rows under the header; list the party's {job.spec.rows}")
        if not self.has_moments and np.isfinite(value_of(self.column)):
            self.nodes[kind] = _with_column(rows, self.column, pa.repeat(self.column, len(rows)))
        timed = [(table, self.column) for table in (*self.nodes.values(), self.labels) if table]
        timed += [(table, self.keys.time or "") for table in self.tables.values() if table is not self.labels]
        self.clock = Clock.of((table, name) for table, name in timed if name in table.columns and name)

    @property
    def has_moments(self) -> bool:
        return any(self.column in table.columns for table in (self.nodes[self.kind], self.labels) if table)

    @property
    def has_rows(self) -> bool:
        return self.has_moments or bool(self.keys.score_at)

    def ids(self, table: Table) -> pa.Array:
        ids, errors = cells.as_ids(table, self.keys.id, "data.id")
        if errors:
            raise InputError(errors)
        return ids

    def keyed(self, table: Table) -> Table:
        """With each moment in its one spelling, and a word for none."""
        if self.column not in table.columns:
            return table
        moments = read_moments(table, self.column, self.keys)
        texts = self.clock.texts(moments).to_numpy(zero_copy_only=False)
        return _with_column(table, self.column, pa.array(np.where(moments > ALWAYS, texts, "at any moment")))

    def columns(self, kind: str) -> Columns:
        """Of every row of one table."""
        keys = self.keys
        table = self.keyed(self.nodes[kind])
        dated = keys.model_copy(update={"id": [*keys.id, self.column]}) if self.column in table.columns else keys
        tables = {"nodes": table}
        kinds = {name: how for name, how in self.known.kinds.items() if not is_derived(name)} if self.known else None
        if kind == self.kind and "features" in self.tables:
            tables["features"] = self.keyed(self.tables["features"])
        own = dated.model_copy(update={"split": "", "features": keys.features if kind == self.kind else None})
        files = PartyFiles(self.name, own, tables)
        data = read_party(self.job, files, self.problems, kinds if kind == self.kind else {}, labelled=False)
        assert data is not None
        if kind == self.kind:
            return data.columns
        network = Network.of({kind: data.ids}, joined([]), {kind: table})
        return node_parts(network, keys, self.problems, self.known).get(part_name(kind), data).columns

    def records(self, network: Network, kind: str) -> Records:
        table = self.nodes[kind]
        nodes = network.types[kind]
        name = next((name for name in (self.column, self.keys.time) if name and name in table.columns), None)
        since = read_moments(table, name, self.keys) if name else np.full(len(table), ALWAYS)
        columns = self.columns(kind)
        dense = (name for name, numbers in columns.numbers.items() if numbers.rows is None)
        ages = self.clock.ages(date_units(table, dense))
        return Records(nodes.start + cells.positions(self.ids(table), nodes.ids), since, columns, ages)

    def grain(self, edges: Iterable[Table]) -> Grain:
        keys = self.keys
        if self.clock.form not in CALENDAR:
            return Grain()
        of_edges = {form_of(table, keys.time) for table in edges if keys.time and keys.time in table.columns}
        rows = (one for one in (self.nodes[self.kind], self.labels) if one and self.column in one.columns)
        are_dates = (
            ":" not in keys.score_at if keys.score_at else {form_of(one, self.column) for one in rows} == {DATES}
        )
        return Grain(keys.zone, are_dates, DATES in of_edges, ZONED in of_edges)

    def with_edges(self, history: History) -> History:
        keys = self.keys
        network = history.network
        tables = network.edge_tables.values()
        numbers = edge_numbers(network, keys, self.problems, bounded=False) if keys.derive is not False else {}
        units = {name: unit for table in tables for name, unit in date_units(table, numbers).items()}
        times = network.edges.time
        return replace(
            history,
            numbers=numbers,
            edge_ages=self.clock.ages(units),
            window=self.clock.window(keys, times[times > ALWAYS] if times is not None else np.zeros(0), self.problems),
            grain=self.grain(tables),
        )

    def listed(self, history: History) -> At:
        """The rows that the labels table names."""
        table = self.labels
        assert table is not None
        moments = read_moments(table, self.column, self.keys)
        blank = np.flatnonzero(moments == ALWAYS)
        if len(blank):
            raise InputError(table.locate.each(blank, lambda _: f"{self.column!r} is blank; give every row a moment"))
        at = At(rows_of(table, self.ids(table), history.ids, self.problems), moments)
        exists = history.exists(at)
        early = np.flatnonzero(~exists & (at.node >= 0))
        if len(early):
            say = self.problems.warn if exists.any() else self.problems.error
            say(
                f"{table.locate(early[0])}: {self.nodes[self.kind].name} has only later rows for this id, so nothing "
                f"is known of it at that moment; {len(early):,} such rows are left out"
            )
        self.labels = table.take(np.flatnonzero(exists))
        if self.keys.unlisted is None or self.column in self.nodes[self.kind].columns:
            return at.take(exists)
        every = at_each(np.arange(len(history.ids)), np.unique(moments))
        return every.take(history.exists(every))

    def date_labels(self, history: History, rows: At) -> None:
        """A labels table without moments takes those of its ids."""
        table = self.labels
        assert table is not None
        if len(np.unique(rows.node)) < len(rows.node):
            raise InputError(
                f"{table.name}: no column {self.column!r}, and some ids have several moments; say when each label holds"
            )
        places = rows_of(table, self.ids(table), history.ids.take(rows.node), self.problems)
        texts = self.clock.texts(rows.moment[places[places >= 0]])
        self.labels = _with_column(table.take(np.flatnonzero(places >= 0)), self.column, texts)

    def everyone(self, history: History) -> At:
        """Each id at `data.score_at`. Only the labels of that very moment stay."""
        moment = self.clock.moment(self.keys, "score_at")
        at = at_each(np.arange(len(history.ids)), np.array([moment]))
        if not history.exists(at).any():
            raise InputError(f"data.score_at: all rows of {self.nodes[self.kind].name} are later; set a later moment")
        labels = self.labels
        if labels and self.column in labels.columns:
            labels = labels.take(np.flatnonzero(read_moments(labels, self.column, self.keys) == moment))
        self.labels = labels if labels and len(labels) and self.column in labels.columns else None
        self.keys = self.keys.model_copy(update={} if self.labels else {"labels": None})
        return at.take(history.exists(at))

    def without_old_labels(self, table: Table, is_old: np.ndarray) -> Table:
        """A row's columns hold until the next row of its id. Its label and its split do not."""
        names = [name for name in (*self.keys.label, self.keys.split) if name in table.columns and is_old.any()]
        kept = pa.array(np.arange(len(table)), mask=is_old)
        return table.with_columns({**table.columns, **{name: table.columns[name].take(kept) for name in names}})

    def rows(self, history: History) -> At:
        """Those that either table names, in the order of the node table."""
        if self.keys.score_at:
            return self.everyone(history)
        records = history.records[self.kind]
        rows = At(records.node, records.since)
        rows = rows.take((records.since > ALWAYS) & (self.column in self.nodes[self.kind].columns))
        if self.labels and self.column in self.labels.columns:
            rows = At.joined(rows, self.listed(history)).distinct()
        elif self.labels:
            self.date_labels(history, rows)
        return rows.take(np.lexsort((rows.moment, records.current(rows))))

    def warn_of_undated(self, records: Records, *, labelled: bool) -> None:
        table = self.nodes[self.kind]
        blank = np.flatnonzero(records.since == ALWAYS)
        if self.column not in table.columns or not len(blank):
            return
        names = [name for name in self.keys.label if name in table.columns and labelled and not self.labels]
        for name in names:
            odd = blank[cells.as_words(table, name, cells.gap_words(self.keys)).codes[blank] >= 0]
            self.problems.errors += table.locate.each(odd, lambda _: f"{self.column!r} is blank; give the row a moment")
        self.problems.warn(
            f"{table.locate(blank[0])}: {self.column!r} is blank in {len(blank):,} rows, which get no prediction"
        )

    def labelled(self, history: History, table: Table, *, labelled: bool) -> PartyData:
        """With the split as the tables give it."""
        keys = self.keys
        own = keys.model_copy(update={"id": [*keys.id, self.column], "features": None})
        tables = {"nodes": _with_column(table, self.column, self.clock.texts(history.rows.moment))}
        tables |= {"labels": self.keyed(self.labels)} if self.labels else {}
        job = self.job.changed({"training.validation": 0.0, "training.test": 0.0})
        data = read_party(job, PartyFiles(self.name, own, tables), self.problems, {}, labelled=labelled)
        if data is None:
            raise InputError([])
        return data

    def split(self, data: PartyData, history: History, table: Table) -> tuple[np.ndarray, tuple[float, float] | None]:
        """By moment. Where there are too few of those, by id, so that an id's rows stay together."""
        keys = self.clock.in_its_unit(self.keys)
        moments = history.rows.moment
        training = self.job.training
        shares = {"validation": training.validation, "test": training.test}
        has_label = labelled_rows(data.labels)
        is_given = any(keys.split in one.columns for one in (table, self.labels) if one)
        starts = None if is_given else timeline.cuts(moments[has_label], keys, **shares)
        split = timeline.split_by_time(moments, has_label, data.split if is_given else None, keys, **shares)
        ids = history.ids.take(history.rows.node)
        if not (is_given or keys.test_from or keys.val_from) and len(np.unique(moments[has_label])) == 1:
            self.problems.warn(f"{table.name}: all labels have one moment, so the test says nothing of later ones")
            return split_by_id(None, ids, has_label, **shares, seed=self.job.seed), None
        if keys.val_from is None:
            split = split_by_id(split, ids, has_label, **shares, seed=self.job.seed)
        last = moments[has_label & np.isin(split, (TRAIN, VAL))].max(initial=ALWAYS)
        early = np.flatnonzero(has_label & (split == TEST) & (moments < last))
        if len(early):
            self.problems.warn(
                f"{table.locate(early[0])}: tests, but is earlier than a row that trains ({len(early):,} such rows), "
                'so the test says little of later moments; set data.split = "" to split by time'
            )
        return split, starts

    def warn_of_windows(self, history: History) -> None:
        edges = history.network.edges
        moments = history.rows.moment
        if not (len(edges) and len(moments)):
            return
        source = next(iter(history.network.edge_tables.values())).name
        times = np.zeros(0) if edges.time is None else edges.time[edges.time > ALWAYS]
        if not len(times):
            self.problems.warn(f"{source}: has no times, so every edge counts at every moment; name them as data.time")
            return
        if history.window == np.inf:
            self.problems.warn(
                "data.window is not set, so all earlier edges count, and their sums grow from one moment to the "
                'next; set it, as in "90d"'
            )
            return
        if self.has_rows and not self.keys.stream:
            mind_short_windows(history, source, times, self.problems, trains=self.known is None)

    def warn_of_later_dates(self, data: PartyData, records: Records) -> None:
        """In a table that does not say when its rows were written, such a date may tell what was yet to come."""
        for name in (
            (name for name in data.columns.numbers if folded(name) in data.ages)
            if records.since.max() == ALWAYS
            else ()
        ):
            later = np.count_nonzero(data.columns.numbers[name].values < 0)
            if later:
                self.problems.warn(
                    f"{data.source}: {name!r} is later than the moment of {later:,} rows; unless it was known by "
                    "then, list it under data.ignore"
                )

    def read(self, *, labelled: bool, asks: bool) -> tuple[PartyData, Table]:
        if self.known is None and self.keys.score_at:
            raise InputError(in_training(self.job))
        if asks and not self.has_rows:
            (self.labels or self.nodes[self.kind]).require([self.column], "data.as_of")
        errors = len(self.problems.errors)
        parties = list(self.job.parties)
        network = read_network_once(self.name, self.keys, self.tables, parties, self.problems, self.known, self.kind)
        records = {kind: self.records(network, kind) for kind in self.nodes}
        none = At(np.zeros(0, int), np.zeros(0))
        history = self.with_edges(History(network, records, self.clock, none))
        own = records[self.kind]
        self.warn_of_undated(own, labelled=labelled)
        history = replace(history, rows=self.rows(history) if self.has_rows else history.at_the_end())
        if len(self.problems.errors) > errors:
            raise InputError([])
        current = own.current(history.rows)
        table = self.nodes[self.kind].take(current)
        table = (
            self.without_old_labels(table, own.since[current] < history.rows.moment) if self.keys.score_at else table
        )
        data = self.labelled(history, table, labelled=labelled)
        if labelled:
            split, starts = self.split(data, history, table)
            history = replace(history, starts=starts)
            data = replace(data, split=split)
            data = replace(
                data, learns_until=history.rows.moment[data.rows(TRAIN) | data.rows(VAL)].max(initial=ALWAYS)
            )
        self.warn_of_windows(history)
        return self.named(data, history), table

    def as_written(self, history: History) -> pa.Array:
        """The rows' moments as the tables first spell them."""
        texts = self.clock.texts(history.rows.moment)
        for table in (one for one in (self.labels, self.nodes[self.kind]) if one and self.column in one.columns):
            if cells.is_text(table.columns[self.column]):
                places = At(0 * history.rows.node, history.rows.moment).places_in(
                    At(np.zeros(len(table), int), read_moments(table, self.column, self.keys))
                )
                written = cells.as_text(table, self.column).take(pa.array(places, mask=places < 0))
                texts = pc.coalesce(pc.utf8_trim_whitespace(written), texts)
        return texts

    def named(self, data: PartyData, history: History) -> PartyData:
        keys = self.keys
        network = history.network
        names = [*(keys.id if len(keys.id) > 1 else ["id"]), MOMENT]
        values = [*key_values(history, history.rows, len(keys.id))[:-1], self.as_written(history)]
        data = replace(
            data,
            keys=keys,
            column_names=frozenset(column for table in self.tables.values() for column in table.columns),
            key_columns=dict(zip(names, values, strict=True)) if self.has_rows else None,
            weighting=weighting_of(network, keys.weight),
            ages=frozenset(history.edge_ages).union(*(one.ages for one in history.records.values())),
        )
        data = as_table(data, replace(history, network=network.without_tables()))
        self.warn_of_later_dates(data, history.records[self.kind])
        return data


def read_history(
    job: Settings,
    files: PartyFiles,
    problems: Problems,
    known: Known | None,
    kind: str = "",
    *,
    labelled: bool,
    asks: bool = True,
) -> tuple[PartyData, Table]:
    """The rows without their edges, and for each its row of the table under "nodes". Raises `InputError`.

    Args:
        kind: the type of node to predict.
        asks: False for a party that may have no moments, and then has each id once, and no `key_columns`.
    """
    return _Reader(job, files, problems, known, kind).read(labelled=labelled, asks=asks)


def refuse_rare_moments(data: PartyData, least: int) -> None:
    """For a party that tells the others its moments."""
    moments, counts = np.unique(data.history.rows.moment, return_counts=True)
    rare = moments[counts < least]
    if len(rare):
        raise InputError(
            f"{data.source}: fewer than {least} rows (privacy.min_count) are at {data.history.clock.texts(rare)[0]}, "
            f"and likewise at {len(rare) - 1:,} more moments; a sealed job tells the other parties each moment, so "
            "round the moments down to the start of their week or month, or list more rows at each, even without labels"
        )
