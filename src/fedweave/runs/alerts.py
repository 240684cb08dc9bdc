"""Writes a party's `alerts.csv`, and takes its scores apart where no other role is needed for that."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedweave.core.alerts import Queue, alert_column, leading, ranked, reason_columns
from fedweave.core.attribution.base import Attribution, on_scale
from fedweave.core.attribution.words import Wording
from fedweave.core.play import Predictor
from fedweave.core.whole_models import as_scored, attribution_of
from fedweave.data.party import PartyData
from fedweave.data.weights import in_unit
from fedweave.engines.local import run_local
from fedweave.job.registry import feature_of
from fedweave.store.model import StoredModel
from fedweave.store.predictions import key_columns, write_csv
from fedweave.training.config import TrainingConfig
from fedweave.training.device import cpu_threads
from fedweave.training.fit import Prediction

ALERTS = "alerts.csv"


def attributed(predictor: Predictor, data: PartyData, rows: np.ndarray, column: int) -> Attribution | None:
    """In a federation of one, whose gate allows nothing."""
    scaled = in_unit(data, predictor.model.schema.weight_unit)
    role = partial(attribution_of, predictor=predictor, data=scaled, rows=rows, column=column)
    with cpu_threads(predictor.config.training.threads):
        return run_local({data.name: role}, []).results[data.name]


def wording_of(config: TrainingConfig, data: PartyData, attribution: Attribution | None) -> Wording:
    derived = attribution.values if attribution else {}
    return Wording(as_scored(data), derived, config.model.fingerprint or 0)


def _as_written(model: StoredModel, data: PartyData) -> PartyData:
    """With the features that far-out numbers of edges give before those are bounded."""
    reread = data.asides.reread
    unbounded = reread(model.schema.known.model_copy(update={"bounded": False})) if reread else None
    if unbounded is None or not unbounded.ids.equals(data.ids):
        return data
    return replace(data, columns=as_scored(unbounded).columns, content=None)


def queue_of(
    predictor: Predictor, reasoner: Callable[[Predictor], Predictor], data: PartyData, prediction: Prediction
) -> Queue | None:
    """`reasoner` gives the model whose scores are taken apart, if the prediction brings no reasons."""
    config = predictor.config
    column = alert_column(config)
    scores = prediction.scores
    if column is None or not feature_of(config.job).columns(config.task, predictor.model, data, scores):
        return None
    rows, _ = ranked(config, scores, data.asked)
    wording = partial(wording_of, config, _as_written(predictor.model, data))
    own = reasoner(predictor) if len(rows) and prediction.reasons is None else None
    found = attributed(own, data, rows, column) if own else None
    if found is None:
        reasons = [list((prediction.reasons or {}).get(row, ())) for row in rows.tolist()]
        return Queue(rows, scores[rows, column], reasons, wording(None))
    parts = found if found.only else found.with_rest(on_scale(config, scores[rows], column))
    only = found.only if own is predictor else f"the score from the data of {data.name} alone"
    return Queue(rows, scores[rows, column], leading(parts), wording(found), only)


def about_reasons(party: str, queue: Queue | None) -> list[str]:
    if queue is None or not len(queue.rows) or any(queue.reasons):
        return []
    return [f"the alerts of {party} have no reasons, since this model shows no input that raises a score"]


def write_alerts(folder: Path, data: PartyData, queue: Queue, *, local: bool = False) -> None:
    keys = pa.table(key_columns(data)).take(queue.rows)
    columns = {"rank": np.arange(1, len(queue.rows) + 1), "score": queue.scores}
    reasons = reason_columns(queue.wording, queue.rows, queue.reasons)
    columns |= {name: pa.array(texts, pa.string()) for name, texts in reasons.items()}
    columns |= {"reasons_explain": pa.array([queue.only] * len(queue.rows), pa.string())} if queue.only else {}
    columns |= {"basis": np.full(len(queue.rows), "local")} if local else {}
    write_csv(pa.table([*keys.columns, *columns.values()], names=[*keys.column_names, *columns]), folder / ALERTS)
