"""Runs a job over a grid of settings and seeds, and chooses among the settings on validation rows."""

import csv
import hashlib
import io
import json
import math
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from fedweave.data.paths import input_files
from fedweave.errors import DivergenceError, FedweaveError, InputError, Problems
from fedweave.job.files import UNSET, JobSource, load_job
from fedweave.job.job import Job
from fedweave.progress import Progress, quiet
from fedweave.report.scope import judged
from fedweave.report.sweep import render_sweep
from fedweave.runs.check import examine
from fedweave.runs.resume import data_identity, settings_identity
from fedweave.runs.run import run
from fedweave.runs.sweep_models import MODEL, foreign_keys
from fedweave.runs.validated import VALIDATION
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.store.folder import check_target, holds, locking_out, new_folder, renew
from fedweave.store.result import Result
from fedweave.store.sweep import BASELINES, Point, Spread, Sweep, SweptRun, show_settings, show_value
from fedweave.version import __version__

_FIXED = {
    "seed": "use --seeds",
    "task": "its runs could not be compared; sweep each task by itself",
    "training.metric": "its runs could not be compared; choose one with --set",
}
_PRIVATE = (
    "each run's epsilon covers that run alone: publishing several runs on the same data adds their budgets up, "
    "and no epsilon here covers the validation figures or the choice among the runs"
)


@dataclass
class _Planned:
    settings: dict[str, Any]
    job: Job
    name: str
    """Follows from the settings and the data, so that a finished run is reused only where both are the same."""
    left_out: Sequence[str]
    """The keys that only the other models of the grid read."""
    runs: list[SweptRun] = field(default_factory=list)


def _grid_problems(grid: Mapping[str, Sequence[Any]], seeds: Sequence[int], fixed: Mapping[str, Any]) -> Iterator[str]:
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**63 for seed in seeds):
        yield "--seeds: give a count of at least 1, or different seeds from 0 up, as in 0,1,2"
    for key, values in grid.items():
        if key in _FIXED:
            yield f"--grid {key}: this key cannot be varied; {_FIXED[key]}"
        elif key in fixed:
            yield f"--grid {key}: --set names the same key; remove one of them"
        elif isinstance(values, str) or not isinstance(values, Sequence) or not values:
            yield f"--grid {key}: give a list of values, as in training.learning_rate=0.01,0.1"
        elif not all(isinstance(value, str | int | float | list | dict | None) for value in values):
            yield f"--grid {key}: give values that a job file could hold; name a function as package.module:function"
        elif len(set(map(show_value, values))) < len(values):
            yield f"--grid {key}: a value is listed twice; list each once"


def _combinations(
    job: JobSource, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any]
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each point's values of the grid, and all its overrides."""
    points = {}
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        overrides = {**fixed, **{key: value for key, value in settings.items() if value is not None}}
        foreign = list(foreign_keys(job, overrides, settings[MODEL], grid[MODEL])) if MODEL in grid else []
        settings |= {key: None for key in foreign if key in grid}
        points[show_settings(settings)] = settings, overrides | dict.fromkeys(foreign, UNSET)
    return list(points.values())


def _plan(
    job: JobSource, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any], options: Mapping[str, bool]
) -> list[_Planned]:
    """Raises `InputError` with the problems of all points. `options` are those of `run`."""
    points = _combinations(job, grid, fixed)
    planned = []
    faults = dict[str, list[dict[str, Any]]]()
    for settings, overrides in points:
        try:
            loaded = load_job(job, overrides)
            if loaded.privacy.unit in WHOLE_UNITS and "release_validation" not in loaded.privacy.given():
                loaded = load_job(loaded, {"privacy.release_validation": True})  # Or nothing could be chosen.
            parties = examine(loaded, Problems(), quiet).parties
            identity = settings_identity(loaded, None) | {"report": loaded.report.model_dump(), **options}
            for data in parties.values():
                identity |= data_identity(data)
            name = hashlib.sha256(json.dumps([identity, show_settings(settings)]).encode()).hexdigest()[:12]
            planned.append(_Planned(settings, loaded, name, [key for key in overrides if overrides[key] is UNSET]))
        except InputError as error:
            for problem in error.problems:
                faults.setdefault(problem, []).append(settings)
    if faults:
        raise InputError(
            problem if len(where) == len(points) else f"with {show_settings(where[0])}: {problem}"
            for problem, where in faults.items()
        )
    return planned


