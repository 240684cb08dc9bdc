"""Guesses a job from a folder whose edges have the label, or that has edges and no label at all."""

import calendar
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from fedweave.data import cells, digests, labels
from fedweave.data.cells import Words
from fedweave.data.columns import read_columns
from fedweave.data.edge_list import is_free_text, type_columns
from fedweave.data.leakage import leaking_columns
from fedweave.data.surveys.base import (
    NODE_FILES,
    SOURCE_WORDS,
    TARGET_WORDS,
    Survey,
    Surveyor,
    called,
    choose_id,
    distinct_cells,
    following_labels,
    is_long_form,
    is_unique,
    label_candidates,
    look_alike,
    name_words,
    named_ends,
    node_id_column,
    tables_in,
    with_word,
)
from fedweave.data.surveys.directions import guess_direction
from fedweave.data.surveys.networks import survey_typed
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.features.links.data import feature_names
from fedweave.features.links.settings import EDGES, LINKS
from fedweave.settings.section import as_list
from fedweave.settings.tables import Party

_USUAL_ENDS = (("src", "dst"), ("head", "tail"), ("subject", "object"))
_RELATIONS = ("relation", "predicate", "edge_type", "rel")
_TIMES = ("time", "timestamp", "date", "datetime", "step")
_MONTHS = "|".join([*calendar.month_abbr[1:], *calendar.month_name[1:]])
_PART = re.compile(rf".*\d.*|train|val|valid|test|old|new|{_MONTHS}", re.IGNORECASE)
"""The rest of a file's name that marks a part of one table, and not a type."""
_MANY_IDS = 20
_BANKS = ({"bank"}, {"branch"}, {"institution"}, {"sort"})


def _ends(table: Table, path: Path, given: Party, task: str | None) -> tuple[str, str] | None:
    """Unasked, a table with a `source` and a `target` is taken for edges only if both name the same things."""
    if {*given.source, *given.target} <= table.columns.keys():
        return given.source[0], given.target[0]
    for usual in _USUAL_ENDS:
        found = called(table.columns, usual)
        if len(found) == 2:
            return found[0], found[1]
    named = named_ends(table, given)
    if not named or with_word([path.stem], ("nodes",)):
        return None
    source, target = (max(side, key=lambda name: len(distinct_cells(table, name))) for side in named)
    if target == f"{source}.1":
        return source, target
    is_sure = task or with_word([path.stem], ("edges",))
    is_likely = look_alike(table, source, target) and (
        len(table.columns) == 2 or len(distinct_cells(table, target)) > _MANY_IDS
    )
    return (source, target) if is_sure or is_likely else None


def _place_nodes(survey: Survey, tables: dict[Path, Table], edges: Table, given: Party) -> None:
    listed = [path for path, table in tables.items() if is_long_form(table)]
    if listed:
        survey.files["features"] = listed
    ids = {
        path: name
        for path in tables
        if path not in listed and (name := node_id_column(tables[path], given)) is not None
    }
    paths = [path for path in ids if not with_word([path.stem], ("labels", "label"))]
    if paths:
        best = max(paths, key=lambda path: (bool(with_word([path.stem], NODE_FILES)), len(tables[path].columns)))
        survey.files["nodes"] = [path for path in paths if tables[path].columns.keys() == tables[best].columns.keys()]
        choose_id(survey, tables[best], ids[best], [edges], given)


def _place_edges(survey: Survey, paths: list[Path]) -> None:
    """Several files are types if their names say so, as in `edges_likes.csv`."""
    kinds = [re.sub(r"^edges?[-_]|[-_]edges?$", "", path.name.partition(".")[0]) for path in paths]
    if len(paths) > 1 and len(set(kinds)) == len(kinds) and not any(map(_PART.fullmatch, kinds)):
        survey.files |= {f"edges.{kind}": [path] for kind, path in zip(kinds, paths, strict=True)}
        return
    survey.files["edges"] = paths
    if len(paths) > 1:
        survey.notes.append(
            f"{paths[0].parent}: {len(paths)} files are read as the edges; remove any copy from the job, "
            "and mark any test rows in a split column"
        )


def _is_mirrored(edges: Table, ends: tuple[str, str], given: Party) -> bool:
    """Whether each edge is also listed the other way round, with the same label."""
    source, target = (digests.of_texts(cells.as_text(edges, name)) for name in ends)
    named = label_candidates([name for name in edges.columns if name not in ends], given)
    label = digests.mix(cells.as_words(edges, named[0]).codes) if named else np.uint64(0)
    ahead = digests.of_pairs(source, target, directed=True) + label
    back = digests.of_pairs(target, source, directed=True) + label
    return bool(len(edges) and np.isin(back, ahead).all())


def _with_banks(survey: Survey, others: Sequence[str]) -> None:
    """An account's number may stand again at another bank, so each end is both."""
    banks = [name for name in others if set(name_words(name)) - {*SOURCE_WORDS, *TARGET_WORDS, "id", "code"} in _BANKS]
    sides = {"source": with_word(banks, SOURCE_WORDS), "target": with_word(banks, TARGET_WORDS)}
    if all(len(names) == 1 for names in sides.values()):
        survey.keys |= {key: [*names, survey.keys[key]] for key, names in sides.items()}
        source, target = (" and ".join(map(repr, survey.keys[key])) for key in sides)
        survey.notes.append(f"An edge is taken to lead from {source} together, to {target}.")


