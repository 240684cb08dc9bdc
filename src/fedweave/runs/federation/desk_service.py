"""A desk's queries over HTTP, in the form that `fedweave serve` has."""

import math
from functools import partial
from typing import Any

from fedweave.errors import InputError
from fedweave.runs.federation.desk import Desk, LimitError
from fedweave.runs.serving.app import Service, refusal
from fedweave.runs.serving.json_rows import Field, rows_schema

_ANSWER = {
    "model_version": {"type": "string"},
    "predictions": {"type": "array", "items": {"type": "object", "description": "A row of predictions.csv."}},
    "warnings": {"type": "array", "items": {"type": "string"}},
}


def _answer(desk: Desk, body: Any) -> dict[str, Any]:
    rows = body["rows"] if isinstance(body, dict) and body.keys() == {"rows"} else None
    if not isinstance(rows, list) or len(rows) != 1:
        raise InputError('expected just one row, as in {"rows": [{"id": "7"}]}; /openapi.json lists the columns')
    try:
        answer = desk.ask(rows[0])
    except LimitError as error:
        if error.wait is None:
            raise refusal(403, str(error)) from None
        raise refusal(429, str(error), headers={"Retry-After": str(math.ceil(error.wait))}) from None
    return {"predictions": [answer.pop("prediction")], **answer}


def desk_service(desk: Desk) -> Service:
    card = desk.card()
    rows = rows_schema({name: Field(*field) for name, field in card["fields"].items()}, 1)
    request = {"type": "object", "properties": {"rows": rows}, "required": ["rows"], "additionalProperties": False}
    response = {"type": "object", "properties": _ANSWER, "required": list(_ANSWER)}
    return Service(f"fedweave: {desk.run}", card["version"], request, response, partial(_answer, desk))
