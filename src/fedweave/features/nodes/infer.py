"""Guesses a job from a folder with a graph whose nodes have the label."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedweave.core.bounded_labels import mind_bounds
from fedweave.data.surveys.base import Survey, commonest_task, following_labels
from fedweave.data.surveys.networks import NodeSurveyor, survey_folder, survey_typed
from fedweave.features.nodes.settings import NodeSpec
from fedweave.settings.tables import Party


class TypedGraph(NodeSurveyor):
    tasks = NodeSpec.tasks
    labelled = tasks
    rank = 60

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        return survey_typed(folder, given)


class PlainGraph(TypedGraph):
    """What no other surveyor claims is read as one plain graph, whatever the task."""

    rank = 100

    def serves(self, task: str | None) -> bool:
        return True

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        found = survey_folder(folder, parties, given)
        if found.task in self.tasks:
            mind_bounds(found, given, NodeSpec.regression[0])
        return found

    def second_look(self, surveys: Mapping[str, Survey]) -> Iterator[tuple[str, str]]:
        yield from following_labels(surveys, self.tasks)
        # Beside parties with a graph, a lone table holds nodes without edges.
        lone = [name for name, one in surveys.items() if one.files.keys() & {"table", "images"}]
        linked = [one for name, one in surveys.items() if name not in lone]
        task = commonest_task(linked) or self.tasks[0]
        if linked and task in self.tasks:
            yield from ((name, task) for name in lone)


SURVEYORS = (
    TypedGraph(),
    PlainGraph(),
)
