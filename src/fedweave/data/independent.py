"""Reads rows that do not depend on each other: those of a table, with or without a text, and pictures."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import as_text
from fedweave.data.depth import Depth
from fedweave.data.moments import read_history
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.paths import by_type, matching_files
from fedweave.data.pictures import (
    SHAPES,
    SUFFIXES,
    agreed_shape,
    folder_table,
    idx_shape,
    idx_table,
    picture_columns,
    picture_ids,
    read_pictures,
    shape_name,
    usual_shape,
)
from fedweave.data.rows import read_party
from fedweave.data.splits import split_named
from fedweave.data.tables import INDEX_COLUMN, Table, joined, open_table
from fedweave.data.text import Texts
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party


def _by_split(source: Any, name: str) -> dict[str, Any]:
    """Under "" where the source names no split."""
    parts = by_type(source)
    odd = [key for key in parts or () if not split_named(key)]
    if odd:
        raise InputError(f"{name}.{odd[0]}: is not a split; name the files as train, val and test")
    return dict(sorted(parts.items(), key=lambda item: split_named(item[0]))) if parts else {"": source}


def _paths(source: Any) -> list[Path]:
    """Empty unless the source is all paths, and each matches a file."""
    parts = source if isinstance(source, list | tuple) else [source]
    found = [matching_files(part) if isinstance(part, str | os.PathLike) else [] for part in parts]
    return [path for paths in found for path in paths] if all(found) else []


def _is_idx(source: Any) -> bool:
    return any(idx_shape(path) for path in _paths(source)[:1])


def with_column(table: Table, name: str, values: pa.Array) -> Table:
    return replace(table, arrow=table.arrow.add_column(0, name, values))


def _idx_tables(source: Any, labels: Any, keys: Party) -> Iterator[Table]:
    paths = _paths(source)
    beside: list[Path] | list[None] = _paths(labels) if _is_idx(labels) else [None] * len(paths)
    if len(beside) != len(paths):
        raise InputError(f"{paths[0]}: name as many files under labels as under images, in the same order")
    for images, labelling in zip(paths, beside, strict=True):
        yield open_table(idx_table(images, labelling, keys.label[0]), str(images), keys)


def _picture_tables(source: Any, labels: Any, name: str, keys: Party, *, is_part: bool) -> Iterator[Table]:
    paths = _paths(source)
    if _is_idx(source):
        yield from _idx_tables(source, labels, keys)
    elif paths and _is_idx(labels):
        raise InputError(f"{name}: labels in an IDX file go with pictures in an IDX file; name one, or remove labels")
    elif paths and all(path.is_dir() for path in paths):
        for path in paths:
            names = {"id_column": keys.id[0], "label": keys.label[0], "split": keys.split or "split"}
            prefix = f"{path.name}/" if is_part or len(paths) > 1 else ""
            yield open_table(folder_table(path, **names, prefix=prefix), str(path), keys)
    elif any(path.suffix.lower() in SUFFIXES for path in paths):
        raise InputError(f"{name}: names single pictures; name the folder that holds them, or their class folders")
    else:
        yield open_table(source, name, keys, "images")


def _as_one(parts: list[tuple[str, Table]], name: str, keys: Party) -> Table:
    """Marks each part's rows with its split. Some parts may be without labels."""
    labels = [label for label in keys.label if any(label in table.columns for _, table in parts)]
    tables = []
    column = keys.split or "split"
    for split, table in parts:
        for label in (label for label in labels if label not in table.columns):
            table = with_column(table, label, pa.nulls(len(table), pa.string()).fill_null(""))
        if split and column in table.columns:
            raise InputError(f"{table.name}: has its own {column!r} column; list the files, without a split for each")
        tables.append(with_column(table, column, pa.repeat(split, len(table))) if split else table)
    return joined(tables, name) if len(tables) > 1 else tables[0]


def _by_picture_id(labels: Table, pictures: Table, name: str) -> Table:
    labels.require([name], "data.id")
    ids = picture_ids(as_text(labels, name).to_pylist(), as_text(pictures, name).to_pylist())
    position = labels.arrow.column_names.index(name)
    return replace(labels, arrow=labels.arrow.set_column(position, name, pa.array(ids, pa.string())))


