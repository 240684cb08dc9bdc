"""Reads all that a job names and finds every problem, before anything is trained or sent.

The checks of keys that bring torch are imported where a job has such a key.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.core import advice, leaks
from fedweave.core.feature import Feature
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.data.derived import DERIVED, source_columns
from fedweave.data.labels import Label
from fedweave.data.layout import Layout, column_conflicts, is_identifier, spelt_alike
from fedweave.data.party import Known, PartyData
from fedweave.data.pictures import PICTURE, Pictures
from fedweave.data.pooling import Holders, match_in_clear
from fedweave.data.streaming import showing
from fedweave.data.tables import INDEX_COLUMN
from fedweave.data.time_units import DATES, LOCAL, ZONED
from fedweave.errors import Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.job.rules import unread_keys
from fedweave.names import folded, some
from fedweave.own_code import imported
from fedweave.progress import Progress, quiet
from fedweave.protocols.schema import refuse_new_classes
from fedweave.runs.choice import by_shape
from fedweave.runs.disclosures import in_one_sentence, planned_kinds
from fedweave.runs.earlier import missing_features, with_earlier_split
from fedweave.settings.choice import Choice
from fedweave.settings.messages import suggestion
from fedweave.settings.moments import in_training
from fedweave.settings.section import as_list
from fedweave.store.model import StoredModel, model_path
from fedweave.store.result import Counts
from fedweave.training.device import require_device

_DATES = "dates"
_PARTS = {
    "id": "id",
    "split": "split",
    "relation": "marks labels as bounds",
    "source": "an edge's source",
    "target": "an edge's target",
    "weight": "an edge's weight",
    "edge_id": "an edge's id",
    "owner": "the owner of an edge's end",
    "time": "time",
    "as_of": "the moment at which a row is judged",
    "text": "text, as words",
    "smiles": "a molecule",
    "graph": "the graph that a row belongs to",
    "node_type": "a node's type",
    "edge_type": "an edge's type",
    "ignore": "ignored",
}


class Reading(NamedTuple):
    column: str
    part: str
    """What it was read as."""
    parties: list[str]
    values: str
    """Their range or some of them, and the gaps, over those parties."""


def _day(days: float) -> str:
    return str(np.datetime64(math.floor(days), "D"))


def _values(columns: list[Label], written: Callable[[float], str]) -> str:
    """From each column, its distinct words or the ends of its range."""
    words = [one for one in columns if isinstance(one, Words)]
    if words:
        gaps = sum(int(np.sum(one.codes < 0)) for one in words)
        shown = some(sorted({name for one in words for name in one.names.to_pylist()}), 4)
    else:
        values = np.concatenate([np.asarray(one) for one in columns])
        gaps = int(np.isnan(values).sum())
        shown = f"{written(np.nanmin(values))} to {written(np.nanmax(values))}" if gaps < len(values) else ""
    return "; ".join(filter(None, [shown, f"{gaps:,} empty" if gaps else ""]))


def _features(columns: Columns) -> Iterator[tuple[str, str, Label | None]]:
    for name, kind in columns.kinds().items():
        if kind == "number":
            numbers = columns.numbers[name]
            yield name, "numbers", numbers.values if numbers.rows is None else np.append(numbers.values, 0)
        elif kind == "empty" or is_identifier(columns.categories[name]):
            yield name, "empty" if kind == "empty" else "ignored, as nearly unique text", None
        else:
            yield name, "categories", columns.categories[name]


def _as_dates(data: PartyData, name: str, part: str) -> str:
    if folded(name) in data.ages:
        return "dates, as the days to the row's moment"
    return _DATES if part == "numbers" and data.times.get(folded(name)) in (DATES, LOCAL, ZONED) else part


def _of_one(data: PartyData) -> Iterator[tuple[str, str, Label | None]]:
    held = set(data.column_names)
    for index, (name, label) in enumerate(zip(data.keys.label, data.labels, strict=False)):
        numbers = "numbers and bounds" if data.sides is not None and data.sides[:, index].any() else "numbers"
        if name in held:
            yield name, f"label, as {'classes' if isinstance(label, Words) else numbers}", label
    for columns in (data.columns, *(part.columns for part in data.parts.values())):
        for name, part, values in _features(columns):
            if name in held:
                yield name, _as_dates(data, name, part), values
    yield from (
        (name, part, None) for key, part in _PARTS.items() for name in as_list(getattr(data.keys, key)) if name in held
    )


def _other(data: PartyData, name: str, layout: Layout) -> str:
    if isinstance(data.content, Pictures) and name == PICTURE:
        return "a picture"
    if data.keys.features is not None and name in ("node", "feature", "value"):
        return "part of the features table"
    return "the source of derived features" if name in source_columns(layout.facts.get(DERIVED, ())) else "no feature"


def readings(feature: Feature, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[Reading]:
    found: dict[tuple[str, str], dict[str, Label | None]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for party, data in parties.items():
        own = list(_of_one(data))
        rest = sorted(
            name for name in data.column_names - {name for name, _, _ in own} if not INDEX_COLUMN.fullmatch(name)
        )
        for name, part, values in [
            *own,
            *((name, feature.describe_column(data, name) or _other(data, name, layout), None) for name in rest),
        ]:
            found[spellings.setdefault(folded(name), name), part][party] = values
    for (name, part), held in found.items():
        columns = [one for one in held.values() if one is not None]
        written = _day if part == _DATES else "{:.6g}".format
        yield Reading(name, part, list(held), _values(columns, written) if columns else "")


@dataclass(frozen=True)
class Findings:
    """What `check` found in a job that can run."""

    counts: dict[str, Counts]
    layout: Layout
    """The columns, categories and classes that the parties would agree on."""
    discloses: dict[Kind, str]
    """Each kind that the job may disclose, with the reason."""
    warnings: list[str]
    unit: str = "nodes"
    """What `Counts.nodes` counts."""
    readings: Sequence[Reading] = ()
    """How each column was understood. Only `check` fills this in."""
    forms: Mapping[str, str] = field(default_factory=dict)
    """By file, how it was read, where that is not as plain CSV or Parquet."""
    statement: str = ""
    """What the job shows to others, in one sentence."""
    trust: Sequence[str] = ()
    """Sentences on what the job's protection rests on."""
    choice: Choice | None = None
    """The model of a job that names none, and why."""
    candidates: Sequence[str] = ()
    """In place of a `choice`: the models that a run would train, to keep the one that validates better."""


