"""The service of a model that scores offline."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.core.intervals import with_intervals
from fedweave.data.collection import FORM, MOLECULES, TABLES
from fedweave.data.derived import is_derived
from fedweave.data.pictures import SHAPES
from fedweave.data.schema import FeatureSchema
from fedweave.data.time_units import DATES, LOCAL, ZONED
from fedweave.errors import InputError
from fedweave.names import folded, some
from fedweave.runs.predictor import Predictor
from fedweave.runs.serving.app import Service, refusal
from fedweave.runs.serving.json_rows import Field, rows_schema, table_of

_ROWS = "rows"
_PICTURE = "image"
_SHOWN_CATEGORIES = 100
_A_DATE = Field("number", "A date or a time, best in ISO 8601.", examples=["2024-01-31"])


def _inputs(predictor: Predictor, features: FeatureSchema) -> Iterator[tuple[str, Field]]:
    times = predictor.stored.schema.times or {}
    for name in (name for name in features.kinds if not is_derived(name)):
        if name in features.categories:
            known = features.categories[name][:_SHOWN_CATEGORIES]
            yield name, Field("category", "One that training has not seen counts as a gap.", examples=known)
        elif times.get(folded(name)) in (DATES, LOCAL, ZONED):
            yield name, _A_DATE
        else:
            yield name, Field("number", "A number, or null for a gap.")


def _of_lone_rows(predictor: Predictor) -> dict[str, Field]:
    keys = predictor.keys
    schema = predictor.stored.schema
    fields = dict.fromkeys(keys.id, Field("id", "Names the row in the answer. Without it, rows count from 0.", False))
    if keys.split:
        fields[keys.split] = Field("text", "train, val or test. It is only repeated in the answer.", False)
    if keys.as_of:
        fields[keys.as_of] = _A_DATE._replace(description="The moment at which the row is judged.")
    if SHAPES in schema.facts:
        fields[_PICTURE] = Field("picture", "A PNG, JPEG or other picture's file.")
    if schema.facts.get(FORM) == MOLECULES:
        fields[keys.smiles] = Field("text", "The molecule, as SMILES.", examples=["CCO"])
    if keys.text:
        fields[keys.text] = Field("text", "The text.")
    return fields | dict(_inputs(predictor, schema.features))


def _of_graph(predictor: Predictor, key: str) -> dict[str, Field]:
    """The readers say which of these they miss, since that depends on the other tables."""
    keys = predictor.keys
    schema = predictor.stored.schema
    ids = {"nodes": keys.id, "edges": [*keys.source, *keys.target], "pairs": [*keys.source, *keys.target]}.get(key, [])
    fields = dict.fromkeys(ids, Field("id", "A node."))
    if schema.facts.get(FORM) == TABLES:
        fields[keys.graph] = Field("id", "The graph.")
    if key == "edges":
        fields |= {name: Field("number", "As in training.") for name in (keys.weight, keys.time) if name}
    features = schema.features if key == predictor.tables[0] else schema.parts.get(key)
    fields |= dict(_inputs(predictor, features)) if features else {}
    return {name: field._replace(required=False) for name, field in fields.items()}


def _prediction_schema(predictor: Predictor) -> dict[str, Any]:
    properties: dict[str, Any] = {}
    if predictor.has_lone_rows and not predictor.job.spec.own_labels:
        task = predictor.loaded.config.task
        example = pa.table(with_intervals(task.columns(task.guess()[None], predictor.keys.label), predictor.stored))
        ids = predictor.keys.id if len(predictor.keys.id) > 1 else ["id"]
        moment = ["as_of"] if predictor.keys.as_of else []
        properties = {name: {"type": "string"} for name in (*ids, *moment, "split")}
        for name, kind in zip(example.column_names, example.schema.types, strict=True):
            properties[name] = {"type": ["number", "null"] if pa.types.is_floating(kind) else "string"}
    row = {"type": "object", "description": "A row of predictions.csv.", "properties": properties}
    answer = {
        "model_version": {"type": "string"},
        "predictions": {"type": "array", "items": row},
        "warnings": {"type": "array", "items": {"type": "string"}},
    }
    return {"type": "object", "properties": answer, "required": list(answer)}


def _as_in_body(key: str, message: str) -> str:
    """The readers call the rows by their key in a job."""
    return message.replace(f"{key} row ", "row ").replace(f"{key}: ", f"{_ROWS}: ", message.startswith(key))


def _without_score(predictor: Predictor, rows: pa.Table, unscored: np.ndarray, cause: str) -> Iterator[str]:
    name = predictor.keys.smiles
    for row in unscored.tolist():
        if predictor.stored.schema.facts.get(FORM) == MOLECULES:
            yield f"row {row + 1}: {rows[name][row].as_py()!r:.80} in column {name!r} does not parse as SMILES; mend it"
        else:
            yield f"row {row + 1}: is among the rows that have no score, since {cause}"


def _answer(predictor: Predictor, fields: Mapping[str, Mapping[str, Field]], most: int, body: Any) -> dict[str, Any]:
    if not isinstance(body, dict) or not body.get(_ROWS):
        raise InputError('expected one row or more, as in {"rows": [{"column": 1}]}; /openapi.json lists the columns')
    if body.keys() - fields.keys():
        raise InputError(f"the body has {some(body.keys() - fields.keys())}, and takes only {some(fields)}; remove it")
    if isinstance(body[_ROWS], list) and len(body[_ROWS]) > most:
        raise refusal(413, f"over {most:,} rows, which is the limit; send them in parts, or raise --max-rows")
    tables = {key: table_of(body[key], key, fields[key], keep_others=not predictor.has_lone_rows) for key in body}
    rows = tables.pop(_ROWS)
    as_in_body = partial(_as_in_body, predictor.tables[0])
    try:
        scored = predictor.score(rows, **tables)
    except InputError as error:
        raise InputError(map(as_in_body, error.problems)) from None
    if predictor.has_lone_rows and len(scored.unscored):
        raise InputError(_without_score(predictor, rows, scored.unscored, scored.cause))
    warnings = list(map(as_in_body, scored.warnings))
    return {"model_version": predictor.model_version, "predictions": scored.table.to_pylist(), "warnings": warnings}


def offline_service(predictor: Predictor, max_rows: int) -> Service:
    first, *needed = predictor.tables
    if first == "images" and SHAPES not in predictor.stored.schema.facts:
        raise InputError("this model reads a folder of pictures, which no request can hold; use fedweave predict")
    fields = {_ROWS: _of_lone_rows(predictor) if predictor.has_lone_rows else _of_graph(predictor, first)}
    fields |= {key: _of_graph(predictor, key) for key in (*needed, *predictor.optional_tables)}
    tables = {key: rows_schema(one, max_rows if key == _ROWS else None) for key, one in fields.items()}
    tables[_ROWS]["description"] = f"What a job names as {first}."
    request = {"type": "object", "properties": tables, "required": [_ROWS, *needed], "additionalProperties": False}
    answer = partial(_answer, predictor, fields, max_rows)
    title = f"fedweave: {predictor.job.task}"
    return Service(title, predictor.model_version, request, _prediction_schema(predictor), answer)
