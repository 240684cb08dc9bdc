"""The leading features and edges behind one prediction, from one party's own files. Nothing is sent."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import nn

from fedweave.core.asides import with_asides
from fedweave.core.reasons import SHORTLIST, Explainer, Subject, date_columns, with_date
from fedweave.data.cells import ID_JOINER
from fedweave.data.conventions import in_plain_form
from fedweave.data.party import PartyData
from fedweave.data.paths import input_files
from fedweave.data.time_units import with_time_forms
from fedweave.data.weights import in_unit
from fedweave.engines.local import run_local
from fedweave.errors import InputError, Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import all_parts, feature_of
from fedweave.runs.earlier import find_models, missing_features, trained_spec
from fedweave.runs.predict import as_trained, without_others
from fedweave.settings.messages import suggestion
from fedweave.store.explanation import EdgeReason, Explanation, FeatureReason
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.training.device import cpu_threads

R = TypeVar("R", FeatureReason, EdgeReason)


class _Found(NamedTuple):
    explainer: Explainer
    subject: Subject
    dates: set[str]
    warnings: list[str]


def _explainers(task: str) -> list[Explainer]:
    """All take the same questions."""
    tables = [part.EXPLAINERS for part in all_parts("explain")]
    found = [table[task] for table in tables if task in table]
    if not found:
        served = ", ".join(dict.fromkeys(one for table in tables for one in table))
        raise InputError(f"task: explain has no reasons for {task}; it serves {served}")
    return found


def _written(parts: list[pa.Array], wanted: str) -> np.ndarray:
    joined = pc.binary_join_element_wise(*(one.cast(pa.string()) for one in parts), ",")
    return np.asarray(pc.fill_null(pc.equal(pc.replace_substring(joined, ID_JOINER, ","), wanted), False))


def _matches(data: PartyData, question: Mapping[str, str]) -> np.ndarray:
    """The parts of a compound id are joined by commas. An id's moment may follow it, and the latest comes first."""
    columns = data.key_columns or {"id": data.ids}
    found = data.asked.copy()
    for key, wanted in question.items():
        names = [key] if key in columns else [name for name in columns if name.startswith(f"{key}_")]
        spellings = [names]
        if data.moments is not None and key == "id":
            spellings = [list(columns)[:-1], list(columns)]
        found &= np.any([_written([columns[name] for name in own], wanted) for own in spellings], axis=0)
    rows = np.flatnonzero(found)
    return rows if data.moments is None else rows[np.argsort(-data.moments[rows], kind="stable")]


def _find(run: Path, asked: Job, name: str, question: Mapping[str, str]) -> _Found | None:
    """Reads this party's files and no others."""
    own, shared = find_models(run, [name])
    problems = Problems()
    model = without_others(own.get(name) or shared.shared_part())
    in_parts = len(shared.parties) > 1 and not trained_spec(shared).shares_model
    if in_parts and not shared.settings["model"].get("scorecard"):
        raise InputError(
            f"{run}: no party holds this model whole, so none can explain a score by itself; with "
            "report.alert_budget, run and predict write the leading reasons of each alert in alerts.csv"
        )
    if in_parts and not model.schema.labels.classes:
        return None
    # The other parties stay in the job, unread, since an owner column names them.
    job = as_trained(asked, dict.fromkeys(asked.parties, model), local=True).changed({"training.device": "cpu"})
    feature = feature_of(job)
    explainer = next(filter(None, (one.for_roles(feature.roles) for one in _explainers(job.task))), None)
    if explainer is None:
        what = f'privacy.unit = "{job.privacy.unit}"' if job.privacy.unit else f'model.name = "{job.model.title}"'
        raise InputError(f"{run}: explain has no reasons for a model with {what}; train one without it")
    opened = in_plain_form(feature.open(name, problems), problems, model.schema.known)
    data = feature.read(opened, problems, model.schema.known, labelled=False)
    problems.errors += missing_features(data, model) if data else []
    problems.raise_errors()
    assert data is not None
    rows = _matches(data, question)
    if not len(rows):
        return None
    which = "the first" if data.moments is None else "the latest; --id ID,MOMENT names another"
    warnings = [f"{len(rows)} rows match; this is {which}"] if len(rows) > 1 else []
    known = model.schema.known.model_copy(update={"bounded": False})
    unbounded = feature.read(opened, Problems(), known, labelled=False)
    assert unbounded is not None
    unbounded = with_time_forms(job, unbounded, opened.tables, Problems(), known)
    unbounded = with_asides(job, unbounded, opened.tables, problems, labelled=False)
    scaled = in_unit(data, model.schema.weight_unit)
    subject = Subject(model, feature.load(model).config, feature.roles, scaled, unbounded, int(rows[0]))
    return _Found(explainer, subject, date_columns(opened.tables.values()), warnings)


