"""What a job releases with no noise, and so lists beside its epsilon."""

from collections.abc import Iterator

from fedweave.data.layout import Layout
from fedweave.data.statistics import declared_in
from fedweave.names import some
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS


def exact_statistics(job: Settings, layout: Layout) -> list[str]:
    """The columns whose statistics are summed with no noise."""
    stated = declared_in(job)
    names = [name for one in (layout, *layout.parts.values()) for name in (*one.numbers, *one.listed)]
    labels = stated.labels if layout.label_count and not layout.classes and not stated.targets else ()
    return [*labels, *(name for name in dict.fromkeys(names) if not stated.feature(name))]


def undeclared(job: Settings) -> Iterator[str]:
    """What a job must change to release no exact figure of the protected rows, whatever its tables hold."""
    stated = declared_in(job)
    if job.privacy.unit not in WHOLE_UNITS:
        return
    if job.privacy.release_validation:
        yield "remove privacy.release_validation"
    if not stated.feature("*"):
        yield 'give privacy.bounds a range for all columns, under "*"'
    if job.is_regression and not stated.targets:
        yield "give privacy.bounds a range for each label"
    if job.spec.leaves_unlabelled_open:
        yield "set privacy.protect_unlabelled = true"
    if not stated.equal_classes:
        yield 'remove training.class_weight = "balanced"'


def _of_the_schema(job: Settings, layout: Layout, *, inherited: bool) -> Iterator[str]:
    tables = (layout, *layout.parts.values())
    least = job.privacy.min_count
    yield "the numbers of rows, and the names and kinds of the columns"
    if layout.classes:
        yield "the names of the classes that occur"
    categories = sorted({name for one in tables for name in one.categories})
    if categories:
        yield f"the categories that a party holds at least {least} times, in {some(categories, quoted=False)}"
    if any(one.listed for one in tables):
        yield f"the names of the listed features that a party holds at least {least} times"
    facts = [name for name, value in layout.facts.items() if value is not None]
    if facts:
        yield f"these facts, on which the parties agreed: {some(facts, quoted=False)}"
    exact = [] if inherited else exact_statistics(job, layout)
    if exact:
        yield f"the summed statistics, such as the mean, of {some(exact, quoted=False)} (privacy.bounds avoids them)"
    if not inherited and layout.classes and not declared_in(job).equal_classes:
        yield "the summed number of rows in each class"


def not_covered(job: Settings, layout: Layout, *, inherited: bool) -> Iterator[str]:
    """`inherited`: whether the statistics are an earlier model's, so that none is summed."""
    unit = job.privacy.unit
    if unit in WHOLE_UNITS:
        yield from _of_the_schema(job, layout, inherited=inherited)
        if any(sizes.val for sizes in layout.sizes.values()):
            yield "the validation rows, whose summed metrics chose the best round"
    if job.spec.leaves_unlabelled_open:
        yield "the unlabelled rows, which all three networks learn from with no noise (see privacy.protect_unlabelled)"
    if unit == "edge":
        yield "the nodes' features and labels"
    if unit == "node":
        yield f"the edges of a node that has more than {job.privacy.max_degree:,} (its features and label are covered)"
    if unit == "label":
        yield "the features, ids, edges and order of the rows, and whatever they say of a label"
        yield "which rows have a label, and the names of the classes that occur"
    if unit == "scores":
        yield "the shared models, the summed statistics and metrics, and all that they tell of a node"
        yield "what the scores of a node's neighbours tell of it, beyond their own noise"
        yield "the ids and edges between parties, and what the sums tell of a party's own edges"
    if unit != "edge":
        yield "the test rows, whose metrics are exact and, across machines, summed for the coordinator"
    yield "the party's own files in the run folder, such as its counts, its rows' predictions and any baselines"
