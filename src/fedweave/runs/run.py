"""Runs every role of a job on this machine, and writes the run folder."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fedweave.comm.link import Observer
from fedweave.data.tables import input_files
from fedweave.engines.local import Role, run_local
from fedweave.errors import Problems
from fedweave.job import COORDINATOR, DataKeys, Job, JobSource, load_job
from fedweave.progress import Progress, quiet
from fedweave.protocols.horizontal import nodes
from fedweave.protocols.horizontal.nodes import Coordinated, Trained
from fedweave.report import render
from fedweave.runs import baselines
from fedweave.runs.check import Examined, examine
from fedweave.runs.disclosures import traffic
from fedweave.runs.evaluation import judge_gap, rows_to_test
from fedweave.runs.settle import cpu_threads, settle, settled_keys
from fedweave.store.folder import check_target, new_folder
from fedweave.store.model import StoredModel, model_path, save_model
from fedweave.store.predictions import predictions_path, write_predictions
from fedweave.store.result import Arm, Curve, PartyResult, Result, Traffic
from fedweave.version import __version__

_ARMS: tuple[Arm, ...] = ("alone", "federated", "pooled")


@dataclass(frozen=True)
class Run:
    """A finished run, not yet written."""

    job: Job
    examined: Examined
    federated: Coordinated
    trained: dict[str, Trained]
    traffic: dict[str, Traffic]
    scores: dict[Arm, dict[str, np.ndarray]]
    seconds: dict[Arm, float]
    curves: dict[str, Curve]


def execute(job: Job, examined: Examined, *, compare: bool, progress: Progress, observer: Observer | None) -> Run:
    recipe_for = partial(settle, job)
    roles: dict[str, Role] = {
        name: partial(nodes.party, job=job, data=data, settle=recipe_for) for name, data in examined.parties.items()
    }
    roles[COORDINATOR] = partial(nodes.coordinator, job=job, settle=recipe_for, progress=progress)
    with cpu_threads(job.training.threads):
        start = time.perf_counter()
        outcome = run_local(roles, examined.findings.discloses, observer=observer)
        seconds: dict[Arm, float] = {"federated": time.perf_counter() - start}
        federated: Coordinated = outcome.results.pop(COORDINATOR)
        scores: dict[Arm, dict[str, np.ndarray]] = {
            "federated": {name: one.scores for name, one in outcome.results.items()}
        }
        curves = dict(federated.curves)
        others: dict[Arm, Callable[..., baselines.Baseline]] = {
            "alone": partial(baselines.alone, job),
            "pooled": baselines.pooled,
        }
        for arm, train in others.items() if compare else ():
            start = time.perf_counter()
            baseline = train(examined, federated, progress)
            scores[arm], seconds[arm] = baseline.scores, time.perf_counter() - start
            curves |= baseline.curves
    scores = {arm: scores[arm] for arm in _ARMS if arm in scores}
    seconds = {arm: round(seconds[arm], 3) for arm in scores}
    return Run(job, examined, federated, outcome.results, traffic(outcome.gates), scores, seconds, curves)


def summarise(run: Run) -> Result:
    job, federated, findings = run.job, run.federated, run.examined.findings
    task, classes = federated.recipe.task, federated.schema.labels.classes
    each, together = rows_to_test(run.examined.parties, federated.schema.labels, run.scores)
    test, comparison, tolerance = together.metrics(task), together.compare(task, job.seed), None
    if comparison and comparison.against_pooled:
        pooled = test["pooled"][task.metric] or 0.0
        tolerance = judge_gap(task, comparison.against_pooled, pooled, job.report.tolerance)
    parties = {
        name: PartyResult(
            **dict(run.traffic[name]),
            counts=findings.counts[name],
            test=rows.metrics(task),
            comparison=rows.compare(task, job.seed),
            trained_alone=f"alone/{name}" in run.curves if comparison else None,
        )
        for name, rows in each.items()
    }
    return Result(
        version=__version__,
        task=job.task,
        model=job.model.title,
        cross_edges=job.cross_edges,
        metric=task.metric,
        higher_is_better=task.sign > 0,
        positive=classes[0][1] if classes and len(classes) == 1 and len(classes[0]) == 2 else None,
        synthetic=job.report.synthetic,
        test=test,
        seconds=run.seconds,
        parties=parties,
        coordinator=run.traffic[COORDINATOR],
        comparison=comparison,
        tolerance=tolerance,
        curves=run.curves,
        spreading=federated.spreading,
        warnings=findings.warnings,
        settings=settled_keys(job, federated.recipe),
    )


def write_run(run: Run, result: Result, folder: Path) -> None:
    recipe, schema = run.federated.recipe, run.federated.schema
    for name, data in run.examined.parties.items():
        for arm, scores in run.scores.items():
            path = predictions_path(folder if arm == "federated" else folder / arm, name)
            write_predictions(
                path, data.ids, data.keys.id, data.split, recipe.task.columns(scores[name], data.keys.label)
            )
        settings = result.settings | {"data": data.keys.model_dump(include=set(DataKeys.model_fields))}
        trained = run.trained[name]
        model = StoredModel(name, list(run.trained), settings, schema, trained.model.state_dict(), trained.score_stage)
        save_model(model, model_path(folder, name))
    (folder / "report.html").write_text(render(result), encoding="utf-8")
    (folder / "result.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")


def run(
    job: JobSource,
    out: str | os.PathLike[str] | None = None,
    *,
    compare: bool = False,
    model: Callable[[int, int], nn.Module] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
    warn: Callable[[str], None] | None = None,
    observer: Observer | None = None,
) -> Result:
    """Train one model among the job's parties, with the real cryptography, in this process.

    Args:
        job: the path of a job file, a `Job`, or a dict of its keys.
        out: the run folder to write. Without it only the figures are returned.
        compare: also train each party alone, and on the pooled data.
        model: builds the network from `(in_channels, out_channels)`, in place of `model.name`.
        overrides: values by dotted key, such as `{"training.rounds": 50}`.
        overwrite: replace an earlier run folder at `out`.
        progress: called with what is being done, the steps done, and the most there can be.
        warn: called with each warning before training starts. The result lists them too.
        observer: called with the receiver, the sender and each opened message of the federated run.
            It sees what every role sees, so treat what it keeps as private.

    Raises:
        InputError: before any training, listing every problem with the job and its data.
        FedweaveError: if training diverges or the folder cannot be written.
    """
    loaded = load_job(job, {**(overrides or {}), **({"model.name": model} if model else {})})
    problems = Problems()
    if out is not None:
        with problems.gathering():
            check_target(Path(out), overwrite=overwrite, inputs=input_files(job, loaded))
    examined = examine(loaded, problems, progress)
    for warning in examined.findings.warnings:
        if warn:
            warn(warning)
    finished = execute(loaded, examined, compare=compare, progress=progress, observer=observer)
    progress("measuring", 0, 1)
    result = summarise(finished)
    if out is not None:
        with new_folder(Path(out), overwrite=overwrite) as folder:
            write_run(finished, result, folder)
    return result
