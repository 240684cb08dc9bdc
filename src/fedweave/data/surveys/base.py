"""Guesses, from one party's folder, which file is which table and which column plays which part.

Names suggest and contents confirm. Whatever is left out, or could well be otherwise, gets a note.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.clock import date_units
from fedweave.data.feature_maps import maps_to_numbers
from fedweave.data.labels import likely_unlabelled
from fedweave.data.splits import looks_like_split
from fedweave.data.tables import INDEX_COLUMN, Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.names import some
from fedweave.settings.tables import OTHER_COLUMNS, DataKeys, Party

_TABLE_FILE = re.compile(
    r".*\.(parquet|pq|xlsx|(csv|tsv|txt|tab|data?|edges|edgelist|cites|content)(\.gz)?)", re.IGNORECASE
)
_SURELY_TABLE = re.compile(r".*\.(parquet|pq|xlsx|(csv|tsv|json)(\.gz)?)", re.IGNORECASE)
"""Beside such files, any other that cannot be read is taken for something else."""
NODE_FILES = ("nodes", "node", "accounts", "vertices", "customers", "users")
ID_WORDS = ("id", "node", "account", "iban", "key", "number")
SOURCE_WORDS = ("src", "source", "from", "sender", "payer", "origin", "orig", "debtor")
TARGET_WORDS = (
    "dst",
    "target",
    "to",
    "receiver",
    "payee",
    "destination",
    "dest",
    "recipient",
    "beneficiary",
    "creditor",
)
SPLIT_WORDS = ("split", "set", "fold", "partition", "subset")
LABEL_WORDS = ("label", "fraud", "flagged", "mule", "laundering", "suspicious", "churn", "churned", "defaulted")
_LABEL_NAMES = ("label", "target", "class", "outcome", "default", "y")
"""These count only as a whole name: `target_balance` and `default_currency` are features."""
_ROWS_AT_A_MOMENT = 10
_SEARCHED = 20
"""How many of a table's first columns may be taken for ids by their contents alone."""


@dataclass
class Survey:
    files: dict[str, list[Path]] = field(default_factory=dict)
    """By their key in a job, such as "nodes" or, for one type, "nodes.paper"."""
    task: str | None = None
    """None where the folder does not tell, as at a party without labels."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The `[data]` keys that could be guessed."""
    columns: list[str] = field(default_factory=list)
    """Of the node table."""
    numeric_label: bool | None = None
    """Whether the label looks like a quantity rather than a class. None without a label."""
    notes: list[str] = field(default_factory=list)
    tentative: bool = False
    """Whether the task was chosen for want of labels, and so gives way to that of a party that has some."""

    @property
    def has_edges(self) -> bool:
        return any(key.startswith("edges") for key in self.files)

    def guess_split(self, table: Table, names: Iterable[str]) -> None:
        for name in with_word(names, SPLIT_WORDS)[::-1]:
            if looks_like_split(cells.as_words(table, name, cells.GAPS).names.to_pylist()):
                self.keys["split"] = name

    def doubt_label(self, label: str, others: Sequence[str]) -> None:
        if others:
            self.notes.append(
                f"{label!r} is taken for the label, but it could be {', '.join(map(repr, others))}; "
                "list under data.ignore any column that gives the label away"
            )


class Overlap(NamedTuple):
    """Parties whose tables have other columns for some of the same ids."""

    surveys: dict[str, Survey]
    rows: list[int]
    shared: int


class Surveyor:
    """What `init` knows of some tasks. A feature's `infer.py` lists its own in `SURVEYORS`."""

    tasks: ClassVar[tuple[str, ...]] = ()
    labelled: ClassVar[tuple[str, ...]] = ()
    """Those of the tasks for which some party's label column must be found."""
    rank: ClassVar[int] = 0
    """A folder is offered to the lowest first, so the more forms of data it would claim, the higher its rank."""
    looks_vertical: ClassVar[bool] = False
    """Its parties also have other columns for the same rows. Where it claims every folder, the job is not vertical."""
    reads_ratings: ClassVar[bool] = False
    """Where its task is asked for, a file without a header starts with a user, an item and a rating."""
    shows_defaults: ClassVar[bool] = True
    """The job file names the default model and rounds, since they do not depend on the data."""

    def serves(self, task: str | None) -> bool:
        """Whether to offer it a folder, if the user asks for this task or for none."""
        return task in (None, *self.tasks)

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        """None if the folder is not of its form. `given` holds the keys that the user has set."""
        return None

    def second_look(self, surveys: Mapping[str, Survey]) -> Iterator[tuple[str, str]]:
        """The parties to survey again, each for the task that the others suggest. `surveys` changes as that is done."""
        yield from ()

    def other_setting(self, overlap: Overlap) -> tuple[str, str] | None:
        """A setting that suits these parties better than a vertical job, and a note that says why."""
        return None

    def usual_keys(self, task: str, *, has_edges: bool) -> dict[str, Any]:
        """Those of `[data]` that the job file shows even at their defaults."""
        keys: dict[str, Any] = {"label": "label"} if task in self.labelled else {}
        keys["split"] = "split"
        if has_edges:
            keys |= {"source": "src", "target": "dst", "directed": False}
        return keys | {"ignore": []}


