"""Scores the files that a job names with the models of an earlier run."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Observer
from fedweave.comm.peers import among_peers
from fedweave.core.attribution.base import Attributing
from fedweave.core.ledgers import traffic
from fedweave.core.play import Predictor
from fedweave.data.cells import show_id
from fedweave.data.drift import PROFILE_FORMAT, Profile, drift, drift_warnings
from fedweave.data.party import PartyData
from fedweave.data.paths import input_files
from fedweave.engines.local import Role, run_local
from fedweave.errors import InputError, Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.runs.alerts import about_reasons, queue_of, write_alerts
from fedweave.runs.check import read_parties
from fedweave.runs.disclosures import model_kinds
from fedweave.runs.earlier import (
    find_models,
    is_own_model,
    known_keys,
    mismatches,
    missing_features,
    trained_spec,
    with_earlier_split,
)
from fedweave.runs.monitoring import about_measurement, measured, read_labels, stability
from fedweave.settings.keys import dotted
from fedweave.settings.tables import LAYOUT_KEYS, NOTATION_KEYS
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.store.model import PROFILE, StoredModel, model_path
from fedweave.store.predictions import copy_predictions, predictions_path, write_csv
from fedweave.store.result import Measurement, Predicted, PredictedParty, Traffic
from fedweave.training.device import cpu_threads
from fedweave.training.fit import Prediction
from fedweave.version import __version__

if TYPE_CHECKING:
    from torch import nn

_OF_THE_FILES = (*LAYOUT_KEYS, *NOTATION_KEYS)
"""Keys that describe particular files, so that new files do not inherit them from the model."""
_KEPT = dotted(
    training="dtype batch_size metric",
    privacy="secure_aggregation cross_edges computing attention alignment unit epsilon delta clip",
)
"""The shared keys outside `[model]` and `[data]` that prediction takes from the trained model."""
_TIES = ("cross_edges", "computing", "attention", "shared_nodes", "secure_aggregation")
"""The keys of `[privacy]` under which a party needs others to predict."""


def absence_problems(model: StoredModel, parties: list[str], *, allow_local: bool) -> list[str]:
    """Why these parties cannot predict with this model, if they cannot."""
    setting = model.joint
    if not setting:
        return []
    needs = f"under {setting} this model predicts jointly with {', '.join(model.parties)}"
    problems = [f"{needs}; remove {name}, or train again with it" for name in parties if name not in model.parties]
    absent = [name for name in model.parties if name not in parties]
    if absent and not trained_spec(model).shares_model:
        problems.append(f"{needs}, and {', '.join(absent)} is missing; bring it in, since the model has a part there")
    elif absent and not allow_local:
        problems.append(
            f"{needs}, and {', '.join(absent)} is missing; bring it in, or add --allow-local for local scores"
        )
    return problems


def as_trained(job: Job, models: Mapping[str, StoredModel], *, local: bool, labelled: bool = False) -> Job:
    """The models' settings, with the job's files and its way to read them.

    `local` cuts every tie to others, and `labelled` keeps the tables of labels.
    """
    shared = next(iter(models.values()))
    settings = shared.settings
    spec = trained_spec(shared)
    problems = list(mismatches(job, shared))
    for key in ("cross_edges", "attention") if shared.joint and not local else ():
        if job.privacy.given().get(key, settings["privacy"][key]) != settings["privacy"][key]:
            problems.append(f'privacy.{key}: the model needs "{settings["privacy"][key]}"; set that, or remove the key')
    parties = {}
    for name in sorted(job.parties, key=[*shared.parties, *job.parties].index):
        stored = models.get(name, shared).settings["data"]
        given = job.party(name).given()
        if name in models and given.get("directed", stored["directed"]) != stored["directed"]:
            problems.append(f"data.directed: the model was trained with {str(stored['directed']).lower()}; set that")
        keys = {key: value for key, value in known_keys("data", stored).items() if key not in _OF_THE_FILES}
        parties[name] = (
            keys | given | {"label": stored["label"], "positive": None, "special": stored.get("special", [])}
        )
        # Labels are not read, unless nothing else names the party's rows.
        if job.parties[name].files().keys() - {"labels"} and not (labelled or parties[name].get("as_of")):
            parties[name]["labels"] = None
    if problems:
        raise InputError(problems)
    kept: dict[str, dict[str, Any]] = {"training": {}, "privacy": {}}
    for table, key in (path.split(".") for path in (*_KEPT, *spec.kept)):
        kept[table] |= {key: settings[table][key]} if key in settings[table] else {}
    training = kept["training"]
    privacy = kept["privacy"]
    if job.extensions.task:
        del training["metric"]  # The task's own, which a job cannot name.
    if spec.can_seal and spec.aligns_rows:
        privacy["sealed"] = bool(settings["privacy"].get("sealed"))
    if not spec.aligns_rows and not spec.mode:
        privacy.pop("computing", None)  # Such a model predicts offline.
    if local:
        privacy = {key: value for key, value in privacy.items() if key not in _TIES}
        privacy |= {"cross_edges": spec.mode} if spec.mode else {}
    return Job(
        task=job.task,
        setting=job.setting,
        topology=settings["topology"],
        seed=settings["seed"],
        parties=parties,
        model=known_keys("model", settings["model"])
        | job.model.model_dump(include=set(spec.adjustable), exclude_unset=True)
        | ({"name": job.model.name} if is_own_model(shared) else {}),
        training=training | {"device": job.training.device, "threads": job.training.threads},
        privacy=privacy,
        extensions={"task": job.extensions.task},
    )


def for_scoring(job: Job, models: Mapping[str, StoredModel], *, local: bool) -> Job:
    """`as_trained`, with the job's alert budget, or else that of the models."""
    trained = as_trained(job, models, local=local)
    stored = next(iter(models.values())).settings.get("report", {})
    budget = job.report.alert_budget
    labels = [one.schema.labels for one in models.values() if one.schema.labels.classes or one.schema.labels.scalings]
    if (
        budget
        and labels
        and not job.extensions.task
        and all(list(map(len, one.classes or ())) != [2] for one in labels)
    ):
        raise InputError("report.alert_budget: needs one label of two classes, which the model lacks; remove the key")
    if job.report.changes("coverage") and job.report.coverage != stored.get("coverage"):
        raise InputError("report.coverage: is fixed when a model is trained; remove the key, or train again with it")
    budget = budget or stored.get("alert_budget")
    return trained.changed({"report.alert_budget": budget}) if budget and trained.spec.labels_rows else trained


