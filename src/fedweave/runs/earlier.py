"""The models of an earlier run: finding them, and fitting a job to them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedweave.data.labels import other_positive
from fedweave.data.party import PartyData
from fedweave.data.splits import NONE
from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.job.registry import MODELS, pick
from fedweave.job.rules import unread_keys
from fedweave.settings.base import Settings
from fedweave.settings.spec import Spec
from fedweave.store.model import CARD, StoredModel, load_model, model_path
from fedweave.store.predictions import predictions_path, stored_split


def find_models(run: Path, parties: list[str]) -> tuple[dict[str, StoredModel], StoredModel]:
    """Those of these parties' own models that are there, and any one model of the run.

    `run` is a run folder, or one party's model folder.
    """
    patterns = CARD, f"model/{CARD}", f"parties/*/model/{CARD}"
    folders = [path.parent for pattern in patterns for path in run.glob(pattern)]
    if not folders:
        raise InputError(f"{run}: no model in here; name a finished run folder, or a party's model folder from one")
    own = {name: load_model(model_path(run, name)) for name in parties if model_path(run, name) in folders}
    any_model = next(iter(own.values()), None) or load_model(min(folders))
    if any_model.party in parties:
        own.setdefault(any_model.party, any_model)
    if len({model.version() for model in own.values()}) > 1:
        raise InputError(f"{run}: the parties' models are from different runs; take them all from one")
    return own, any_model


def is_own_model(model: StoredModel) -> bool:
    return model.settings["model"]["name"] not in MODELS


def trained_spec(model: StoredModel) -> type[Spec[Settings]]:
    """That of the feature that trained this model."""
    settings = model.settings
    name = None if is_own_model(model) else settings["model"]["name"]
    return pick(settings["setting"], settings["task"], name, settings["privacy"]["cross_edges"])


def known_keys(table: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """A model stores the keys of all features, of which this installation may have fewer."""
    fields = type(Job.model_fields[table].default).model_fields
    return {key: value for key, value in stored.items() if key in fields}


def mismatches(job: Job, model: StoredModel) -> Iterator[str]:
    trained = model.settings
    if job.task != trained["task"]:
        yield f'task: the model was trained for "{trained["task"]}"; set that, or name another run'
    if job.setting != trained["setting"]:
        yield f'setting: the model was trained with "{trained["setting"]}"; set that, or name another run'
    # A model folder may come from anyone, so code is loaded only if the user's own job names it.
    if is_own_model(model) and job.model.built_in:
        yield f"model.name: the model is a user's own; name its function in the job too ({trained['model']['name']})"
    task = trained.get("extensions", {}).get("task")
    if job.extensions.task != task:
        remedy = "name that in the job too" if task else "remove the key"
        yield f"extensions.task: the model was trained with {task or 'the built-in task'}; {remedy}"


def continuing(job: Job, model: StoredModel) -> Job:
    """The job with the earlier model's architecture in place of any defaults."""
    if not job.spec.shares_model:
        raise InputError(
            f'--from: a job with setting = "{job.setting}" cannot go on from an earlier model; train afresh'
        )
    problems = list(mismatches(job, model))
    trained = model.settings
    mode = trained["privacy"]["cross_edges"]
    if job.cross_edges != mode:
        problems.append(f'privacy.cross_edges: the earlier model was trained with "{mode}"; set that, or train afresh')
    if not is_own_model(model) and job.model.given().get("name", trained["model"]["name"]) != trained["model"]["name"]:
        problems.append(f"model.name: the earlier model is {trained['model']['name']}; set that, or train afresh")
    if trained["privacy"].get("unit") and not trained_spec(model).continues_from_private:
        name = trained["model"]["name"]
        problems.append(f"--from: under privacy.epsilon, {name} has a classifier of another form; train afresh")
    for effect in (effect for effect in job.effects if effect.hides_model):
        problems.append(f"--from: under {effect.setting} the coordinator may not see the earlier model; train afresh")
    special = trained["data"].get("special", [])
    if all((party.special or []) != (special or []) for party in job.all_parties()):
        problems.append(
            f"data.special: the earlier model was trained with {special or 'none'}; match it, or train afresh"
        )
    monotone = trained["model"].get("monotone", {})
    if not job.model.monotone.items() <= monotone.items():
        problems.append("model.monotone: the earlier model's trees were grown without it; train afresh")
    problems += other_positive(job.party(next(iter(job.parties))).positive, model.schema.labels.classes or ())
    if problems:
        raise InputError(problems)
    continued = Job(**job.as_dict() | {"model": known_keys("model", trained["model"]) | job.model.given()})
    unread = list(unread_keys(continued, job))
    if unread:
        raise InputError(unread)
    return continued


def missing_features(data: PartyData, model: StoredModel) -> list[str]:
    if model.schema.features.listed and data.keys.features is None:
        return [f"parties.{data.name}.features: the model was trained with a features table; name one"]
    return []


def with_earlier_split(data: PartyData, run: Path, model: StoredModel | None) -> PartyData:
    """Where the table has no split, known nodes keep theirs, so that none is tested that was trained on."""
    path = predictions_path(run, data.name)
    clock = data.history.clock if data.history else None
    has_ids = data.key_columns is None or (clock and data.column_names.issuperset(data.keys.id))
    if model is None or not has_ids or data.keys.split in data.column_names or not path.is_file():
        return data
    id_names = model.settings["data"]["id"]
    earlier = stored_split(path, data.ids, id_names, clock) if len(id_names) == len(data.keys.id) else NONE
    return replace(data, split=np.where(earlier == NONE, data.split, earlier).astype(np.int8))
