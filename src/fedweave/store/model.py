"""One party's model folder: `model.json`, safetensors weights and, under `scores`, out-of-fold scores.

A user's module is stored under its own `state_dict` keys. In a network it sits below a wrapper.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy
from pydantic import BaseModel

from fedweave.data.schema import Schema
from fedweave.errors import InputError, RefusalError
from fedweave.settings.choice import Choice
from fedweave.settings.tables import Party
from fedweave.store.checksum import CHECKSUM, digest, is_first_format, verify, with_checksum
from fedweave.store.reference import REFERENCE_FORMAT, Reference
from fedweave.store.result import Method
from fedweave.version import __version__

_WRAPPED = re.compile(r"(?:[^.]+\.)*?module\.")
MODEL_FORMAT = 2
CARD = "model.json"
PROFILE = "profile.json"
_REFERENCE = "reference.json"
_WEIGHTS = "weights.safetensors"
_OWN = "own.safetensors"
_SECOND = "second.safetensors"
_FOLD = "fold-{}.safetensors"
_ROUND = "round-{}.safetensors"
_OUT_OF_FOLD = "out_of_fold.parquet"
_ADDED = "added-{}"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException, safetensors.SafetensorError)


def module_prefix(weights: Mapping[str, np.ndarray]) -> str:
    """What the wrappers put before the module's keys. Empty if these weights have none of the module's."""
    matches = (_WRAPPED.match(name) for name in sorted(weights))
    return next((match[0] for match in matches if match), "")


def taken_apart(weights: Mapping[str, np.ndarray], prefix: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The module's weights, and those of the layers that fedweave has put around it."""
    own = {name.removeprefix(prefix): one for name, one in weights.items() if name.startswith(prefix)}
    added = {name: one for name, one in weights.items() if not name.startswith(prefix)}
    return own, added


@dataclass(frozen=True)
class ScoreStage:
    """What `cross_edges = "scores"` adds to a model."""

    ids: pa.Array
    """The party's nodes whose labels the model was trained on."""
    out_of_fold: np.ndarray
    """Their scores from models that never saw their labels. Only these may be sent for them."""
    folds: np.ndarray
    """For each of them, which of those models left it out."""
    fold_weights: Sequence[Mapping[str, np.ndarray]] = ()
    method: Method = "none"
    own_share: float = 1.0
    second_weights: Mapping[str, np.ndarray] | None = None
    """Of the student, or of the refit."""
    refit_scaling: np.ndarray | None = None

    @classmethod
    def without_nodes(cls, width: int) -> "ScoreStage":
        return cls(pa.array([], pa.large_string()), np.zeros((0, width)), np.zeros(0, int))


