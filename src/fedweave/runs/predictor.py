"""A stored model that is loaded once, and then scores tables in memory with the readers of `predict`."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedweave.core.feature import Feature
from fedweave.core.offline import Offline
from fedweave.data.collection import FORM, MOLECULES, PARTS, TABLES
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived
from fedweave.data.party import PartyData
from fedweave.data.pictures import SHAPES
from fedweave.data.plain_cells import PlainCells, column_names
from fedweave.errors import InputError, Problems, RefusalError
from fedweave.job.files import load_job
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import folded, some
from fedweave.runs.earlier import is_own_model, known_keys, trained_spec
from fedweave.runs.predict import as_trained
from fedweave.settings.spec import Spec
from fedweave.settings.tables import NOTATION_KEYS
from fedweave.store.model import CARD, StoredModel, load_model

if TYPE_CHECKING:
    from torch import nn

_SETTABLE = ("model.name", "extensions.task", "training.device", "training.threads")
_log = logging.getLogger("fedweave")


class Scored(NamedTuple):
    table: pa.Table
    warnings: list[str]
    unscored: np.ndarray
    """The rows of the first table whose predictions are empty."""
    cause: str


def _own_folder(folder: Path) -> Path:
    patterns = CARD, f"model/{CARD}", f"parties/*/model/{CARD}"
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not found:
        raise InputError(f"{folder}: no model in here; name a party's model folder, as in RUN/parties/NAME/model")
    if len(found) > 1:
        _refuse_joint(load_model(found[0]), folder)
        raise InputError(f"{folder}: holds the models of {len(found)} parties; name one, as in {found[0]}")
    return found[0]


def _refuse_joint(model: StoredModel, folder: Path) -> None:
    if model.joint:
        raise RefusalError(
            f"{folder}: under {model.joint} this model predicts jointly with {', '.join(model.parties)}, and not from "
            "one folder; score all their files with fedweave predict, or across machines with fedweave federation, "
            "whose command stand lets fedweave serve score single ids of a vertical model"
        )


def _refuse_own_code(model: StoredModel, overrides: Mapping[str, Any]) -> None:
    """A model folder may come from anyone, so code is loaded only if the user names it."""
    own = {
        "model.name": model.settings["model"]["name"] if is_own_model(model) else None,
        "extensions.task": model.settings.get("extensions", {}).get("task"),
    }
    for key, code in own.items():
        if code and key not in overrides:
            raise InputError(
                f"the model runs a user's own code, {code}, which is loaded only if you name it: "
                f'add --set {key}=CODE, or in Python overrides={{"{key}": CODE}}'
            )
        if key in overrides and not code:
            raise InputError(f"{key}: the model has no code of a user's own there; remove the key")


def _trained_spec(model: StoredModel) -> Spec[Any]:
    keys = {key: model.settings[key] for key in ("task", "setting")}
    job = Job.unruled(keys | {"model": known_keys("model", model.settings["model"]), "parties": {model.party: {}}})
    return trained_spec(model)(job)


def _needed_tables(model: StoredModel, spec: Spec[Any]) -> list[str]:
    """The keys of the tables without which a score would be wrong. That of the rows to score comes first."""
    schema = model.schema
    files = spec.files()
    if SHAPES in schema.facts:
        return ["images"]
    if schema.facts.get(FORM) == MOLECULES:
        return ["table"]
    needed = [(*files.one_of, *files.optional)[0]]
    if schema.facts.get(FORM) == TABLES:
        return [*needed, *PARTS]
    every = (schema.features, *schema.parts.values())
    has_derived = any(is_derived(name) for features in every for name in features.kinds)
    if "edges" in files.optional and (spec.network.reads_edges or has_derived):
        needed.append("edges")
    if "nodes" in files.optional and any(not is_derived(name) for one in every[1:] for name in one.kinds):
        needed.append("nodes")
    if any(features.listed for features in every):
        needed.append("features")
    return needed


class Predictor:
    """A model that scores offline. `load_predictor` makes one, and several threads may use it.

    Attributes:
        model_version: names the weights, as `result.json` does.
        tables: the keys of the tables that `predict` needs, that of its first argument first.
    """

    def __init__(self, model: StoredModel, overrides: Mapping[str, Any]) -> None:
        spec = _trained_spec(model)
        settable = (*_SETTABLE, *(f"model.{key}" for key in spec.adjustable))
        fixed = [key for key in overrides if key not in settable and not key.startswith("data.")]
        if fixed:
            raise InputError(
                f"{key}: the model has fixed this, or scoring does not read it; remove it" for key in fixed
            )
        _refuse_own_code(model, overrides)
        self.stored = model
        self.model_version = model.version()
        self.tables = _needed_tables(model, spec)
        self.has_lone_rows = self.tables[0] in ("table", "images")
        """Whether each row is scored by itself, whatever comes with it."""
        optional = () if self.has_lone_rows else spec.files().optional
        self.optional_tables = [key for key in optional if key not in (*self.tables, "labels", "splits")]
        self._overrides = overrides
        self._known = model.schema.known
        self._jobs: dict[frozenset[str], Job] = {}
        self.job = self._job(self.tables)
        self.keys = self.job.party(model.party)
        self._trained = feature_of(self.job)
        self.loaded = self._trained.load(model)
        self._offline = Offline(self.loaded)
        self._plain = PlainCells(model.schema, self.keys)

    def _job(self, tables: Collection[str]) -> Job:
        """With a name in place of each of these tables."""
        key = frozenset(tables)
        if key not in self._jobs:
            model = self.stored
            settings = model.settings
            notation = {key: settings["data"][key] for key in NOTATION_KEYS if settings["data"].get(key)}
            asked = {"task": settings["task"], "setting": settings["setting"], "training": {"device": "cpu"}}
            asked |= {"data": notation, "parties": {model.party: {name: name for name in tables}}}
            self._jobs[key] = as_trained(load_job(asked, self._overrides), {model.party: model}, local=False)
        return self._jobs[key]

    def _feature(self, tables: Mapping[str, Any]) -> Feature:
        further = [*self.tables[1:], *self.optional_tables]
        for key in tables.keys() - {self.tables[0], *further}:
            raise InputError(
                f"{key}: the model reads no such table; beside its rows it takes {some(further) or 'none'}"
            )
        for key in (key for key in self.tables if key not in tables):
            raise InputError(f"{key}: the model reads this table too; pass it as {key}, with no rows if there are none")
        job = self._job(tables)
        name = self.stored.party
        keys = dict(tables) | ({"id": ["id"]} if self._lacks_ids(tables[self.tables[0]]) else {})
        return type(self._trained)(job.changed({"parties": {name: job.parties[name].model_copy(update=keys)}}))

    def _lacks_ids(self, table: Any) -> bool:
        """An applicant need not have a number yet. Under the key's default, the readers count the rows."""
        names = column_names(table)
        if names is None or not self.has_lone_rows:
            return False
        names += getattr(getattr(table, "index", None), "names", [])
        return not {folded(str(name)) for name in names} & set(map(folded, self.keys.id))

    def read(self, table: Any, others: Mapping[str, Any], problems: Problems) -> tuple[Feature, PartyData]:
        """The rows as the model's feature reads them. `problems` gets the warnings."""
        table, plain = self._plain.take(table) if self.has_lone_rows else (table, Columns(0))
        taken = plain.kinds()
        kinds = {name: kind for name, kind in self._known.kinds.items() if name not in taken}
        fences = {name: one for name, one in self._known.fences[None].items() if name not in taken}
        known = self._known.model_copy(update={"kinds": kinds, "fences": self._known.fences | {None: fences}})
        feature = self._feature({**others, self.tables[0]: table})
        data = feature.checked(feature.open(self.stored.party, problems), problems, known, labelled=False)
        if problems.errors:
            raise InputError(map(self._without_party, problems.errors))
        assert data
        data.columns.numbers.update(plain.numbers)
        data.columns.categories.update(plain.categories)
        return feature, data

    def _without_party(self, message: str) -> str:
        return message.replace(f"parties.{self.stored.party}.", "")

    def score(self, table: Any, **others: Any) -> Scored:
        """`predict`, with what is to be said of the rows."""
        problems = Problems()
        feature, data = self.read(table, {key: one for key, one in others.items() if one is not None}, problems)
        warnings = [*problems.warnings, *feature.advice_at_prediction(data, self.stored)]
        scores = self._offline.predict(data).scores
        predictions = feature.predictions(self.loaded.config.task, self.stored, data, scores)
        return Scored(predictions, list(map(self._without_party, warnings)), *feature.unscored(data, scores))

    def predict(self, table: Any, **others: Any) -> pa.Table:
        """The columns of `predictions.csv` for these rows. Warnings go to the logger "fedweave".

        Args:
            table: a pandas or Arrow table: the rows, nodes, edges or graphs to score.
            others: the further tables of a graph by their keys in a job, as in `edges=payments`.

        Raises:
            InputError: naming each row and column that cannot be read.
        """
        scored = self.score(table, **others)
        for warning in scored.warnings:
            _log.warning("%s", warning)
        return scored.table


def load_predictor(
    folder: str | os.PathLike[str],
    *,
    model: Callable[[int, int], "nn.Module"] | str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Predictor:
    """Load a party's model folder once, to score tables any number of times.

    Args:
        model: the function that builds the network, if that is a user's own.
        overrides: values by dotted key, for `[data]`, `training.device` and `training.threads`.

    Raises:
        InputError: if the folder holds no model, or one that needs other parties.
    """
    stored = load_model(_own_folder(Path(folder)))
    _refuse_joint(stored, Path(folder))
    return Predictor(stored, {**(overrides or {}), **({"model.name": model} if model else {})})
