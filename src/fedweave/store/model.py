"""One party's model folder: `model.json`, safetensors weights and, under `scores`, out-of-fold scores."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.version import __version__

MODEL_FORMAT = 1
CARD = "model.json"
_WEIGHTS = "weights.safetensors"
_REFIT = "refit.safetensors"
_OUT_OF_FOLD = "out_of_fold.parquet"

Method = Literal["none", "spread", "refit"]


@dataclass(frozen=True)
class ScoreStage:
    """What `cross_edges = "scores"` adds to a model."""

    ids: pa.Array
    """The party's training nodes."""
    out_of_fold: np.ndarray
    """Their scores from models that never saw their labels. Only these may be sent for them."""
    method: Method = "none"
    own_share: float = 1.0
    refit_weights: Mapping[str, Tensor] | None = None
    refit_scaling: np.ndarray | None = None


@dataclass(frozen=True)
class StoredModel:
    party: str
    parties: list[str]
    """All who trained it, in the job's order."""
    settings: dict[str, Any]
    """The job's keys with every default filled in, and under "data" this party's way to read its tables."""
    schema: Schema
    weights: Mapping[str, Tensor]
    score_stage: ScoreStage | None = None

    def fingerprint(self) -> str:
        """The same at all parties of one run."""
        return hashlib.sha256(_serialised(self.weights)).hexdigest()


class _Scores(BaseModel):
    method: Method
    own_share: float
    refit_scaling: list[list[float]] | None


class _Card(BaseModel):
    format: int
    version: str
    party: str
    parties: list[str]
    settings: dict[str, Any]
    preprocessing: Schema
    scores: _Scores | None


def model_path(run: Path, party: str) -> Path:
    return run / "parties" / party / "model"


def _serialised(weights: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    )


def save_model(model: StoredModel, folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / _WEIGHTS).write_bytes(_serialised(model.weights))
    scores = None
    if stage := model.score_stage:
        columns = {"id": stage.ids} | {f"score_{index}": column for index, column in enumerate(stage.out_of_fold.T)}
        pyarrow.parquet.write_table(pa.table(columns), folder / _OUT_OF_FOLD)
        if stage.refit_weights:
            (folder / _REFIT).write_bytes(_serialised(stage.refit_weights))
        scaling = None if stage.refit_scaling is None else stage.refit_scaling.tolist()
        scores = _Scores(method=stage.method, own_share=stage.own_share, refit_scaling=scaling)
    card = _Card(
        format=MODEL_FORMAT,
        version=__version__,
        party=model.party,
        parties=model.parties,
        settings=model.settings,
        preprocessing=model.schema,
        scores=scores,
    )
    (folder / CARD).write_text(card.model_dump_json(indent=1), encoding="utf-8")


def _load_scores(folder: Path, scores: _Scores) -> ScoreStage:
    with pyarrow.parquet.ParquetFile(folder / _OUT_OF_FOLD) as file:
        ids, *columns = file.read().columns
    return ScoreStage(
        ids.combine_chunks(),
        np.stack([column.to_numpy() for column in columns], axis=1),
        scores.method,
        scores.own_share,
        safetensors.torch.load((folder / _REFIT).read_bytes()) if scores.method == "refit" else None,
        None if scores.refit_scaling is None else np.array(scores.refit_scaling),
    )


def load_model(folder: Path) -> StoredModel:
    try:
        keys = json.loads((folder / CARD).read_bytes())
        if keys["format"] != MODEL_FORMAT:
            raise InputError(f"{folder}: a model of format {keys['format']}, which needs a later fedweave; upgrade")
        card = _Card.model_validate(keys)
        weights = safetensors.torch.load((folder / _WEIGHTS).read_bytes())
        score_stage = _load_scores(folder, card.scores) if card.scores else None
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        pa.ArrowException,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"{folder}: the model is incomplete or damaged ({error!s:.200}); copy the whole folder again"
        ) from None
    return StoredModel(card.party, card.parties, card.settings, card.preprocessing, weights, score_stage)
