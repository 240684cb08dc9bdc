"""Reads rows that do not depend on each other: those of a table, with or without a text, and pictures."""

from dataclasses import replace

from fedweave.data import cells
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pictures import SHAPES, agreed_shape, picture_columns, read_pictures, shape_name, usual_shape
from fedweave.data.row_files import with_ids
from fedweave.data.rows import read_party
from fedweave.data.tables import Table
from fedweave.data.text import Texts
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party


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
    pictures = read_pictures(table, name, agreed_shape({SHAPES: shapes}), problems.warnings)
    return replace(data, facts={SHAPES: shapes}, content=pictures)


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
    data = read_party(job, PartyFiles(files.name, reading, given), problems, kinds, labelled=labelled)
    if data is None:
        return None
    key_columns = {"id": data.ids} if numbered else None
    data = replace(data, keys=keys, column_names=data.column_names.union(whole.columns), key_columns=key_columns)
    with problems.gathering():
        if has_pictures:
            return _with_pictures(job, data, table, problems, known)
        if keys.text:
            return _with_texts(data, table, keys.text)
    return data
