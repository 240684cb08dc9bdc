"""Guesses a job from a folder of molecules or graphs, if the user asks for this task."""

from collections.abc import Sequence
from pathlib import Path

from fedweave.data.surveys.base import Survey, Surveyor
from fedweave.data.surveys.graphs import survey_graphs
from fedweave.features.generation.settings import GenerationSpec
from fedweave.settings.tables import Party


class UnlabelledGraphs(Surveyor):
    tasks = GenerationSpec.tasks

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        return survey_graphs(folder, given, "none", asked=True) if task else None


SURVEYORS = (UnlabelledGraphs(),)
