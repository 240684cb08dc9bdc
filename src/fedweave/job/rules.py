"""The rules that span a job's tables. Each refuses a promise that would not hold, or a key that nothing would read."""

from collections.abc import Iterator, Mapping

from fedweave.job.registry import SPECS
from fedweave.names import name_problem
from fedweave.settings import keys
from fedweave.settings.base import Settings
from fedweave.settings.horizontal import conflicts
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Section
from fedweave.settings.spec import CLASS_METRICS, NUMBER_METRICS, Spec
from fedweave.settings.tables import Party

_OF_EDGES = keys.EDGES | dotted(data="owner derive edge_type ends")
_STORED_IN_VAIN = (
    _OF_EDGES
    | keys.NODEFORMER
    | keys.DROPOUT
    | dotted(
        data="unlisted positive",
        model="heads root_weight knn layers aggregator",
        training="class_weight",
        privacy="folds",
        report="alert_budget",
    )
)
"""Stored jobs and models can hold these where nothing reads them, and still open. They are refused in a new run."""


def _own_keys(spec: type[Spec[Settings]]) -> Keys:
    return frozenset(f"{table}.{key}" for table, section in spec.tables.items() for key in section.__annotations__)


def _readers(job: Settings) -> dict[str, str]:
    """For messages: by dotted key, what would read it."""
    readers = {path: spec.title for spec in reversed(SPECS) for path in _own_keys(spec)}
    readers |= {path: reader for group, reader in keys.READERS.items() for path in group}
    return readers | dict(job.spec.unread())


def _refusal(job: Settings, path: str, place: str | None = None) -> str:
    reader = _readers(job).get(path)
    if reader:
        return f"{place or path}: this job has no use for it, as it applies only to {reader}; remove the key"
    if job.spec.mode:
        setting = f'privacy.cross_edges = "{job.spec.mode}"'
        return f'{place or path}: under {setting}, {job.model.title} cannot honour this key; remove it, or use "drop"'
    return f"{place or path}: {job.task} with {job.model.title} cannot honour this key; remove it"


def _declared(job: Settings) -> Keys:
    spec = job.spec
    return (keys.EVERY_JOB | spec.keys() | _own_keys(type(spec))).difference(spec.unread())


def _given(tables: Mapping[str, Section]) -> list[str]:
    return [
        f"{table}.{key}"
        for table, section in tables.items()
        for key in type(section).model_fields
        if key in section.model_fields_set and section.changes(key)
    ]


def _given_anywhere(job: Settings) -> list[str]:
    tables = {table: getattr(job, table) for table in ("data", "model", "training", "privacy", "report", "simulation")}
    at_parties = (path for party in job.parties.values() for path in _data_keys(party))
    return list(dict.fromkeys([*_given(tables), *at_parties]))


def _data_keys(party: Party) -> list[str]:
    given = party.model_fields_set.difference(party.file_keys())
    return [f"data.{key}" for key in sorted(given) if party.changes(key)]


def undeclared_keys(job: Settings) -> Iterator[str]:
    """An error for each key that the job's feature does not declare."""
    accepted = _declared(job) | _STORED_IN_VAIN
    return (_refusal(job, path) for path in _given_anywhere(job) if path not in accepted)


def asked_of(job: Settings, other: Settings) -> list[str]:
    """The keys that are set and that `job` reads, but not `other`, which is the same job with another model."""
    written = [f"{table}.{key}" for table in ("model", "training") for key in getattr(job, table).model_fields_set]
    return sorted((_declared(job) - _declared(other)).intersection([*written, *_given_anywhere(job)]))


def _read_at(job: Settings, party: Party) -> Keys:
    """The declared keys, less those for which this party has no table or no classes."""
    read = _declared(job)
    if not party.has_edges:
        read -= _OF_EDGES - job.spec.written
    if party.labels is None:
        read -= dotted(data="unlisted")
    is_regression = party.own_task in job.spec.regression if party.own_task else job.is_regression
    if is_regression and job.extensions.task is None:
        read -= dotted(data="positive", training="class_weight", report="alert_budget")
    else:
        read -= dotted(report="coverage")
    if len(party.label) > 1:
        read -= dotted(report="alert_budget")
    return read if job.spec.labels_rows and not job.spec.own_labels else read - dotted(report="by")