def open_rows(keys: Party, party: str) -> dict[str, Table]:
    """The rows under "table" or "images", and any table of labels that names their ids."""
    key = "table" if keys.images is None else "images"
    name = f"parties.{party}.{key}"
    labels = _by_split(keys.labels, f"parties.{party}.labels")
    sources = _by_split(getattr(keys, key), name)
    parts = []
    by_position = key == "images" and any(map(_is_idx, labels.values()))
    if by_position and not labels.keys() <= sources.keys():
        raise InputError(f"parties.{party}.labels: name these files by the same splits as the images")
    for split, source in sources.items():
        if key == "images":
            tables = _picture_tables(source, labels.get(split), name, keys, is_part=bool(split))
            parts += [(split, table) for table in tables]
        else:
            parts.append((split, open_table(source, name, keys, key)))
    opened = {key: _as_one(parts, name, keys)}
    if keys.labels is not None and not by_position:
        name = f"parties.{party}.labels"
        parts = [(split, open_table(one, name, keys, "labels")) for split, one in labels.items()]
        opened["labels"] = _as_one(parts, name, keys)
        if key == "images" and any(path.is_dir() for source in sources.values() for path in _paths(source)):
            opened["labels"] = _by_picture_id(opened["labels"], opened[key], keys.id[0])
    return opened


def own_id(table: Table) -> str | None:
    """The column that names the rows where the job names none: `id` in any case, or an index with no name."""
    for name, column in table.columns.items():
        is_index = INDEX_COLUMN.fullmatch(name) and len(pc.unique(column)) == len(table)
        if name.casefold() == "id" or (is_index and not any(other.casefold() == "id" for other in table.columns)):
            return name
    return None


def with_ids(table: Table, keys: Party) -> tuple[Table, bool]:
    """The table with an id column, and whether that only counts the rows."""
    if keys.id != ["id"] or "id" in table.columns:
        return table, False
    name = own_id(table)
    if name is not None:
        return replace(table, arrow=table.arrow.rename_columns({name: "id"})), False
    return with_column(table, "id", pa.array(np.arange(len(table))).cast(pa.string())), True


def picture_column(table: Table, keys: Party) -> str:
    names = [name for name in picture_columns(table) if name not in (*keys.ignore, *keys.id, *keys.label)]
    if len(names) > 1:
        raise InputError(f"{table.name}: {', '.join(names)} may all hold pictures; list all but one under data.ignore")
    if not names:
        raise InputError(
            f"{table.name}: no column holds encoded pictures; name a Parquet file with such a column, "
            "an IDX file, or a folder of class folders"
        )
    return names[0]


def _with_pictures(job: Settings, data: PartyData, table: Table, problems: Problems, known: Known | None) -> PartyData:
    name = picture_column(table, data.keys)
    shapes = known.facts[SHAPES] if known else [shape_name(usual_shape(table, name, job.model.image_size))]
    depth = Depth(job, data.keys, known, problems)
    pictures = read_pictures(table, name, agreed_shape({SHAPES: shapes}), depth)
    return replace(data, facts={SHAPES: shapes} | depth.facts, content=pictures)


def _with_texts(data: PartyData, table: Table, name: str) -> PartyData:
    if name in data.keys.label:
        raise InputError(f"data.text: {name!r} is also the label; name the column of the texts")
    table.require([name], "data.text")
    return replace(data, content=Texts.of(cells.as_text(table, name).to_pylist()))


def read_rows(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """Check what `open_rows` gave. The content is `Pictures`, `Texts` or None."""
    keys = files.keys
    tables = files.tables
    has_pictures = "images" in tables
    whole = tables["images" if has_pictures else "table"]
    if known and has_pictures != (SHAPES in known.facts):
        needed = "a table" if has_pictures else "images"
        problems.error(f"parties.{files.name}: the model was trained on {needed}; name that here too")
        return None
    table, numbered = with_ids(whole, keys)
    if numbered and known and labelled and keys.split not in table.columns:
        problems.warn(
            f"{table.name}: has neither ids nor a split, so if its rows have changed, some that the earlier model "
            "was trained on may now be tested; add an id column"
        )
    # Beside a picture, a further column is more often a giveaway, such as the class's name, than a feature.
    kinds = {} if has_pictures else known.kinds if known else None
    reading = keys.model_copy(update={"labels": keys.labels if "labels" in tables else None})
    if keys.text:
        reading = reading.model_copy(update={"ignore": [*keys.ignore, keys.text]})
    given = {"nodes": table} | ({"labels": tables["labels"]} if "labels" in tables else {})
    if keys.as_of:
        try:
            data, table = read_history(job, PartyFiles(files.name, reading, given), problems, known, labelled=labelled)
        except InputError as error:
            problems.errors += error.problems
            return None
    else:
        read = read_party(job, PartyFiles(files.name, reading, given), problems, kinds, labelled=labelled)
        if read is None:
            return None
        data = replace(read, key_columns={"id": read.ids} if numbered else None)
    data = replace(data, keys=keys, column_names=data.column_names.union(whole.columns))
    with problems.gathering():
        if has_pictures:
            return _with_pictures(job, data, table, problems, known)
        if keys.text:
            return _with_texts(data, table, keys.text)
    return data