def reasoner(predictor: Predictor) -> Predictor:
    """A network that hears from other parties gives its reasons from the party's own data alone."""
    model = predictor.model
    job = predictor.config.job
    if not (model.joint and job.spec.shares_model) or isinstance(predictor.roles, Attributing):
        return predictor
    assert isinstance(job, Job)
    own = replace(without_others(model), joint=None)
    return feature_of(as_trained(job, dict.fromkeys(job.parties, own), local=True)).load(own)


def prediction_roles(predictor: Predictor, data: PartyData) -> tuple[Role, Role]:
    """One party's role, and the coordinator's."""
    job = predictor.config.job
    party = partial(predictor.predict, data=data)
    coordinator = feature_of(job).serve
    if job.topology == "peers":
        return lambda link: among_peers(link, party, coordinator)[0], lambda link: None
    return party, coordinator


def _drift(run: Path, data: PartyData, model: StoredModel) -> dict[str, float]:
    """Empty for a party that has no profile of its own in the run."""
    folders = (model_path(run, data.name), run / "model", run) if model.party == data.name else ()
    for path in (folder / PROFILE for folder in folders if (folder / PROFILE).is_file()):
        try:
            before = Profile.model_validate_json(path.read_bytes())
            if before.format == PROFILE_FORMAT:
                return drift(before, data.columns, model.schema.features)
        except (ValidationError, KeyError):
            raise InputError(f"{path}: damaged; copy it again, or remove it to go without a drift report") from None
    return {}


class Written(NamedTuple):
    """What is to be said of one party's predictions."""

    drift: dict[str, float]
    unscored: int
    warnings: list[str]
    score_drift: float | None
    measured: Measurement | None
    alerts: int | None


def write_scores(
    folder: Path,
    run: Path,
    predictor: Predictor,
    data: PartyData,
    prediction: Prediction,
    *,
    local: bool,
    labelled: PartyData | None = None,
) -> Written:
    """Write one party's predictions, and its alerts. `labelled` are the same rows with their labels."""
    config = predictor.config
    model = predictor.model
    feature = feature_of(config.job)
    known = with_earlier_split(data, run, model if model.party == data.name else None)
    path = predictions_path(folder, data.name, simulated=config.job.simulates_devices)
    feature.write_predictions(path, config.task, model, known, prediction.scores, local=local)
    feature.write_for_people(path.parent, model, data, prediction.scores)
    for file, table in prediction.tables.items():
        write_csv(table, path.with_name(file))
    drifted = _drift(run, data, model)
    warnings = list(drift_warnings(data.name, drifted))
    unscored, cause = feature.unscored(data, prediction.scores)
    count = len(unscored) if path.exists() else 0
    if count:
        first = show_id(data.ids, unscored[0])
        warnings.insert(
            0, f"{data.source}: {count:,} of {len(data.ids):,} rows have no score, since {cause}; the first is {first}"
        )
    queue = queue_of(predictor, reasoner, data, prediction)
    if queue:
        write_alerts(path.parent, data, queue, local=local)
    found = measured(predictor, known, labelled, prediction.scores) if labelled else None
    warnings += [*about_reasons(data.name, queue), *about_measurement(data.name, found)]
    shift = stability(predictor, data, prediction.scores)
    return Written(drifted, count, warnings, shift, found, len(queue.rows) if queue else None)