def _validation(result: Result) -> float | None:
    """Of the model that the run kept."""
    values = [one for one in result.spreading.validation.values() if one is not None] if result.spreading else []
    if values:
        return max(values) if result.higher_is_better else min(values)
    curve = result.curves.get("federated")
    opened = curve.validation_metric[curve.best_round] if curve and curve.validation_metric else None
    return result.details.get(VALIDATION, opened)


def _figures(result: Result) -> dict[str, float]:
    found = {"validation": _validation(result)}
    found |= {f"test {name}": value for name, value in result.test["federated"].items()}
    headline = judged(result).test
    found["headline"] = headline["federated"][result.metric]
    found |= {arm: headline[arm][result.metric] for arm in headline if arm in BASELINES}
    for guarantee in (one for party in result.parties.values() for one in party.dp):
        name = f"epsilon {guarantee['unit']}"
        found[name] = max(found.get(name) or 0.0, guarantee["epsilon"])
    # Of each aim, the attempt that came furthest, whoever made it on whom.
    for attack in sorted(result.details.get("audit", {}).get("attacks", ()), key=lambda one: one["value"]):
        name = f"{attack['attack']} ({attack['measure']})"
        found |= {f"attack {name}": attack["value"], f"baseline {name}": attack["baseline"]}
    found |= {"bytes sent": sum(party.bytes_sent for party in result.parties.values())}
    found |= {"seconds": result.seconds["federated"]}
    return {name: value for name, value in found.items() if value is not None and math.isfinite(value)}


def _point(planned: _Planned) -> Point:
    figures = {}
    for name in dict.fromkeys(name for one in planned.runs for name in one.figures):
        values = [one.figures[name] for one in planned.runs if name in one.figures]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        figures[name] = Spread(mean=statistics.fmean(values), deviation=deviation, runs=len(values))
    return Point(settings=planned.settings, runs=planned.runs, figures=figures)


def _warnings(points: Sequence[Point], unranked: Sequence[Point]) -> Iterator[str]:
    for point in points:
        for one in (one for one in point.runs if one.error):
            yield f"{show_settings(point.settings)}, seed {one.seed}: {one.error}"
    blind = [point for point in unranked if point.runs and not any(one.error for one in point.runs)]
    if blind:
        yield (
            f"{len(blind)} of {len(points)} settings have no validation figure for every seed, and cannot be chosen, "
            "since test rows never choose; give the job validation rows (training.validation)"
        )
    if any(name.startswith("epsilon ") for point in points for name in point.figures):
        yield _PRIVATE


def _left_out(planned: Sequence[_Planned]) -> Iterator[str]:
    by_model = dict[str, set[str]]()
    for one in (one for one in planned if one.left_out):
        by_model.setdefault(one.job.model.title, set()).update(one.left_out)
    for model, keys in by_model.items():
        yield f"{model} runs without {', '.join(sorted(keys))}, which it does not read"


def _summary(planned: Sequence[_Planned], blank: Sweep) -> Sweep:
    points = list(map(_point, planned))
    seeds = len(blank.seeds)
    ranked = {
        index: spread.mean * (1 if blank.higher_is_better else -1)
        for index, point in enumerate(points)
        if (spread := point.figures.get("validation")) and spread.runs == seeds
    }
    complete = all(len(point.runs) == seeds for point in points)
    unranked = [point for index, point in enumerate(points) if index not in ranked and len(point.runs) == seeds]
    selected = max(ranked, key=ranked.__getitem__) if complete and ranked else None
    warnings = [*_left_out(planned), *_warnings(points, unranked)]
    return blank.model_copy(update={"points": points, "complete": complete, "selected": selected, "warnings": warnings})