def _guess_columns(
    survey: Survey, edges: Table, ends: tuple[str, str], parties: Sequence[str], given: Party, task: str
) -> None:
    keys = survey.keys
    others = [name for name in edges.columns if name not in (*ends, *type_columns(given))]
    keys |= {"source": ends[0], "target": ends[1]}
    survey.guess_split(edges, others)
    relations = called(others, (*_RELATIONS, "type") if task == LINKS else _RELATIONS)
    for name in [name for name in relations if is_free_text(len(distinct_cells(edges, name)), len(edges))]:
        relations.remove(name)
        survey.notes.append(f"{name!r} has too many different values to be the edges' type, and is not taken for it.")
    ids = [name for name in with_word(others, ("id", "uuid")) if is_unique(edges, name)]
    if ids:
        keys["edge_id"] = ids[0]
    if relations:
        keys["edge_type"] = relations[0]
    names = {party.casefold() for party in parties}
    owning = [
        name
        for name in with_word(others, ("owner", *SOURCE_WORDS, *TARGET_WORDS))
        if names & {value.casefold() for value in distinct_cells(edges, name)[:1000].to_pylist()}
    ]
    sides = [with_word(owning, SOURCE_WORDS), with_word(owning, TARGET_WORDS)]
    pair = [side[0] for side in sides if side] or owning
    if pair:
        keys["owner"] = pair if len(pair) == 2 else pair[0]
    if not pair and not any(key.startswith("nodes") for key in survey.files):
        _with_banks(survey, others)
    if relations or (task == EDGES and not _is_mirrored(edges, ends, given)):
        keys["directed"] = True
        survey.notes.append("Edges are taken to have a direction; if they have none, set data.directed = false.")
    elif task == EDGES:
        keys["directed"] = False
    else:
        guess_direction(survey, edges, as_list(keys["source"]), as_list(keys["target"]))
    times = with_word(others, _TIMES)
    if times and not given.time:
        survey.notes.append(
            f'The split is at random. To train on the past and test on what follows, set data.time = "{times[0]}".'
        )


def _guess_label(survey: Survey, edges: Table, candidates: list[str], given: Party) -> None:
    survey.keys["label"] = candidates[0]
    keys = Party(**survey.keys | given.given())
    label = labels.read_label(edges, candidates[0], keys, Problems(), numeric=False)
    assert isinstance(label, Words)
    telling = leaking_columns(read_columns(edges, feature_names(edges, keys), keys, Problems()), label)
    if telling:
        survey.keys["ignore"] = [*survey.keys.get("ignore", ()), *telling]
        survey.notes.append(
            f"{candidates[0]!r} follows from {', '.join(map(repr, telling))}, which goes under data.ignore."
        )
    survey.doubt_label(candidates[0], [name for name in candidates[1:6] if name not in telling])


class EdgeTables(Surveyor):
    tasks = (EDGES, LINKS)
    labelled = (EDGES,)
    rank = 50

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        try:
            tables = {path: open_table(path, str(path), given) for path in tables_in(folder)}
        except InputError:
            if task:
                raise
            return None
        ends = {path: pair for path, table in tables.items() if (pair := _ends(table, path, given, task))}
        asked = [path for path in ends if with_word([path.stem], ("pairs", "candidates")) and len(ends) > 1]
        edges = [path for path in ends if path not in asked]
        rest = [path for path in tables if path not in ends]
        if not edges:
            if task:
                raise InputError(
                    f"{folder}: found no edge table; name its ends with --set data.source=A --set data.target=B"
                )
            return None
        named = {
            path: label_candidates([one for one in tables[path].columns if one not in ends[path]], given)
            for path in edges
        }
        first = max(edges, key=lambda path: bool(named[path]))
        if task is None:
            is_node_task = any(
                label_candidates(list(tables[path].columns), given) or "label" in path.name for path in rest
            )
            if not asked and (is_node_task or (rest and not named[first])):
                return None
            task = EDGES if named[first] and not asked else LINKS
        # A party without labels leaves the task to the others.
        found = Survey(task=task if task == LINKS or named[first] else None, columns=list(tables[first].columns))
        found.tentative = task == LINKS
        typed = survey_typed(folder, given)
        if typed:
            kept = {key: [path for path in paths if path not in asked] for key, paths in typed.files.items()}
            found.files = {key: paths for key, paths in kept.items() if paths and key.startswith(("nodes", "edges"))}
            found.keys = {key: typed.keys[key] for key in ("id", "node_type", "edge_type", "ends") if key in typed.keys}
        else:
            _place_nodes(found, {path: tables[path] for path in rest}, tables[first], given)
            _place_edges(found, edges)
        found.files |= {"pairs": asked} if asked and task == LINKS else {}
        used = {path for paths in found.files.values() for path in paths}
        found.notes += [f"{path} is left out: {task} has no use for it" for path in tables if path not in used]
        _guess_columns(found, tables[first], ends[first], parties, given, task)
        if task == EDGES and named[first]:
            _guess_label(found, tables[first], named[first], given)
        return found

    def second_look(self, surveys: Mapping[str, Survey]) -> Iterator[tuple[str, str]]:
        """Edges without labels ask for links only if no other party has something to predict."""
        yield from following_labels(surveys, self.labelled)


SURVEYORS = (EdgeTables(),)