@dataclass(frozen=True)
class Earlier:
    """The run that `--from` names."""

    run: Path
    own: dict[str, StoredModel]
    """Of the parties that trained it."""
    model: StoredModel


@dataclass(frozen=True)
class Examined:
    job: Job
    """With its model picked, unless validation must do that."""
    parties: dict[str, PartyData]
    matches: dict[str, Holders]
    findings: Findings


def read_parties(
    job: Job, problems: Problems, progress: Progress, known: Mapping[str, Known] | None = None, *, labelled: bool = True
) -> tuple[dict[str, PartyData], dict[str, Holders]]:
    """The parties that could be read and, if that is all of them, who holds the far ends of their edges."""
    parties = {}
    feature = feature_of(job)
    for done, name in enumerate(job.parties):
        progress("reading", done, len(job.parties))
        with showing(progress):
            data = feature.checked(feature.open(name, problems), problems, (known or {}).get(name), labelled=labelled)
        if data:
            parties[name] = data
    if len(parties) < len(job.parties):
        return parties, {}
    matches = match_in_clear(parties, list(job.parties))
    for name, data in parties.items():
        if job.cross_edges != "drop":
            with problems.gathering():
                refuse_ambiguous(data.edges.cross, matches[name])
        # A model that predicts offline ignores other parties' nodes, and has no need to be told of them.
        if labelled or job.cross_edges != "drop":
            problems.warnings += advice.about_edges(data, matches[name])
    return parties, matches


def misspelt_columns(parties: Mapping[str, PartyData]) -> Iterator[str]:
    """A typo in `ignore` would quietly train on the very column that was to be left out."""
    present = {column for data in parties.values() for column in data.column_names}
    for data in parties.values():
        keys = data.keys
        special = list(keys.special) if isinstance(keys.special, dict) else []
        named = {"ignore": keys.ignore, "categorical": keys.categorical, "times": list(keys.times), "special": special}
        for key, columns in named.items():
            for column in columns:
                if column not in present:
                    hint = suggestion(column, present)
                    yield f"data.{key}: no table has a column {column!r}; correct or remove it{hint}"


def _try_own_code(job: Job, feature: Feature, problems: Problems) -> None:
    if not job.model.built_in:
        with problems.gathering():
            feature.try_own_model()
    if ":" in job.training.strategy_name:
        from fedweave.training.strategies.base import strategy_of

        with problems.gathering():
            strategy_of(job.training)
    with problems.gathering():
        if job.extensions.task:
            imported(job.extensions.task, "extensions.task")
        if job.extensions.protocol:
            from fedweave.training.own_protocol import protocol_of

            protocol_of(job)