def commonest_task(surveys: Iterable[Survey]) -> str | None:
    """One party's quantities outweigh another's few whole numbers, which look like classes."""
    told = [survey for survey in surveys if survey.task]
    tasks = [survey.task for survey in told]
    return next((survey.task for survey in told if survey.numeric_label), max(tasks, key=tasks.count, default=None))


def following_labels(surveys: Mapping[str, Survey], tasks: Sequence[str]) -> list[tuple[str, str]]:
    """For `Surveyor.second_look`: where one party has labels for one of these tasks, those with bare edges follow."""
    task = commonest_task(survey for survey in surveys.values() if survey.task in tasks)
    bare = [name for name, one in surveys.items() if one.has_edges and (one.task is None or one.tentative)]
    return [(name, task) for name in bare] if task else []


@dataclass(frozen=True)
class Found:
    """Files with the same columns, which are taken for parts of one table."""

    paths: list[Path]
    table: Table

    def is_called(self, words: Sequence[str]) -> bool:
        return bool(with_word([self.paths[0].name], words))


def name_words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def called(names: Iterable[str], words: Sequence[str]) -> list[str]:
    """The names that are one of these words, in the order of the words."""
    return sorted((name for name in names if name.lower() in words), key=lambda name: words.index(name.lower()))


def with_word(names: Iterable[str], words: Sequence[str]) -> list[str]:
    """The names that are one of these words, and then those that have one in them."""
    parts = {name: name_words(name) for name in names}
    partly = (name for word in words for name in parts if word in parts[name])
    return list(dict.fromkeys([*called(parts, words), *partly]))


def distinct_cells(table: Table, column: str) -> pa.Array:
    try:
        return pc.unique(cells.as_text(table, column))
    except InputError:
        return pa.array([], pa.large_string())


def is_unique(table: Table, column: str) -> bool:
    return len(distinct_cells(table, column)) == len(table)


def moment_column(table: Table, column: str, given: DataKeys) -> str | None:
    """A column of a few dates, at each of which a value of `column` comes once at most."""
    dates = date_units(table, list(table.columns)[:_SEARCHED]).keys() - {column}
    few = [name for name in sorted(dates) if _ROWS_AT_A_MOMENT * len(distinct_cells(table, name)) <= len(table)]
    for name in [given.as_of] if given.as_of else few:
        with suppress(InputError):
            if len(cells.as_ids(table, [column, name], "data.id")[0].unique()) == len(table):
                return name
    return None


def names_rows(table: Table, column: str, given: DataKeys) -> bool:
    """By itself or, if it is called like an id, together with a moment."""
    return is_unique(table, column) or bool(with_word([column], ID_WORDS) and moment_column(table, column, given))


def first_columns(table: Table) -> list[str]:
    return [name for name in table.columns if not INDEX_COLUMN.fullmatch(name)][:_SEARCHED]


def is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "__", "~$")) for part in path.parts)


def is_input(path: Path) -> bool:
    """Whether a path inside a party's folder may be a table of the party's own."""
    is_prose = path.suffix.lower() == ".txt" and with_word([path.stem], ("readme", "license", "notes", "codebook"))
    is_output = "parties" in path.parts and path.name in (
        "predictions.csv",
        "predictions.xlsx",
        "embeddings.csv",
        "out_of_fold.parquet",
    )
    return bool(_TABLE_FILE.fullmatch(path.name)) and not (is_hidden(path) or is_prose or is_output)


def _is_also_input(path: Path) -> bool:
    """Features as JSON, or test rows that lie beside their `.data` file, as UCI's do."""
    if path.name.lower().endswith((".json", ".json.gz")):
        return bool(with_word([path.name], ("features", "feat", "feats", "attributes"))) or maps_to_numbers(path)
    return path.suffix == ".test" and path.with_suffix(".data").is_file()


def _holds_rows(path: Path) -> bool:
    """With a header or without."""
    for columns in ({}, {str(path): [OTHER_COLUMNS]}):
        with suppress(InputError):
            return bool(open_table(path, str(path), DataKeys(columns=columns)).columns)
    return False


def tables_in(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_file() and not is_hidden(path.relative_to(folder)))
    paths = sorted(path for path in files if is_input(path.relative_to(folder)) or _is_also_input(path))
    if not any(_SURELY_TABLE.fullmatch(path.name) for path in paths):
        return paths
    return [path for path in paths if _SURELY_TABLE.fullmatch(path.name) or _holds_rows(path)]


