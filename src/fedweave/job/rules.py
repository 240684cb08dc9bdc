"""The rules that span a job's tables. Each refuses a setting whose promise could not be kept."""

from collections.abc import Iterator

from fedweave.job.unread import undeclared_keys
from fedweave.names import name_problem
from fedweave.settings import extensions
from fedweave.settings.base import Settings
from fedweave.settings.spec import CLASS_METRICS, NUMBER_METRICS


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
        if party.edges is not None and not len(party.id) == len(party.source) == len(party.target):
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
    for rule in (_parties, _files, _training, undeclared_keys):
        yield from rule(job)
    yield from job.spec.conflicts()
    yield from extensions.conflicts(job)
    yield from _dropouts(job)