def examine(job: Job, problems: Problems, progress: Progress, earlier: Earlier | None = None) -> Examined:
    """Raises `InputError` with the errors already in `problems` and all that it finds itself."""
    so_far = deepcopy(problems)
    problems.errors += in_training(job) if earlier else ()
    feature = feature_of(job)
    with problems.gathering():
        require_device(job.training.device)
    _try_own_code(job, feature, problems)
    errors_before = len(problems.errors)
    parties, matches = read_parties(
        job, problems, progress, dict.fromkeys(job.parties, earlier.model.schema.known) if earlier else None
    )
    choice = by_shape(job, parties) if job.candidates and len(problems.errors) == errors_before else None
    if choice and choice.model != job.model.name:  # Another model reads the files in its own way.
        return examine(job.picking(choice), so_far, progress)
    job = job.picking(choice) if choice else job
    if earlier:
        for name, data in parties.items():
            problems.errors += missing_features(data, earlier.model)
            if name in earlier.model.parties and name not in earlier.own:
                problems.error(f"--from: {model_path(earlier.run, name)} is missing; copy the whole run folder")
            if not (data.keys.time or data.keys.as_of):
                parties[name] = with_earlier_split(data, earlier.run, earlier.own.get(name))
    summaries = {name: feature.roles.summarise(job, data) for name, data in feature.prepared(parties).items()}
    summaries = spelt_alike(summaries) if job.spec.shares_model else summaries
    if len(problems.errors) > errors_before:
        # Labels that could not be read would only add misleading complaints about classes.
        problems.errors += column_conflicts(summaries)
    else:
        with problems.gathering():
            layout = feature.roles.merge(job, summaries)
            problems.errors += [*feature.layout_problems(layout), *feature.together(parties, layout)]
            if earlier:
                refuse_new_classes(layout, earlier.model.schema)
            if job.spec.shares_model and job.privacy.epsilon is not None:
                from fedweave.runs.budgets import examine_privacy

                examine_privacy(job, parties, layout, earlier.own if earlier else {}, problems)
    if len(parties) == len(job.parties):
        problems.errors += misspelt_columns(parties)
    if job.model.weights is not None and not problems.errors:
        from fedweave.runs.first_weights import examine_weights

        examine_weights(job, parties, matches, layout, earlier.model if earlier else None, problems)
    problems.raise_errors()

    problems.warnings += advice.about_left_out(layout)
    problems.warnings += feature.advice(parties, summaries, layout)
    problems.warnings += feature.advice_on_validation(parties)
    problems.warnings += advice.about_privacy(job, matches)
    problems.warnings += [*leaks.about_test_rows(parties, feature.copies(parties)), *leaks.about_sums(job, layout)]
    counts = {name: feature.counts(data) for name, data in parties.items()}
    kinds = planned_kinds(job, layout, previous=earlier.model if earlier else None)
    findings = Findings(counts, layout, kinds, problems.warnings, feature.unit, trust=job.spec.trust())
    findings = replace(findings, statement=in_one_sentence(job, kinds))
    return Examined(job, parties, matches, replace(findings, choice=job.choice, candidates=job.candidates))


def examine_candidates(examined: Examined, progress: Progress) -> dict[str, Examined]:
    """By model, where validation must choose."""
    job = examined.job
    preferred, usual = job.candidates
    return {preferred: examined, usual: examine(job.naming(usual), Problems(), progress)}


def check(job: JobSource, *, progress: Progress = quiet) -> Findings:
    """Read everything and train nothing.

    Raises:
        InputError: listing every problem that would stop the job.
    """
    loaded = load_job(job)
    problems = Problems()
    problems.errors += unread_keys(loaded)
    examined = examine(loaded, problems, progress)
    if examined.job.candidates:
        each = examine_candidates(examined, progress).values()
        warnings = list(dict.fromkeys(warning for one in each for warning in one.findings.warnings))
        examined = replace(examined, findings=replace(examined.findings, warnings=warnings))
    forms = {file: form for data in examined.parties.values() for file, form in data.forms.items()}
    columns = readings(feature_of(examined.job), examined.parties, examined.findings.layout)
    return replace(examined.findings, readings=list(columns), forms=forms)