@dataclass(frozen=True)
class StoredModel:
    party: str
    parties: list[str]
    """All who trained it, in the job's order."""
    settings: dict[str, Any]
    """The job's keys with every default filled in, and under "data" this party's way to read its tables."""
    schema: Schema
    weights: Mapping[str, np.ndarray]
    score_stage: ScoreStage | None = None
    rounds: int = 0
    """That went into the weights, those of the models that it went on from included."""
    own: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Weights that this party alone has. They take the place of shared ones of the same name."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What else prediction needs, as JSON. All parties have the same."""
    own_notes: Mapping[str, Any] = field(default_factory=dict)
    joint: str | None = None
    """The setting under which the model needs all its parties to predict."""
    versions: Mapping[int, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """The shared weights after each of `training.keep_rounds` that was reached."""
    choice: Choice | None = None
    """Why it is this model, if the job named none."""
    reference: Reference = field(default_factory=Reference)
    """It is in none of the files that are handed on."""

    def at_round(self, number: int | None) -> "StoredModel":
        if number is None:
            return self
        if number not in self.versions:
            kept = ", ".join(map(str, self.versions)) or "none but the best"
            raise RefusalError(f"--round {number}: the run kept {kept}; list the rounds under training.keep_rounds")
        return replace(self, weights=self.versions[number], own={})

    @property
    def all_weights(self) -> dict[str, np.ndarray]:
        return {**self.weights, **self.own}

    def version(self) -> str:
        """Names the weights. It is the same at all parties of one run."""
        return self.own_notes.get("version") or version_of(self.weights)  # A matcher is told it, and has no weights.

    def read_with(self, keys: Party) -> "StoredModel":
        return replace(self, settings=self.settings | {"data": keys.model_dump(exclude=set(keys.file_keys()))})

    def shared_part(self) -> "StoredModel":
        """Without the party's own weights, ids and scores."""
        stage = self.score_stage
        if stage:
            stage = replace(stage, ids=stage.ids[:0], out_of_fold=stage.out_of_fold[:0], folds=stage.folds[:0])
        return replace(self, score_stage=stage, own={}, own_notes={}, versions={})


class _Scores(BaseModel):
    folds: int
    method: Method
    own_share: float
    refit_scaling: list[list[float]] | None


class _Card(BaseModel):
    format: int
    version: str
    party: str
    parties: list[str]
    rounds: int
    settings: dict[str, Any]
    preprocessing: Schema
    scores: _Scores | None
    has_own: bool
    notes: dict[str, Any]
    own_notes: dict[str, Any]
    joint: str | None
    versions: list[int]
    files: dict[str, str] = {}
    """The digest of each other file but the profile and the reference, which have checksums of their own."""
    prefixes: dict[str, str] = {}
    """By file, what was taken off the keys of a user's module."""
    choice: Choice | None = None


_FIRST_KEYS = _Card.model_fields.keys() - {"files", "prefixes", "choice"}


def model_path(run: Path, party: str) -> Path:
    return run / "parties" / party / "model"


def _serialised(weights: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(one, order="C") for name, one in weights.items()})


def version_of(weights: Mapping[str, np.ndarray]) -> str:
    return digest(_serialised(weights))[:16]


def _weights_by_file(model: StoredModel) -> dict[str, Mapping[str, np.ndarray]]:
    states = {_WEIGHTS: model.weights}
    states |= {_ROUND.format(number): weights for number, weights in model.versions.items()}
    if model.own:
        states[_OWN] = model.own
    stage = model.score_stage
    if stage:
        states |= {_FOLD.format(fold): weights for fold, weights in enumerate(stage.fold_weights)}
    if stage and stage.second_weights:
        states[_SECOND] = stage.second_weights
    return states


def _weight_files(model: StoredModel) -> tuple[dict[str, bytes], dict[str, str]]:
    """With the card's `prefixes`."""
    files = {}
    prefixes = {}
    is_own = ":" in model.settings["model"]["name"]
    for name, weights in _weights_by_file(model).items():
        prefix = module_prefix(weights) if is_own else ""
        own, added = taken_apart(weights, prefix)
        files[name] = _serialised(own)
        if prefix:
            prefixes[name] = prefix
        if added:
            files[_ADDED.format(name)] = _serialised(added)
    return files, prefixes


def to_files(model: StoredModel) -> dict[str, bytes]:
    files, prefixes = _weight_files(model)
    scores = None
    stage = model.score_stage
    if stage:
        columns = {"id": stage.ids, "fold": stage.folds} | {
            f"score_{index}": column for index, column in enumerate(stage.out_of_fold.T)
        }
        stream = pa.BufferOutputStream()
        pyarrow.parquet.write_table(pa.table(columns), stream)
        files[_OUT_OF_FOLD] = stream.getvalue().to_pybytes()
        scaling = None if stage.refit_scaling is None else stage.refit_scaling.tolist()
        scores = _Scores(
            folds=len(stage.fold_weights), method=stage.method, own_share=stage.own_share, refit_scaling=scaling
        )
    card = _Card(
        format=MODEL_FORMAT,
        version=__version__,
        party=model.party,
        parties=model.parties,
        rounds=model.rounds,
        settings=model.settings,
        preprocessing=model.schema,
        scores=scores,
        has_own=bool(model.own),
        notes=dict(model.notes),
        choice=model.choice,
        own_notes=dict(model.own_notes),
        joint=model.joint,
        versions=sorted(model.versions),
        files={name: digest(content) for name, content in sorted(files.items())},
        prefixes=prefixes,
    )
    return files | {CARD: _checked_json(card, indent=1)}


def _checked_json(keys: BaseModel, indent: int | None = None) -> bytes:
    return json.dumps(with_checksum(json.loads(keys.model_dump_json())), indent=indent, ensure_ascii=False).encode()


