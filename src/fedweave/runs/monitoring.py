"""How a model does on later files that have labels, against how it did when it was trained."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from fedweave.core.card.figures import leading_score
from fedweave.core.intervals import covered
from fedweave.core.play import Predictor
from fedweave.data import cells
from fedweave.data.conventions import in_plain_form
from fedweave.data.drift import Histogram, shift
from fedweave.data.labels import class_key
from fedweave.data.party import PartyData, PartyFiles, labelled_rows
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import Problems
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import folded, some
from fedweave.store.model import StoredModel
from fedweave.store.result import Measurement
from fedweave.tasks.counting import band_counts

Opener = Callable[[Problems], PartyFiles]
"""Opens one party's files, its labels among them."""
_MOST_UNKNOWN = 20


def read_labels(job: Job, data: PartyData, model: StoredModel, opener: Opener, warnings: list[str]) -> PartyData | None:
    """The party's rows once more, with their labels. No score depends on those, and no fault in them stops the command.

    Args:
        job: with its table of labels.
    """
    keys = job.party(data.name)
    held = set(map(folded, data.column_names))
    has_labels = keys.labels is not None or keys.images is not None or held.intersection(map(folded, keys.label))
    if not (has_labels and job.spec.labels_rows and not job.spec.own_labels):
        return None
    problems = Problems()
    labelled = None
    known = model.schema.known
    with problems.gathering():
        files = opener(problems)
        columns = {folded(name) for table in files.tables.values() for name in table.columns}
        weight = keys.sample_weight if folded(keys.sample_weight or "") in columns else None
        unsplit = {"split": "", "val_from": None, "test_from": None, "sample_weight": weight}
        files = in_plain_form(files._replace(keys=files.keys.model_copy(update=unsplit)), problems, known)
        labelled = None if problems.errors else feature_of(job).read(files, problems, known, labelled=True)
    if problems.errors:
        warnings.append(
            f"the model is not measured at {data.name}, since its labels cannot be read: {problems.errors[0]}"
        )
        return None
    return labelled if labelled and labelled.labels else None


def stability(predictor: Predictor, data: PartyData, scores: np.ndarray) -> float | None:
    """The drift of the scores, against those of the party's rows at training time."""
    bands = predictor.model.reference.bands
    if not bands or predictor.model.party != data.name:
        return None
    scored = scores[data.asked & ~np.isnan(scores).any(axis=1)]
    if not len(scored):
        return None
    now = band_counts(np.array(bands.edges), leading_score(predictor.config.task, scored))
    return round(shift(Histogram(counts=bands.rows), Histogram(counts=now.tolist())), 4)


def labels_digest(model: StoredModel, data: PartyData) -> str | None:
    if not data.labels or data.key_columns is None or data.moments is not None:
        return None
    return hashlib.sha256(np.nan_to_num(model.schema.labels.encode(data.labels), nan=-1.0).tobytes()).hexdigest()


def _unknown_classes(model: StoredModel, labelled: PartyData) -> Iterator[str]:
    for known, label in zip(model.schema.labels.classes or (), labelled.labels, strict=False):
        assert isinstance(label, cells.Words)
        keys = set(map(class_key, known))
        yield from (name for name in label.names.to_pylist() if class_key(name) not in keys)


def measured(predictor: Predictor, data: PartyData, labelled: PartyData, scores: np.ndarray) -> Measurement | None:
    """`data` has the split that the rows had in training, where that is known."""
    model = predictor.model
    task = predictor.config.task
    places = cells.positions(labelled.ids, data.ids)
    feature = feature_of(predictor.config.job)
    columns = feature.columns(task, model, data, scores)
    if not columns:
        return None
    scores = scores[places]
    usable = (places >= 0) & labelled_rows(labelled.labels) & labelled.asked & ~np.isnan(scores).any(axis=1)
    usable &= labelled.row_weights() > 0
    if not usable.any():
        return None
    y = model.schema.labels.targets(labelled)
    new = usable & ~np.isin(np.asarray(columns.get("split", data.split))[places], (TRAIN, VAL))
    if (
        new.sum() == usable.sum()
        and model.reference.labels
        and model.reference.labels == labels_digest(model, labelled)
    ):
        new = np.zeros_like(new)
    rows = new if new.any() else usable
    metrics = task.metrics(scores[rows], y[rows])
    before = model.reference.test if model.party == data.name else {}
    pairs = {name: (now, before.get(name)) for name, now in metrics.items()}
    inside = covered(task.columns(scores, labelled.keys.label), labelled, model.reference.intervals)[rows]
    return Measurement(
        metric=task.metric,
        rows=int(rows.sum()),
        trained_on=int(np.sum(usable & ~new)),
        metrics=metrics,
        at_training=before,
        change={name: None if now is None or then is None else now - then for name, (now, then) in pairs.items()},
        all_rows=task.metrics(scores[usable], y[usable]),
        covered=None if np.isnan(inside).all() else float(np.nanmean(inside)),
        are_new=bool(new.any()),
        unknown_classes=list(islice(_unknown_classes(model, labelled), _MOST_UNKNOWN)),
    )


def about_measurement(party: str, found: Measurement | None) -> Iterator[str]:
    if found and not found.are_new:
        yield f"the labelled rows of {party} are those that trained and validated, which flatters its metrics"
    if found and found.unknown_classes:
        yield (
            f"the labels of {party} have the class {some(found.unknown_classes)}, which the model lacks, so those rows "
            "count as misses; write the classes as in training, or list a word for no label under data.unlabelled"
        )
