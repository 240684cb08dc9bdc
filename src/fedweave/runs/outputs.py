"""From a finished run to its figures and its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedweave.data.drift import profile
from fedweave.data.party import PartyData
from fedweave.job import Job
from fedweave.protocols.horizontal.nodes import Coordinated, Ending, Trained
from fedweave.report import render
from fedweave.runs.check import count_rows
from fedweave.runs.evaluation import judge_gap, rows_to_test
from fedweave.store.learned import write_learned_edges
from fedweave.store.model import PROFILE, model_path, save_model
from fedweave.store.predictions import predictions_path, write_predictions
from fedweave.store.result import ARMS, Arm, Curve, PartyResult, Result, Traffic
from fedweave.version import __version__


@dataclass
class Finished:
    """What one machine holds at the end: all of a local run, or one site's part."""

    job: Job
    parties: Mapping[str, PartyData]
    trained: Mapping[str, Trained]
    traffic: Mapping[str, Traffic]
    warnings: list[str]
    seconds: dict[Arm, float]
    curves: dict[str, Curve] = field(default_factory=dict)
    scores: dict[Arm, dict[str, np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scores["federated"] = {name: one.scores for name, one in self.trained.items()}
        if previous := {
            name: one.previous_scores for name, one in self.trained.items() if one.previous_scores is not None
        }:
            self.scores["previous"] = previous

    @property
    def ending(self) -> Trained:
        """Any party's, for what all share."""
        return next(iter(self.trained.values()))


def description(job: Job, ending: Ending) -> dict[str, Any]:
    """The fields of a `Result` that every role knows."""
    task, classes = ending.recipe.task, ending.model.schema.labels.classes
    return {
        "version": __version__,
        "task": job.task,
        "model": job.model.title,
        "model_version": ending.model.version(),
        "cross_edges": job.cross_edges,
        "members": list(ending.layout.sizes),
        "metric": task.metric,
        "higher_is_better": task.sign > 0,
        "positive": classes[0][1] if classes and len(classes) == 1 and len(classes[0]) == 2 else None,
        "synthetic": job.report.synthetic,
        "settings": ending.model.settings | {"data": job.settings()["data"]},
    }


def course(coordinated: Coordinated) -> dict[str, Any]:
    """The fields of a `Result` that only the coordinator knows."""
    return {"curves": coordinated.curves, "spreading": coordinated.spreading, "missed_rounds": coordinated.missed}


def summarise(run: Finished, **fields: Any) -> Result:
    """`fields` are those of the result that `run` does not hold."""
    job, task = run.job, run.ending.recipe.task
    scores = {arm: run.scores[arm] for arm in ARMS if arm in run.scores}
    each, together = rows_to_test(run.parties, run.ending.model.schema.labels, scores)
    test, comparison, tolerance = together.metrics(task), together.compare(task, job.seed), None
    if comparison and comparison.against_pooled:
        tolerance = judge_gap(task, comparison.against_pooled, test["pooled"][task.metric] or 0.0, job.report.tolerance)
    parties = {
        name: PartyResult(
            **dict(run.traffic[name]),
            counts=count_rows(run.parties[name]),
            test=rows.metrics(task),
            comparison=rows.compare(task, job.seed) if len(each) > 1 else comparison,
            trained_alone=f"alone/{name}" in run.curves if "alone" in scores else None,
        )
        for name, rows in each.items()
    }
    return Result(
        **description(job, run.ending) | fields | {"curves": fields.get("curves", {}) | run.curves},
        test=test,
        seconds={arm: round(run.seconds[arm], 3) for arm in ARMS if arm in run.seconds},
        parties=parties,
        comparison=comparison,
        tolerance=tolerance,
        warnings=run.warnings,
    )


def write_result(result: Result, folder: Path) -> None:
    (folder / "report.html").write_text(render(result), encoding="utf-8")
    (folder / "result.json").write_text(result.model_dump_json(indent=1), encoding="utf-8")


def write_run(run: Finished, result: Result, folder: Path) -> None:
    for name, data in run.parties.items():
        trained = run.trained[name]
        for arm, scores in run.scores.items():
            path = predictions_path(folder if arm == "federated" else folder / arm, name)
            columns = trained.recipe.task.columns(scores[name], data.keys.label)
            write_predictions(path, data.ids, data.keys.id, data.split, columns)
        save_model(trained.model, model_path(folder, name))
        inputs = profile(data.columns, trained.model.schema.features)
        (model_path(folder, name) / PROFILE).write_text(inputs.model_dump_json(), encoding="utf-8")
        if trained.learned:
            write_learned_edges(
                predictions_path(folder, name).with_name("learned_edges.csv"), data.ids, *trained.learned
            )
    write_result(result, folder)
