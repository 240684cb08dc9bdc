"""What `fedweave serve` does with a site's part of a vertical model: each request is a query at the desk."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from fedweave.core.vertical.single import offer_of
from fedweave.errors import InputError
from fedweave.runs.federation.desk import Desk, LimitError
from fedweave.runs.federation.site import SiteHome
from fedweave.runs.serving.app import Service, refusal
from fedweave.runs.serving.json_rows import Field, rows_schema
from fedweave.settings.site import SITE_FILE
from fedweave.store.model import CARD, load_model, model_path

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


def desk_of(model: Path) -> Desk | None:
    """That of a vertical model, or of its run's folder, in a site's folder. None for any other."""
    model = model.resolve()
    run = next((one for one in (model, *model.parents) if one.parent.name == "runs"), None)
    if run is None or not (run.parents[1] / SITE_FILE).is_file():
        return None
    home = SiteHome(run.parents[1])
    own = model_path(run, home.kit.member)
    is_queried = own.is_relative_to(model) and (own / CARD).is_file() and offer_of(load_model(own))
    return Desk(home.folder, run.name) if is_queried else None


def desk_service(desk: Desk) -> Service:
    card = desk.card()
    rows = rows_schema({name: Field(*field) for name, field in card["fields"].items()}, 1)
    request = {"type": "object", "properties": {"rows": rows}, "required": ["rows"], "additionalProperties": False}
    response = {"type": "object", "properties": _ANSWER, "required": list(_ANSWER)}
    return Service(f"fedweave: {desk.run}", card["version"], request, response, partial(_answer, desk))