def _column(explainer: Explainer, subject: Subject, label: str | None) -> int | None:
    """The score that `label` names. None for the largest."""
    if label is None:
        return explainer.usual_column(subject)
    names = explainer.score_names(subject)
    if label not in names:
        remedy = f"name one of {', '.join(names[:20])}" if names else "remove it"
        raise InputError(f"--label {label}: the model has no such score; {remedy}")
    return names.index(label)


def _leading(reasons: Iterable[R], top: int) -> list[R]:
    return sorted((one for one in reasons if one.effect), key=lambda one: -abs(one.effect))[:top]


def _explained(asked: _Found, title: str, label: str | None, top: int) -> Explanation:
    explainer, subject, dates, warnings = asked
    model = subject.model
    data = subject.data
    count = max(SHORTLIST, 2 * top)
    role = partial(explainer.reasons, subject=subject, column=_column(explainer, subject, label), count=count)
    # A federation of one whose gate allows nothing.
    with cpu_threads(subject.config.training.threads):
        found = run_local({data.name: role}, []).results[data.name]
    if model.joint:
        warnings.append(
            f"under {model.joint} the prediction also draws on other parties; "
            f"this explains the score from the data of {data.name} alone, which may differ"
        )
    if found.edges_left_out:
        warnings.append(
            f"the {count} nearest edges were tried, and {found.edges_left_out:,} more were not; raise --top"
        )
    if found.only:
        warnings.append(f"the model is the mean of trees and a network, and these features explain {found.only}")
    features = _leading(found.features, top)
    unlisted = sum(one.effect for one in found.features) - sum(one.effect for one in features)
    return Explanation(
        model_version=model.version(),
        party=data.name,
        subject=title,
        basis="local" if model.joint else "full",
        prediction=explainer.meaning(subject, found.column),
        score=found.scores[found.column],
        features=[one if one.text else with_date(one, dates) for one in features],
        sum=found.sum and found.sum.model_copy(update={"unlisted": unlisted}),
        edges=_leading(found.edges, top),
        warnings=warnings,
    )


@locking_out
def explain(
    run: str | os.PathLike[str],
    job: JobSource,
    out: str | os.PathLike[str] | None = None,
    *,
    id: str | None = None,
    row: int | None = None,
    pair: tuple[str, str] | None = None,
    party: str | None = None,
    label: str | None = None,
    top: int = 5,
    model: Callable[[int, int], nn.Module] | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Explanation:
    """Find the features and edges whose absence would change one score most. Other arguments are as in `predict`.

    For a table's row or a molecule under trees or a scorecard, the effects are contributions that add up to the score.

    Args:
        out: a folder to write `explained.json` in.
        id: the node, row or graph; the parts of a compound id are joined by commas.
        row, pair: the edge or link, by its `row`, or its `src` and `dst`, in the predictions.
        party: whose it is. Only that party's files are then read.
        label: the class, or the label column among several. By default the predicted class, or the first column.
        top: how many features, and how many edges, to give.

    Raises:
        InputError: if the row is not found, or there are no reasons for this task or model.
    """
    asked = load_job(job, {**(overrides or {}), **({"model.name": model} if model else {})})
    explainer = _explainers(asked.task)[0]
    question = explainer.question(asked.task, id, row, pair)
    title = ", ".join(f"{key} {value}" for key, value in question.items())
    if top < 1:
        raise InputError(f"--top {top}: must be 1 or more")
    if party is not None and party not in asked.parties:
        raise InputError(f"--party {party}: the job has no such party{suggestion(party, asked.parties)}")
    if out is not None:
        check_target(Path(out), overwrite=overwrite, inputs=[Path(run), *input_files(job, asked)])
    names = list(asked.parties) if party is None else [party]
    found = list(filter(None, (_find(Path(run), asked, name, question) for name in names)))
    if not found:
        raise InputError(f"{title}: not in the files of {', '.join(names)}; {explainer.if_not_found}")
    if len(found) > 1:
        holders = " and ".join(one.subject.data.name for one in found)
        raise InputError(f"{title}: {holders} each have it; name one with --party")
    explanation = _explained(found[0], title, label, top)
    if out is not None:
        with new_folder(Path(out), overwrite=overwrite) as folder:
            (folder / "explained.json").write_text(explanation.model_dump_json(indent=1), encoding="utf-8")
    return explanation
