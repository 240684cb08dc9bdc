"""Guesses a job from a folder with a graph whose nodes have the label."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedweave.core.bounded_labels import mind_bounds
from fedweave.data.surveys.base import Survey, commonest_task, following_labels, is_quantity, tables_in
from fedweave.data.surveys.networks import NodeSurveyor, survey_folder, survey_typed
from fedweave.data.tables import open_table
from fedweave.features.nodes.settings import NodeSpec
from fedweave.settings.section import as_list
from fedweave.settings.tables import OTHER_COLUMNS, DataKeys, Party

_ARRAYS = (
    {"nodes": "node-feat", "edges": "edge", "labels": "node-label"},
    {"nodes": "x", "edges": "edge_index", "labels": "y"},
)


class BareArrays(NodeSurveyor):
    """OGB's raw files, or PyG's arrays saved as text: no file has a header, and a node is known by its row."""

    tasks = NodeSpec.tasks
    labelled = tasks
    rank = 5

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        by_name = {path.name.partition(".")[0]: path for path in reversed(tables_in(folder))}
        names = next((names for names in _ARRAYS if by_name.keys() >= set(names.values())), None)
        if not (names and str(by_name[names["nodes"]]) in given.columns):
            return None
        survey = Survey({key: [by_name[name]] for key, name in names.items()}, keys={"label": "label"})
        labels = open_table(survey.files["labels"], "labels", DataKeys(columns={"labels": [OTHER_COLUMNS]}), "labels")
        if len(labels.columns) > 2:
            survey.keys["label"] = [f"label_{place}" for place in range(1, len(labels.columns))]
        survey.keys["columns"] = {
            "nodes": [OTHER_COLUMNS],
            "edges": ["src", "dst"],
            "labels": as_list(survey.keys["label"]),
        }
        survey.files |= {f"splits.{name}": [by_name[name]] for name in ("train", "valid", "test") if name in by_name}
        survey.numeric_label = is_quantity(labels, "column_1")
        survey.task = "node-regression" if survey.numeric_label else "node-classification"
        survey.notes.append("A node is known by its row. If the edges have a direction, set data.directed = true.")
        return survey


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
    BareArrays(),
    TypedGraph(),
    PlainGraph(),
)