def unread_keys(job: Settings, given: Settings | None = None) -> Iterator[str]:
    """An error for each key that a new run would not read.

    Args:
        given: the user's own job, where `job` also has the settings of an earlier model.
    """
    given = given or job
    read_at = {name: _read_at(job, job.party(name)) for name in job.parties}
    read = frozenset().union(*read_at.values())
    if job.training.class_weight == "none":
        read |= dotted(training="class_weight")
    tables = {table: getattr(given, table) for table in ("data", "model", "training", "privacy", "report")}
    yield from (_refusal(job, path) for path in _given(tables) if path not in read)
    for name, party in given.parties.items():
        for path in _data_keys(party):
            if path not in read_at[name]:
                yield _refusal(job, path, f"parties.{name}{path.removeprefix('data')}")


def _parties(job: Settings) -> Iterator[str]:
    folded: dict[str, str] = {}
    parties = {name: job.party(name) for name in job.parties}
    for name, party in parties.items():
        problem = name_problem(name)
        if problem:
            yield f"parties: the name {name!r} {problem}; rename the party"
        twin = folded.setdefault(name.casefold(), name)
        if twin != name:
            yield f"parties: {twin!r} and {name!r} differ only in case and could share a folder; rename one"
        ids = party.source if party.nodes is None and not job.spec.aligns_rows else party.id
        if party.edges is not None and not len(ids) == len(party.source) == len(party.target):
            yield f"parties.{name}: id, source and target must each name the same number of columns"
        if len(set(party.label)) < len(party.label) or set(party.label) & set(party.id):
            yield f"parties.{name}: label must name each column once, and no id column"
    if not job.spec.aligns_rows and len({party.directed for party in parties.values()}) > 1:
        yield "directed: an edge between two parties has a direction for both or for neither; set it once, under [data]"


def _files(job: Settings) -> Iterator[str]:
    one_of, optional = job.spec.files()
    for name, party in job.parties.items():
        place = name if job.simulates_devices else f"parties.{name}"
        if one_of and not party.files().keys() & set(one_of):
            instead = f", or {' or '.join(one_of[1:])}" if one_of[1:] else ""
            yield f"{place}.{one_of[0]}: this key is required; add it{instead}"
        for key in party.files():
            if key not in (*one_of, *optional):
                yield f"{place}.{key}: {job.task} reads no such table; use {', '.join((*one_of, *optional))}"
    named = sorted({key for party in job.parties.values() for key in party.files()})
    for key in dict.fromkeys(key for party in (job.data, *job.parties.values()) for key in party.columns):
        if key.partition(".")[0] not in (*one_of, *optional):
            yield f"data.columns.{key}: is not the key of a table; use {', '.join(named)}"


def _training(job: Settings) -> Iterator[str]:
    training = job.training
    model = job.model
    if training.validation + training.test >= 1:
        yield "training.validation and training.test leave no rows to train on; make their sum less than 1"
    metrics = job.spec.metrics
    if metrics is None:
        metrics = NUMBER_METRICS if job.is_regression else CLASS_METRICS
    if training.metric and training.metric not in metrics:
        instead = f", or use {', '.join(metrics)}" if metrics else ""
        yield f"training.metric: {training.metric} does not measure {job.task}; remove the key{instead}"
    if not model.built_in and not job.spec.takes_own_model:
        yield f"model.name: {job.spec.title} takes no model of a user's own; use {', '.join(job.spec.models)}"
    if job.spec.network.splits_width and model.heads and model.hidden % model.heads:
        yield f"model.heads: {model.heads} must divide model.hidden, which is {model.hidden}"


def _mode(job: Settings) -> Iterator[str]:
    mode = job.privacy.cross_edges
    served = dict.fromkeys(task for spec in SPECS if spec.mode == mode for task in spec.tasks)
    if served and job.spec.mode != mode:
        yield f'privacy.cross_edges = "{mode}" serves {", ".join(served)} in a horizontal job; use "drop"'


def _dropouts(job: Settings) -> Iterator[str]:
    fewest = job.privacy.min_parties
    count = len(job.parties)
    if fewest is None or fewest == count:
        return
    if not count / 2 < fewest < count:
        yield (
            f"privacy.min_parties: must be over half of the {count} parties and at most all, "
            "or the coordinator could gather enough shares to unmask one"
        )
    elif job.needs_everyone:
        yield f"privacy.min_parties: {job.needs_everyone} needs every party in every round; remove the key"


def conflicts_in(job: Settings) -> Iterator[str]:
    for rule in (_parties, _files, _training, _mode, undeclared_keys):
        yield from rule(job)
    yield from job.spec.conflicts()
    yield from conflicts(job)
    yield from _dropouts(job)
