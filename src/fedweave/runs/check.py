"""Reads all that a job names and finds every problem, before anything is trained or sent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedweave.comm.disclosure import Kind
from fedweave.core import advice, leaks
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.data.layout import Layout, column_conflicts, spelt_alike
from fedweave.data.party import Known, PartyData
from fedweave.data.pooling import Holders, match_in_clear
from fedweave.errors import Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.job.unread import unread_keys
from fedweave.own_code import imported
from fedweave.progress import Progress, quiet
from fedweave.protocols.schema import refuse_new_classes
from fedweave.runs.budgets import examine_privacy
from fedweave.runs.disclosures import planned_kinds
from fedweave.runs.earlier import missing_features, with_earlier_split
from fedweave.runs.readings import Reading, readings
from fedweave.settings.messages import suggestion
from fedweave.store.model import StoredModel, model_path
from fedweave.store.result import Counts
from fedweave.training.device import pick_device
from fedweave.training.own_protocol import protocol_of
from fedweave.training.strategies.base import strategy_of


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


@dataclass(frozen=True)
class Earlier:
    """The run that `--from` names."""

    run: Path
    own: dict[str, StoredModel]
    """Of the parties that trained it."""
    model: StoredModel


@dataclass(frozen=True)
class Examined:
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
        for key in ("ignore", "categorical"):
            for column in getattr(data.keys, key):
                if column not in present:
                    hint = suggestion(column, present)
                    yield f"data.{key}: no table has a column {column!r}; correct or remove it{hint}"


def examine(job: Job, problems: Problems, progress: Progress, earlier: Earlier | None = None) -> Examined:
    """Raises `InputError` with the errors already in `problems` and all that it finds itself."""
    with problems.gathering():
        pick_device(job.training.device)
    feature = feature_of(job)
    if not job.model.built_in:
        with problems.gathering():
            feature.try_own_model()
    if ":" in job.training.strategy_name:
        with problems.gathering():
            strategy_of(job.training)
    with problems.gathering():
        if job.extensions.task:
            imported(job.extensions.task, "extensions.task")
        if job.extensions.protocol:
            protocol_of(job)
    errors_before = len(problems.errors)
    parties, matches = read_parties(
        job, problems, progress, dict.fromkeys(job.parties, earlier.model.schema.known) if earlier else None
    )
    if earlier:
        for name, data in parties.items():
            problems.errors += missing_features(data, earlier.model)
            if name in earlier.model.parties and name not in earlier.own:
                problems.error(f"--from: {model_path(earlier.run, name)} is missing; copy the whole run folder")
            if not data.keys.time:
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
            if job.spec.shares_model:
                examine_privacy(job, parties, layout, earlier.own if earlier else {}, problems)
    if len(parties) == len(job.parties):
        problems.errors += misspelt_columns(parties)
    problems.raise_errors()

    problems.warnings += feature.advice(parties, summaries, layout)
    problems.warnings += feature.advice_on_validation(parties)
    problems.warnings += advice.about_privacy(job, matches)
    problems.warnings += [*leaks.about_test_rows(parties, feature.copies(parties)), *leaks.about_sums(job, layout)]
    counts = {name: feature.counts(data) for name, data in parties.items()}
    kinds = planned_kinds(job, layout, previous=earlier.model if earlier else None)
    return Examined(parties, matches, Findings(counts, layout, kinds, problems.warnings, feature.unit))


def check(job: JobSource, *, progress: Progress = quiet) -> Findings:
    """Read everything and train nothing.

    Raises:
        InputError: listing every problem that would stop the job.
    """
    loaded = load_job(job)
    problems = Problems()
    problems.errors += unread_keys(loaded)
    examined = examine(loaded, problems, progress)
    forms = {file: form for data in examined.parties.values() for file, form in data.forms.items()}
    columns = readings(feature_of(loaded), examined.parties, examined.findings.layout)
    return replace(examined.findings, readings=list(columns), forms=forms)
