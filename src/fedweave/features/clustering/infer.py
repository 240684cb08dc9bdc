"""Guesses a job from a folder with a graph, if the user asks for this task."""

from collections.abc import Sequence
from pathlib import Path

from fedweave.data.surveys.base import Survey
from fedweave.data.surveys.networks import NodeSurveyor, survey_folder, survey_typed
from fedweave.features.clustering.settings import ClusteringSpec
from fedweave.settings.tables import Party


class AnyGraph(NodeSurveyor):
    tasks = ClusteringSpec.tasks

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        if not task:
            return None
        return survey_typed(folder, given) or survey_folder(folder, parties, given)


SURVEYORS = (AnyGraph(),)
