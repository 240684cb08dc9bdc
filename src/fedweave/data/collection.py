"""Reads a party that holds whole graphs: a table of molecules, or tables of graphs, nodes and edges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells, molecules, splits
from fedweave.data.bounds import holds_signs, without_signs
from fedweave.data.chemistry import READING, edition_of, require_rdkit
from fedweave.data.columns import Columns, read_columns
from fedweave.data.graphs import Chemistry, Collection, GraphSet, as_one_column, read_structure
from fedweave.data.independent import open_rows, with_ids
from fedweave.data.labels import Label, merge_classes, no_label
from fedweave.data.molecules import open_sdf, sdf_files
from fedweave.data.party import Known, Part, PartyData, PartyFiles, labelled_rows, open_tables
from fedweave.data.pooling import stack
from fedweave.data.rows import read_party
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

PARTS = ("nodes", "edges")
FORM = "form of the graphs"
LABELS = "use of the labels"
MOLECULES = "a table of molecules"
TABLES = "tables of graphs, nodes and edges"

_NAMED_ROWS = 100


def open_collection(job: Settings, name: str, problems: Problems) -> PartyFiles:
    _, keys, opened = open_tables(job, name, problems, leave=["table"])
    tables = dict(opened)
    if any("." in key for key in tables):
        problems.error(f"parties.{name}: whole graphs have one table of nodes and one of edges; make types a column")
    if keys.table is not None:
        with problems.gathering():
            paths = sdf_files(keys.table)
            tables |= {"table": open_sdf(paths, keys)} if paths else open_rows(keys, name)
    return PartyFiles(name, keys, tables)


def with_molecule_ids(table: Table, keys: Party) -> tuple[Table, bool]:
    """The table with an id column, and whether that only counts the rows."""
    if keys.id == ["id"] and "id" not in table.columns and keys.graph in table.columns:
        table = replace(table, arrow=table.arrow.rename_columns({keys.graph: "id"}))
    return with_ids(table, keys)


def could_be_label(table: Table, name: str, *, numeric: bool) -> bool:
    """As one of several: a column of numbers that does not count the rows, or else of two classes at most."""
    try:
        if holds_signs(table, name):
            return False
        words = cells.as_plain_words(without_signs(table, name)[0] if numeric else table, name)
    except InputError:
        return False
    if not len(words.names) or splits.looks_like_split(words.names[:10].to_pylist()):
        return False
    if numeric:
        values = cells.word_values(words)
        rows = words.translate(values, np.nan)
        counts = len(rows) >= 10 and (np.diff(rows) > 0).all() and not (rows % 1).any()
        return not (counts or np.isnan(values).any())
    return len(words.names) <= 8 and len(merge_classes(words.names.to_pylist())) <= 2


def _own_label_names(table: Table, keys: Party, taken: set[str], *, numeric: bool) -> list[str]:
    """Those that the job names. It need not, since across machines everyone reads it."""
    if keys.label != ["label"] or "label" in table.columns:
        table.require(keys.label, "label")
        return keys.label
    others = [name for name in table.columns if name not in taken and not INDEX_COLUMN.fullmatch(name)]
    names = others if len(others) == 1 else [one for one in others if could_be_label(table, one, numeric=numeric)]
    if names:
        return names
    kind = "numbers" if numeric else "two classes"
    raise InputError(f"{table.name}: no column of {kind} to take for this party's own label; add one, called label")


def _report_unusable(table: Table, rows: np.ndarray, keys: Party, problems: Problems, *, smiles: bool) -> None:
    texts = cells.as_text(table, keys.smiles if smiles else keys.graph)
    for row in rows[:_NAMED_ROWS].tolist():
        text = texts[row].as_py()
        cause = f"the SMILES {text!r:.80} does not parse" if text.strip() else "there is no structure that parses"
        cause = cause if smiles else f"the graph {text!r:.80} has no nodes"
        problems.warn(f"{table.locate(row)}: {cause}; it is left out of training and metrics, with an empty prediction")
    if len(rows) > _NAMED_ROWS:
        problems.warn(f"{table.name}: likewise {len(rows) - _NAMED_ROWS:,} more rows, all with an empty prediction")


def _report_doubtful(table: Table, smiles: list[str], parents: Mapping[int, str], problems: Problems) -> None:
    for row in list(parents)[:_NAMED_ROWS]:
        problems.warn(
            f"{table.locate(row)}: the parent of {smiles[row]!r:.120} is in doubt, and {parents[row]!r:.80} is taken; "
            "write the parent alone to settle it"
        )
    if len(parents) > _NAMED_ROWS:
        problems.warn(f"{table.name}: likewise the parent is in doubt in {len(parents) - _NAMED_ROWS:,} more rows")


def _without_labels_in(table: Table, names: list[str], rows: np.ndarray) -> Table:
    arrow = table.arrow
    for name in (name for name in names if name in table.columns and rows.any()):
        blanked = pc.if_else(rows, None, cells.as_text(table, name))
        arrow = arrow.set_column(arrow.column_names.index(name), name, blanked)
    return replace(table, arrow=arrow)


class _Reader:
    def __init__(
        self,
        job: Settings,
        keys: Party,
        tables: Mapping[str, Table],
        problems: Problems,
        known: Known | None,
        max_nodes: int | None,
    ) -> None:
        self.job = job
        self.keys = keys
        self.tables = tables
        self.problems = problems
        self.known = known
        self.has_molecules = "table" in tables
        self.generates = max_nodes is not None
        self.max_nodes = max_nodes
        self.edition = edition_of(known.facts) if known else job.edition
        self.facts: dict[str, Any] = {
            FORM: MOLECULES if self.has_molecules else TABLES,
            LABELS: "own" if job.spec.own_labels else "shared",
        }
        for name, fact in self.facts.items() if known else ():
            if known and known.facts.get(name, fact) != fact:
                raise InputError(f"the model's {name} is {known.facts[name]!r}, but this job's is {fact!r}; match it")
        self.table, self.numbered = (
            with_molecule_ids(tables["table"], keys) if self.has_molecules else (tables["graphs"], False)
        )
        self.id = keys.id if self.has_molecules else [keys.graph]
        if not len(self.table):
            raise InputError(f"{self.table.name}: no rows under the header; list the party's graphs")
        self.smiles: list[str] = []
        self.content, self.parts = self._molecules() if self.has_molecules else self._tables()
        self.usable = self.content.graphs.sizes > 0
        _report_unusable(self.table, np.flatnonzero(~self.usable), keys, problems, smiles=self.has_molecules)

    def _molecules(self) -> tuple[Collection, dict[str, Columns]]:
        require_rdkit()
        self.table.require([self.keys.smiles], "data.smiles")
        self.smiles = pc.utf8_trim_whitespace(cells.as_text(self.table, self.keys.smiles)).to_pylist()
        self.facts |= {READING: self.edition} if self.edition > 1 else {}
        doubtful = molecules.doubtful_parents(self.smiles, self.edition)
        _report_doubtful(self.table, self.smiles, doubtful, self.problems)
        if self.generates:
            return molecules.with_names(self.smiles, self.edition)
        return molecules.with_features(self.smiles, self.edition), {}

    def _tables(self) -> tuple[Collection, dict[str, Columns]]:
        keys = self.keys
        nodes, edges = (self.tables[part] for part in PARTS)
        ids, _ = cells.as_ids(self.table, self.id, "data.graph")
        graphs = read_structure(ids, nodes, edges, keys, self.problems)
        return Collection(graphs), {part: (self._kinds if self.generates else self._features)(part) for part in PARTS}

    def _kinds(self, part: str) -> Columns:
        columns = self._features(part)
        numbers = [name for name in columns.numbers if name not in columns.categories]
        if numbers:
            self.problems.warn(
                f"{self.tables[part].name}: only categories are generated, and so not {', '.join(numbers[:10])}; "
                "list any column of codes under data.categorical"
            )
        return as_one_column(columns)

    def _is_of_whole_graphs(self, part: str, name: str) -> bool:
        """Whether a column has one value for each graph, as a label has and the kind of an atom has not."""
        table = self.tables[part]
        if self.keys.graph not in table.columns:
            return False
        rows = pa.table({"graph": cells.as_text(table, self.keys.graph), "value": cells.as_text(table, name)})
        return len(rows.group_by(["graph", "value"]).aggregate([])) == len(rows["graph"].unique())

    def _features(self, part: str) -> Columns:
        keys = self.keys
        table = self.tables[part]
        if self.known:
            joined = self.known.parts.get(part, {})
            kinds = {name: kind for names, kind in joined.items() for name in names.split(cells.ID_JOINER)}
            absent = [name for name in kinds if name not in table.columns]
            if absent:
                raise InputError(f"{table.name}: no column {absent[0]!r}, which the model was trained with; add it")
            return read_columns(table, kinds, keys, self.problems, kinds)
        taken = {keys.graph, *keys.id, *keys.ignore, keys.split}
        if part == "edges":
            taken |= {*keys.source, *keys.target}
        names = [name for name in table.columns if name not in taken and not INDEX_COLUMN.fullmatch(name)]
        for name in [name for name in names if name in keys.label and not self.generates]:
            if self._is_of_whole_graphs(part, name):
                names.remove(name)
                self.problems.warn(f"{table.name}: {name!r} repeats the graph's label, and so is no feature")
            else:
                self.problems.warn(f"{table.name}: {name!r} is read as a feature, since it varies within graphs")
        return read_columns(table, names, keys, self.problems)

    def label_names(self, *, labelled: bool) -> list[str]:
        if not self.job.spec.own_labels or not labelled:
            return self.keys.label
        taken = {*self.id, self.keys.smiles, self.keys.split, *self.keys.ignore}
        return _own_label_names(self.table, self.keys, taken, numeric=self.job.is_regression)

    def split(self, data: PartyData, eligible: np.ndarray) -> np.ndarray:
        """For what `read_party` cannot know: rows that need no label, and scaffolds."""
        training = self.job.training
        seed = self.job.seed
        shares = {"validation": training.validation, "test": training.test}
        stored = data.split if self.keys.split in self.table.columns else None
        if training.split_by == "random":
            split = splits.complete_split(stored, data.ids, eligible, np.zeros_like(data.split), **shares, seed=seed)
            return np.where(eligible, split, splits.NONE).astype(np.int8)
        if stored is not None:
            raise InputError(
                f"{self.table.name}: has the column {self.keys.split!r}, and training.split_by asks for another "
                'split; remove that key, or set data.split = ""'
            )
        return molecules.scaffold_split(eligible, molecules.scaffold_places(self.smiles, seed, self.edition), **shares)

    def within_size(self) -> np.ndarray:
        most = self.max_nodes or 0
        large = np.flatnonzero(self.content.graphs.sizes > most)
        if len(large):
            self.problems.warn(
                f"{self.table.locate(large[0])}: more nodes than the {most} of model.max_nodes; "
                f"{len(large):,} such graphs are left out"
            )
        return self.usable & (self.content.graphs.sizes <= most)

    def read(self, name: str, *, labelled: bool) -> PartyData | None:
        job = self.job
        keys = self.keys
        labels = self.label_names(labelled=labelled)
        own = job.spec.own_labels
        # Under own labels any other column may be one more assay, whose name must not become a feature's.
        kinds = {} if own or self.generates else self.known.kinds if self.known else None
        reading = keys.model_copy(update={"id": self.id, "label": labels, "ignore": [*keys.ignore, keys.smiles]})
        rows = {"nodes": _without_labels_in(self.table, labels, ~self.usable)}
        data = read_party(
            job, PartyFiles(name, reading, rows), self.problems, kinds, labelled=labelled and (not self.generates)
        )
        if data is None:
            return None
        if self.generates:
            usable = self.within_size()
            data = replace(data, labels=[], split=self.split(data, usable) if labelled else data.split)
        elif labelled and job.training.split_by != "random":
            data = replace(data, split=self.split(data, labelled_rows(data.labels)))
        if own:
            # These keys are stored with the shared weights, which a new member is handed.
            keys = keys.model_copy(
                update={"label": ["label"], "ignore": sorted({*keys.ignore} - {*self.table.columns})}
            )
        counts = (columns.count for columns in self.parts.values())
        masks = self.content.graphs.masks(data.rows(splits.TRAIN), *counts) if self.parts else ()
        return replace(
            data,
            keys=keys,
            column_names=frozenset(column for table in self.tables.values() for column in table.columns),
            parts={part: Part(columns, mask) for (part, columns), mask in zip(self.parts.items(), masks, strict=True)},
            facts=self.facts,
            content=replace(self.content, own_labels=[labels] if own and labelled else []),
            key_columns={"id": data.ids} if self.numbered or len(self.id) != len(keys.id) else None,
        )


def read_collection(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool, max_nodes: int | None
) -> PartyData | None:
    """See `Feature.read`. With `max_nodes`, the graphs are read to be generated: as kinds of nodes and edges."""
    tables = files.tables
    if "table" in tables or tables.keys() >= {"graphs", *PARTS}:
        with problems.gathering():
            return _Reader(job, files.keys, tables, problems, known, max_nodes).read(files.name, labelled=labelled)
    return None


def pooled(parties: list[PartyData]) -> PartyData:
    """All graphs as one party's. Labels that are not shared stand side by side, with gaps in the others' rows."""
    contents: list[Collection] = [data.content for data in parties]
    own_labels = [names for content in contents for names in content.own_labels]
    if own_labels:
        parties = [replace(data, labels=_side_by_side(data, parties)) for data in parties]
    chemistry = [content.chemistry for content in contents if content.chemistry]
    if chemistry:
        rows = [[len(one.atoms) for one in chemistry], [len(one.bonds) for one in chemistry]]
    else:
        rows = [[data.parts[part].columns.count for data in parties] for part in PARTS]
    graphs = GraphSet.joined([content.graphs for content in contents], *rows)
    sizes = [len(data.ids) for data in parties]
    whole = Collection(graphs, Chemistry.joined(chemistry) if chemistry else None, own_labels, sizes)
    return replace(stack(parties), content=whole)


def _side_by_side(data: PartyData, parties: list[PartyData]) -> list[Label]:
    gap = no_label(len(data.ids), numeric=isinstance(data.labels[0], np.ndarray))
    return [label if other is data else gap for other in parties for label in other.labels]
