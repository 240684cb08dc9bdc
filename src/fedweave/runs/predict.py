"""Scores the files that a job names with the models of an earlier run."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Observer
from fedweave.data.party import PartyData
from fedweave.data.tables import input_files
from fedweave.engines.local import Role, run_local
from fedweave.errors import InputError, Problems
from fedweave.job import Job, JobSource, load_job
from fedweave.progress import Progress, quiet
from fedweave.protocols.horizontal.nodes import predicting_party
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.runs.check import read_parties
from fedweave.runs.disclosures import edge_kinds, traffic
from fedweave.runs.settle import cpu_threads, make_recipe
from fedweave.store.folder import check_target, new_folder
from fedweave.store.model import CARD, StoredModel, load_model, model_path
from fedweave.store.predictions import predictions_path, stored_split, write_predictions
from fedweave.store.result import Traffic
from fedweave.version import __version__

PREDICTED_FORMAT = 1
_OF_THE_FILES = ("encoding", "delimiter")
"""Keys that describe particular files, so that new files do not inherit them from the model."""


@dataclass(frozen=True)
class Predicted:
    files: dict[str, Path]
    """Each party's `predictions.csv`."""
    traffic: dict[str, Traffic]
    """What each party disclosed to get it."""
    warnings: list[str]


def _find_models(run: Path, job: Job) -> dict[str, StoredModel]:
    """A model for each of the job's parties. `run` is a run folder, or one party's model folder."""
    folders = [
        path.parent for pattern in (CARD, f"model/{CARD}", f"parties/*/model/{CARD}") for path in run.glob(pattern)
    ]
    if not folders:
        raise InputError(f"{run}: no model in here; name a run folder, or a party's model folder from one")
    own = {name: load_model(model_path(run, name)) for name in job.parties if model_path(run, name) in folders}
    any_model = next(iter(own.values()), None) or load_model(min(folders))
    own.setdefault(any_model.party, any_model)
    if len({model.fingerprint() for model in own.values()}) > 1:
        raise InputError(f"{run}: the parties' models are from different runs; take them all from one")
    mode = any_model.settings["privacy"]["cross_edges"]
    if mode == "drop":
        return {name: own.get(name, any_model) for name in job.parties}
    needs = f'under cross_edges = "{mode}" this model predicts jointly with {", ".join(any_model.parties)}'
    problems = [f"{needs}; add {name} to the job" for name in any_model.parties if name not in job.parties]
    for name in job.parties:
        if name not in any_model.parties:
            problems.append(f"{needs}; remove {name} from the job, or train again with it")
        elif name not in own:
            problems.append(f"{needs}; {model_path(run, name)} is missing")
    if problems:
        raise InputError(problems)
    return {name: own[name] for name in any_model.parties}


def _mismatches(job: Job, model: StoredModel) -> Iterator[str]:
    trained = model.settings
    if job.task != trained["task"]:
        yield f'task: the model was trained for "{trained["task"]}"; set that, or name another run'
    mode = trained["privacy"]["cross_edges"]
    if mode != "drop" and job.privacy.given().get("cross_edges", mode) != mode:
        yield f'privacy.cross_edges: the model needs "{mode}", which discloses other kinds; set that, or remove the key'
    # A model folder may come from anyone, so code is loaded only if the user's own job names it.
    if ":" in trained["model"]["name"] and job.model.built_in:
        yield f"model.name: the model is a user's own; name its function in the job too ({trained['model']['name']})"


def _as_trained(job: Job, models: Mapping[str, StoredModel]) -> Job:
    """The models' settings, with the job's files and its way to read them."""
    settings = next(iter(models.values())).settings
    parties = {}
    for name, model in models.items():
        stored = {key: value for key, value in model.settings["data"].items() if key not in _OF_THE_FILES}
        given = job.party(name).given()
        if given.get("directed", stored["directed"]) != stored["directed"]:
            raise InputError(f"data.directed: the model was trained with {str(stored['directed']).lower()}; set that")
        parties[name] = stored | given | {"label": stored["label"], "labels": None, "positive": None}
    own_model = {"name": job.model.name} if ":" in settings["model"]["name"] else {}
    machine = {"device": job.training.device, "threads": job.training.threads}
    changed = {"model": settings["model"] | own_model, "training": settings["training"] | machine}
    return Job(**settings | changed | {"data": {}, "parties": parties})