def record_scores(
    folder: Path,
    model: StoredModel,
    absent: list[str],
    written: Mapping[str, Written],
    ledgers: Mapping[str, Traffic],
    warnings: list[str],
) -> Predicted:
    warnings = [*warnings, *(text for one in written.values() for text in one.warnings)]
    if absent:
        warnings.append(
            f"these are local scores, from each party's own data alone, since {', '.join(absent)} is missing"
        )
    predicted = Predicted(
        version=__version__,
        model_version=model.version(),
        basis="local" if absent else "full",
        absent=absent,
        parties={name: PredictedParty(**dict(ledgers[name]), **one._asdict()) for name, one in written.items()},
        warnings=warnings,
    )
    (folder / "predicted.json").write_text(predicted.model_dump_json(indent=1), encoding="utf-8")
    return predicted


def without_others(model: StoredModel) -> StoredModel:
    """The first model alone: what was fitted to spread scores does not hold without the peers."""
    return replace(model, score_stage=None, parties=[model.party])


@locking_out
def predict(
    run: str | os.PathLike[str],
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    model: Callable[[int, int], "nn.Module"] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    allow_local: bool = False,
    at_round: int | None = None,
    excel: bool = False,
    progress: Progress = quiet,
    observer: Observer | None = None,
) -> Predicted:
    """Score every row, known or new, and write `parties/NAME/predictions.csv` under `out`.

    With an alert budget it also writes `alerts.csv`, and where the files have labels it measures the model on them.

    The job gives the files and how to read them; all else comes from the model. The other arguments
    are those of `run`.

    Args:
        run: a run folder or, for a model that predicts offline, just one party's model folder.
        allow_local: if the job lacks a party that the model needs, give scores from each party's own
            data, marked as local, in place of an error.
        at_round: use the model as it was after this round, which must be among `training.keep_rounds`.

    Raises:
        InputError: if the files do not fit the model, or a party that it needs is missing.
    """
    run = Path(run)
    out = Path(out)
    problems = Problems()
    asked = load_job(job, {**(overrides or {}), **({"model.name": model} if model else {})})
    own, shared = find_models(run, list(asked.parties))
    own = {name: one.at_round(at_round) for name, one in own.items()}
    shared = shared.at_round(at_round)
    problems.errors += absence_problems(shared, list(asked.parties), allow_local=allow_local)
    absent = [name for name in shared.parties if name not in asked.parties and shared.joint]
    if shared.joint and not absent:
        lost = (name for name in shared.parties if name not in own)
        problems.errors += [f"{model_path(run, name)}: missing, and {name} needs its own model here" for name in lost]
    problems.raise_errors()
    models = {name: own.get(name) or shared.shared_part() for name in asked.parties}
    if absent:
        models = {name: without_others(one) for name, one in models.items()}
    trained = for_scoring(asked, models, local=bool(absent))
    with problems.gathering():
        check_target(out, overwrite=overwrite, inputs=[run, *input_files(job, asked)])
    known = {name: one.schema.known for name, one in models.items()}
    parties, _ = read_parties(trained, problems, progress, known, labelled=False)
    problems.errors += [problem for data in parties.values() for problem in missing_features(data, models[data.name])]
    problems.raise_errors()

    with_labels = as_trained(asked, models, local=bool(absent), labelled=True)
    labelled = {}
    for name, data in parties.items():
        problems.warnings += feature_of(trained).advice_at_prediction(data, models[name])
        opener = partial(feature_of(with_labels).open, name)
        labelled[name] = read_labels(with_labels, data, models[name], opener, problems.warnings)
    progress("predicting", 0, 1)
    predictors = {name: feature_of(trained).load(one) for name, one in models.items()}
    roles = {}
    for name, data in parties.items():
        roles[name], roles[COORDINATOR] = prediction_roles(predictors[name], data)
    with cpu_threads(trained.training.threads):
        outcome = run_local(roles, [Kind.SEALED, *model_kinds(trained)], observer=observer)
    with new_folder(out, overwrite=overwrite) as folder:
        written = {
            name: write_scores(
                folder, run, predictors[name], data, outcome.results[name], local=bool(absent), labelled=labelled[name]
            )
            for name, data in parties.items()
        }
        if excel:
            copy_predictions(folder, numeric_predictions=trained.is_regression)
        return record_scores(folder, shared, absent, written, traffic(outcome.gates), problems.warnings)