def _csv(rows: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _write(result: Sweep, out: Path) -> None:
    means = []
    runs = []
    for index, point in enumerate(result.points):
        row: dict[str, Any] = {key: show_value(value) for key, value in point.settings.items()}
        runs += [row | one.model_dump(exclude={"figures"}) | one.figures for one in point.runs]
        row |= {"selected": show_value(index == result.selected), "runs": sum(not one.error for one in point.runs)}
        for name, spread in point.figures.items():
            row |= {f"{name} mean": spread.mean, f"{name} deviation": spread.deviation}
        means.append(row)
    texts = {"sweep.csv": _csv(means), "runs.csv": _csv(runs), "report.html": render_sweep(result)}
    renew(out, texts | {"sweep.json": result.model_dump_json(indent=1)})


def _finished(folder: Path) -> Result | None:
    if not holds(folder, "result.json"):
        return None
    try:
        return Result.model_validate_json((folder / "result.json").read_bytes())
    except (OSError, ValueError):
        return None


@locking_out
def sweep(
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Sequence[int] = 3,
    compare: bool = False,
    audit: bool = False,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress = quiet,
    warn: Callable[[str], None] | None = None,
) -> Sweep:
    """Run every combination of the grid's values with every seed. The output is renewed after each run.

    Args:
        grid: lists of values by dotted key. The value None leaves a key as the job has it.
        seeds: the seeds, or how many to count up from the job's own.
        compare: in each run, also train each party alone, and on the pooled data.
        audit: attack each run, so that quality can be plotted against leakage.
        overrides: values by dotted key, for all runs.
        resume: keep the finished runs in `out` whose settings and data are unchanged.

    Raises:
        InputError: before any run, listing the problems of all points of the grid.
    """
    out = Path(out)
    grid = dict(grid or {})
    fixed = dict(overrides or {})
    count = seeds if isinstance(seeds, int) else 0
    seeds = list(range(seeds) if isinstance(seeds, int) else seeds)
    problems = list(_grid_problems(grid, seeds, fixed))
    if problems:
        raise InputError(problems)
    begun = holds(out, "sweep.json")
    if begun and not (resume or overwrite):
        raise InputError(f"{out}: holds a sweep; add --resume to keep its finished runs, or --overwrite to replace it")
    progress("checking the grid", 0, 1)
    planned = _plan(job, grid, fixed, {"audit": audit} | ({"compare": True} if compare else {}))
    first = planned[0].job
    seeds = [first.seed + seed for seed in seeds] if count else seeds
    blank = Sweep(version=__version__, task=first.task, grid=grid, seeds=seeds, complete=False, points=[])  # type: ignore[arg-type]
    if not (begun and resume):
        check_target(out, overwrite=overwrite, inputs=[path for one in planned for path in input_files(job, one.job)])
        with new_folder(out, overwrite=overwrite) as folder:
            _write(_summary(planned, blank), folder)

    for done, (point, seed) in enumerate(product(planned, seeds)):
        progress(f"{show_settings(point.settings)}, seed {seed}", done, len(planned) * len(seeds))
        name = f"runs/{point.name}/seed-{seed}"
        try:
            result = _finished(out / name) or run(
                point.job,
                out / name,
                overrides={"seed": seed},
                overwrite=True,
                warn=warn,
                compare=compare,
                audit=audit,
                validate=True,
            )
            point.runs.append(SweptRun(seed=seed, folder=name, figures=_figures(result)))
            blank = blank.model_copy(
                update={"metric": result.metric, "has_headline": True, "higher_is_better": result.higher_is_better}
            )
        except (DivergenceError, InputError) as error:
            point.runs.append(SweptRun(seed=seed, folder=name, error=str(error)))
        summary = _summary(planned, blank)
        _write(summary, out)
    if summary.metric is None:
        raise FedweaveError(f"no run of the sweep finished; {summary.warnings[0]}")
    return summary