def _restored(recipe: Recipe, width: int, weights: Mapping[str, Tensor]) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        network = recipe.build(width).to(recipe.device, recipe.dtype)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"the stored weights do not fit {recipe.model.title} ({error!s:.300}); use the model that was trained"
        ) from None
    return network


def _role(recipe: Recipe, model: StoredModel, data: PartyData) -> Role:
    width, stage, refit = model.schema.features.width, model.score_stage, None
    if stage and stage.refit_weights and stage.refit_scaling is not None:
        refit = _restored(recipe, width + stage.refit_scaling.shape[1], stage.refit_weights)
    network = _restored(recipe, width, model.weights)
    return partial(
        predicting_party,
        recipe=recipe,
        schema=model.schema,
        data=data,
        model=network,
        score_stage=stage,
        refit=refit,
    )


def _split(run: Path, data: PartyData, model: StoredModel) -> np.ndarray:
    """As the table has it or, if it has none, as the run had it for the nodes that it knew."""
    earlier = predictions_path(run, data.name)
    if (
        data.keys.split in data.column_names
        or not earlier.is_file()
        or len(data.keys.id) != len(model.settings["data"]["id"])
    ):
        return data.split
    return stored_split(earlier, data.ids, model.settings["data"]["id"])


def predict(
    run: str | os.PathLike[str],
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    model: Callable[[int, int], nn.Module] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
    observer: Observer | None = None,
) -> Predicted:
    """Score every node, known or new, and write `parties/NAME/predictions.csv` under `out`.

    The job gives the files and how to read them; all else comes from the model. The other arguments
    are those of `run`.

    Args:
        run: a run folder or, for a model trained under `drop`, just one party's model folder.

    Raises:
        InputError: if the files do not fit the model, or a party that it needs is missing.
    """
    run, out, problems = Path(run), Path(out), Problems()
    asked = load_job(job, {**(overrides or {}), **({"model.name": model} if model else {})})
    models = _find_models(run, asked)
    shared = next(iter(models.values()))
    if mismatches := list(_mismatches(asked, shared)):
        raise InputError(mismatches)
    with problems.gathering():
        check_target(out, overwrite=overwrite, inputs=[run, *input_files(job, asked)])
    trained = _as_trained(asked, models)
    parties, _ = read_parties(trained, problems, progress, shared.schema.features.kinds)
    for name, data in parties.items():
        if shared.schema.features.listed and data.keys.features is None:
            problems.error(f"parties.{name}.features: the model was trained with a features table; name one")
    problems.raise_errors()

    progress("predicting", 0, 1)
    recipe = make_recipe(trained, shared.schema)
    roles = {name: _role(recipe, models[name], data) for name, data in parties.items()}
    with cpu_threads(trained.training.threads):
        outcome = run_local(roles, [Kind.SEALED, *edge_kinds(trained.cross_edges)], observer=observer)
    ledgers = traffic(outcome.gates)
    with new_folder(out, overwrite=overwrite) as folder:
        for name, data in parties.items():
            columns = recipe.task.columns(outcome.results[name], data.keys.label)
            write_predictions(
                predictions_path(folder, name),
                data.ids,
                data.keys.id,
                _split(run, data, models[name]),
                columns,
            )
        record = {
            "format": PREDICTED_FORMAT,
            "version": __version__,
            "model": shared.fingerprint(),
            "parties": {name: ledger.model_dump() for name, ledger in ledgers.items()},
            "warnings": problems.warnings,
        }
        (folder / "predicted.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    return Predicted({name: predictions_path(out, name) for name in parties}, ledgers, problems.warnings)
