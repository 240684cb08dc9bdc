"""What a party ends its training with, as a message can hold it, so that it can return from a process of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.comm.wire import Payload
from fedweave.core.feature import Feature
from fedweave.core.play import Trained
from fedweave.data.layout import Layout
from fedweave.settings.choice import Choice
from fedweave.store.model import StoredModel, from_files, to_files
from fedweave.store.result import Curve
from fedweave.training.fit import PartyFit, Prediction

_MODEL = "model/"
_PREVIOUS = "previous/"
_TABLE = "table/"
_VARIANT = "variant/"


def _under(prefix: str, payload: Payload) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in payload.items() if name.startswith(prefix)}


def _packed_model(prefix: str, model: StoredModel | None) -> Payload:
    files = to_files(model) if model else {}
    return {prefix + name: np.frombuffer(content, np.uint8) for name, content in files.items()}


def _model(files: Payload) -> StoredModel:
    return from_files(lambda name: files[name].tobytes(), "a party's process")


def _packed_table(table: pa.Table) -> np.ndarray:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(stream.getvalue(), np.uint8)


def packed(trained: Trained) -> Payload:
    fit = trained.fit
    reasons = fit.prediction.reasons
    return {
        "layout": trained.layout.model_dump_json(),
        "findings": trained.config.findings,
        "rounds": fit.rounds,
        "choice": fit.choice and fit.choice.model_dump(),
        "curve": fit.curve and fit.curve.model_dump(),
        "scores": fit.prediction.scores,
        "previous scores": fit.previous_scores,
        "reasons": None if reasons is None else list(reasons.items()),
        **_packed_model(_MODEL, trained.model),
        **_packed_model(_PREVIOUS, trained.previous),
        **{_TABLE + name: _packed_table(table) for name, table in fit.prediction.tables.items()},
        **{_VARIANT + title: scores for title, scores in fit.variants.items()},
    }


def unpacked(feature: Feature, payload: Payload) -> Trained:
    """The configuration is made again. It has no `Protection`, so no job under differential privacy may come here."""
    layout = Layout.model_validate_json(payload["layout"])
    model = _model(_under(_MODEL, payload))
    previous = _under(_PREVIOUS, payload)
    reasons = payload["reasons"]
    previous_scores = payload["previous scores"]
    tables = {name: pa.ipc.open_stream(one).read_all() for name, one in _under(_TABLE, payload).items()}
    fit = PartyFit(
        weights=model.weights,
        rounds=payload["rounds"],
        notes=model.notes,
        score_stage=model.score_stage,
        choice=payload["choice"] and Choice.model_validate(payload["choice"]),
        prediction=Prediction(payload["scores"].copy(), tables, None if reasons is None else dict(reasons)),
        own=model.own,
        own_notes=model.own_notes,
        variants={title: scores.copy() for title, scores in _under(_VARIANT, payload).items()},
        curve=payload["curve"] and Curve.model_validate(payload["curve"]),
        previous_scores=None if previous_scores is None else previous_scores.copy(),
    )
    config = replace(feature.resolve_defaults(layout, model.schema), findings=payload["findings"])
    return Trained(layout, config, model, fit, _model(previous) if previous else None)
