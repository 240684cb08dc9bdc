"""Picks the model of a job whose keys leave two: by the shape of the data or, where that is close, by validation.

A trial keeps no checkpoint and needs every party. The run then trains the winner afresh, in the usual way.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from fedweave.comm.disclosure import Kind, kind_of_sum
from fedweave.comm.link import Link
from fedweave.core.play import Start
from fedweave.data.party import PartyData
from fedweave.data.shape import Shape
from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.settings.choice import Choice
from fedweave.store.checkpoint import Checkpoint
from fedweave.training.callbacks import Callbacks

_SHAPE = "numbers of rows and columns"
_CHOICE = "choice of model"


def _by_shape(job: Job, shapes: Iterable[Shape]) -> Choice | None:
    """None where validation must decide."""
    preferred, usual = job.candidates
    shape = Shape.together(shapes)
    suited = feature_of(job).suits(shape)
    if suited:
        return Choice(model=preferred if suited.holds else usual, reason=suited.reason)
    if not shape.val:
        return Choice(model=usual, reason=f"there are no validation rows on which {preferred} could prove better")
    return None


def by_shape(job: Job, parties: Mapping[str, PartyData]) -> Choice | None:
    """On a machine that holds every party's files."""
    return _by_shape(job, map(feature_of(job).shape, parties.values()))


def as_begun(job: Job, path: Path) -> Job:
    """With the model of the stopped run whose checkpoint this may be."""
    if not (job.candidates and path.is_file()):
        return job
    checkpoint = Checkpoint(path)
    try:
        model = checkpoint.load().get("model.name")
    except InputError:  # To restore it reports that.
        return job
    if model not in job.candidates:
        return job
    return job.picking(checkpoint.choice or Choice(model=model, reason="the stopped run had begun with it"))


def _on_trial(job: Job, model: str) -> Job:
    return job.naming(model).changed({"privacy.min_parties": len(job.parties)})


def party(link: Link, job: Job, shape: Shape, read: Callable[[str], PartyData]) -> Choice:
    """`read` gives the party's data as the model of that name reads it."""
    link.send(COORDINATOR, Kind.SCHEMA, _SHAPE, shape.model_dump(), onward=[(Kind.SCHEMA, peer) for peer in link.peers])
    choice = link.recv(COORDINATOR, _CHOICE)
    if not choice:
        for model in job.candidates:
            feature_of(_on_trial(job, model)).party(link, read(model), Start())
        choice = link.recv(COORDINATOR, _CHOICE)
    return Choice.model_validate(choice)


def _by_validation(link: Link, job: Job, progress: Progress) -> Choice:
    """A tie goes to the usual model."""
    preferred, usual = job.candidates
    figures = {}
    losses = []
    for model in job.candidates:
        callbacks = Callbacks(lambda _, done, total, model=model: progress(f"trying {model}", done, total))  # type: ignore[misc]
        ending = feature_of(_on_trial(job, model)).coordinator(link, Start(callbacks=callbacks))
        curve = ending.fit.curves["federated"]
        figures[model] = curve.validation_metric[curve.best_round]
        losses.append(curve.validation_loss[curve.best_round])
    first, second = figures.values()
    sign = ending.config.task.sign
    if first is None or second is None:  # Between two parties, trees on shares open their loss alone.
        first, second = losses
        sign = -1
    if first is not None and second is not None and sign * (first - second) > 0:
        return Choice(model=preferred, reason=f"it did better than {usual} on the validation rows", validation=figures)
    return Choice(model=usual, reason=f"{preferred} did no better on the validation rows", validation=figures)


def coordinator(link: Link, job: Job, progress: Progress) -> Choice:
    shapes = {name: Shape.model_validate(link.recv(name, _SHAPE)) for name in link.parties}
    choice = _by_shape(job, shapes.values())
    for name in link.parties:
        link.send(name, Kind.SCHEMA, _CHOICE, choice.model_dump() if choice else {})
    if choice:
        return choice
    choice = _by_validation(link, job, progress)
    kind = kind_of_sum([name for name, shape in shapes.items() if shape.val], COORDINATOR)
    for name in link.parties:
        link.send(name, kind, _CHOICE, choice.for_parties().model_dump())
    return choice