class _Reader:
    """Gives out only what the card's checksums vouch for."""

    def __init__(self, read: Callable[[str], bytes], source: object) -> None:
        self._read = read
        keys = json.loads(read(CARD))
        self._checked = not is_first_format(keys, _FIRST_KEYS)
        if self._checked and with_checksum(keys)[CHECKSUM] != keys.get(CHECKSUM):
            raise ValueError(f"the checksum of {CARD} does not match")
        if keys["format"] > MODEL_FORMAT:
            raise InputError(f"{source}: a model of format {keys['format']}, which needs a later fedweave; upgrade")
        self.card = _Card.model_validate(keys)

    def content(self, name: str) -> bytes:
        content = self._read(name)
        if self._checked and digest(content) != self.card.files[name]:
            raise ValueError(f"the checksum of {name} does not match")
        return content

    def weights(self, name: str) -> dict[str, np.ndarray]:
        prefix = self.card.prefixes.get(name, "")
        weights = {prefix + key: one for key, one in safetensors.numpy.load(self.content(name)).items()}
        if _ADDED.format(name) in self.card.files:
            weights |= self.weights(_ADDED.format(name))
        return weights

    def score_stage(self, scores: _Scores) -> ScoreStage:
        ids, folds, *columns = pyarrow.parquet.ParquetFile(pa.BufferReader(self.content(_OUT_OF_FOLD))).read().columns
        return ScoreStage(
            ids.combine_chunks(),
            np.stack([column.to_numpy() for column in columns], axis=1),
            folds.to_numpy(),
            [self.weights(_FOLD.format(fold)) for fold in range(scores.folds)],
            scores.method,
            scores.own_share,
            self.weights(_SECOND) if scores.method in ("student", "refit") else None,
            None if scores.refit_scaling is None else np.array(scores.refit_scaling),
        )


def from_files(read: Callable[[str], bytes], source: object) -> StoredModel:
    try:
        reader = _Reader(read, source)
        card = reader.card
        weights = reader.weights(_WEIGHTS)
        own = reader.weights(_OWN) if card.has_own else {}
        versions = {number: reader.weights(_ROUND.format(number)) for number in card.versions}
        stage = reader.score_stage(card.scores) if card.scores else None
    except _UNREADABLE as error:
        raise InputError(f"{source}: the model is damaged ({error!s:.200}); copy the whole folder again") from None
    model = StoredModel(card.party, card.parties, card.settings, card.preprocessing, weights, stage, card.rounds)
    model = replace(model, own=own, notes=card.notes, own_notes=card.own_notes, joint=card.joint, versions=versions)
    return replace(model, choice=card.choice)


def save_model(model: StoredModel, folder: Path) -> None:
    folder.mkdir(parents=True)
    for name, content in to_files(model).items():
        (folder / name).touch(0o600 if name.endswith(_OWN) else 0o666)  # That part may hold a private key.
        (folder / name).write_bytes(content)
    if model.reference != Reference():
        (folder / _REFERENCE).write_bytes(_checked_json(model.reference))


def save_profile(profile: BaseModel, folder: Path) -> None:
    (folder / PROFILE).write_bytes(_checked_json(profile))


def _check_profile(folder: Path) -> None:
    path = folder / PROFILE
    try:
        if path.exists() and CHECKSUM in json.loads((folder / CARD).read_bytes()):
            verify(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(f"{path}: is damaged; copy it again, or remove it to go without a drift report") from None


def _reference(path: Path) -> Reference:
    if not path.exists():
        return Reference()
    try:
        keys = json.loads(path.read_bytes())
        verify(keys)
        if keys["format"] > REFERENCE_FORMAT:
            raise InputError(f"{path}: is of format {keys['format']}, which needs a later fedweave; upgrade")
        return Reference.model_validate(keys)
    except _UNREADABLE:
        raise InputError(f"{path}: is damaged; copy it again") from None


def load_model(folder: Path) -> StoredModel:
    model = from_files(lambda name: (folder / name).read_bytes(), folder)
    _check_profile(folder)
    return replace(model, reference=_reference(folder / _REFERENCE))
