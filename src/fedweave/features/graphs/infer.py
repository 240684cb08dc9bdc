"""Guesses a job from a folder of labelled molecules or graphs."""

from collections.abc import Sequence
from pathlib import Path

from fedweave.core.bounded_labels import mind_bounds
from fedweave.data.surveys.base import Survey, Surveyor
from fedweave.data.surveys.graphs import survey_graphs
from fedweave.features.graphs.settings import GraphSpec
from fedweave.settings.tables import Party


class LabelledGraphs(Surveyor):
    tasks = GraphSpec.tasks
    labelled = tasks
    rank = 40

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        found = survey_graphs(folder, given, "numbers" if task in GraphSpec.regression else "any", asked=bool(task))
        if found and found.numeric_label is not None:
            found.task = "graph-regression" if found.numeric_label else "graph-classification"
        if found:
            mind_bounds(found, given, GraphSpec.regression[0])
        return found


SURVEYORS = (LabelledGraphs(),)