def find_tables(folder: Path, given: DataKeys) -> list[Found]:
    groups: dict[frozenset[str], list[Found]] = {}
    problems = Problems()
    for path in tables_in(folder):
        with problems.gathering():
            table = open_table(path, str(path), given)
            groups.setdefault(frozenset(table.columns), []).append(Found([path], table))
    problems.raise_errors()
    if not groups:
        raise InputError(f"{folder}: no CSV, TSV, Excel or Parquet file in here; put the party's node table in it")
    found = []
    for first, *others in groups.values():
        paths = [part.paths[0] for part in (first, *others)]
        found.append(Found(paths, open_table(paths, str(folder), given)) if others else first)
    return found


def named_ends(table: Table, given: DataKeys) -> tuple[list[str], list[str]] | None:
    """The columns whose names suit a source, and those that suit a target."""
    if {*given.source, *given.target} <= table.columns.keys():
        return given.source[:1], given.target[:1]
    names = first_columns(table)
    for name in with_word(names, ID_WORDS):
        if f"{name}.1" in names:
            return [name], [f"{name}.1"]
    sources = with_word(table.columns, SOURCE_WORDS)
    targets = [name for name in with_word(table.columns, TARGET_WORDS) if name not in sources]
    if sources and targets:
        return sources, targets
    is_pair = len(names) > 1 and names[0].endswith("1") and names[1] == f"{names[0][:-1]}2"
    return (names[:1], names[1:2]) if is_pair and with_word(names[:1], (*ID_WORDS, "user")) else None


def choose_id(survey: Survey, nodes: Table, usual: str, edges: Iterable[Table], given: DataKeys) -> None:
    """Of the columns with a distinct value for each node, the one that the edges use. Other ids are no features."""
    survey.keys["id"] = usual
    sides = [(table, side) for table in edges for side in named_ends(table, given) or ()]
    ends = [distinct_cells(table, name) for table, side in sides for name in side]
    names = [name for name in list(nodes.columns)[:_SEARCHED] if name != usual and is_unique(nodes, name)]
    if "id" in given.model_fields_set or not (ends and names):
        return
    named = pa.concat_arrays(ends).unique()
    used = {name: int(np.sum(cells.positions(distinct_cells(nodes, name), named) >= 0)) for name in (usual, *names)}
    best = max(used, key=used.__getitem__)
    chosen = best if used[best] > 1.2 * used[usual] else usual
    survey.keys["id"] = chosen
    others = [name for name in used if name != chosen and with_word([name], ID_WORDS if name == usual else ("id",))]
    if others:
        survey.keys["ignore"] = [*given.ignore, *others]
        doubt = any(1.2 * used[name] >= used[chosen] for name in others)
        survey.notes.append(
            f"The edges are taken to name nodes by {chosen!r}, and {some(others)} goes under data.ignore."
            + (" The ids in both fit the edges, so check which is right." if doubt else "")
        )


def node_id_column(table: Table, given: DataKeys) -> str | None:
    if given.id[0] in table.columns or "id" in given.model_fields_set:
        return given.id[0] if given.id[0] in table.columns else None
    names = first_columns(table)
    ends = [name for side in named_ends(table, given) or () for name in side]
    candidates = [name for name in [*with_word(names, ID_WORDS), *names[:1]] if name not in ends]
    index = [name for name in list(table.columns)[:1] if INDEX_COLUMN.fullmatch(name)]
    unique = (name for name in [*candidates, *index] if is_unique(table, name))
    with_moments = (name for name in candidates if names_rows(table, name, given))
    return next(chain(unique, with_moments), None)


def is_long_form(table: Table) -> bool:
    return "feature" in table.columns and len(table.columns) <= 3 and "label" not in table.columns


def look_alike(table: Table, source: str, target: str) -> bool:
    """Whether two columns name the same kind of thing, as an edge's ends do and a `source` of leads does not."""
    sources = distinct_cells(table, source)
    targets = distinct_cells(table, target)
    return not len(table) or bool(np.any(cells.positions(sources, targets) >= 0))


def label_candidates(columns: Sequence[str], given: DataKeys) -> list[str]:
    """The likeliest first."""
    if "label" in given.model_fields_set:
        return [name for name in given.label[:1] if name in columns]
    coordinates = {"y", "Y"} if called(columns, ("x",)) else set()
    names = [*called(columns, _LABEL_NAMES), *with_word(columns, LABEL_WORDS)]
    # `is_fraud` is a likelier label than `fraud_reports`.
    names.sort(key=lambda name: len(set(name_words(name)) - {"is", "flag"}) > 1)
    return [name for name in dict.fromkeys(names) if name not in coordinates]


def is_quantity(table: Table, column: str) -> bool:
    gaps = [*cells.GAPS, *likely_unlabelled(cells.as_words(table, column))]
    words = cells.as_plain_words(table, column, gaps)
    values = cells.word_values(words)
    if np.isnan(values).any():
        return False
    return bool(np.any(values % 1)) or len(values) > max(20, min(200, int(np.sum(words.codes >= 0)) // 10))


def first_names(paths: Sequence[Path]) -> str:
    names = ", ".join(path.name for path in paths[:5])
    return f"{names}, ..." if len(paths) > 5 else names
