"""How well each class of objects is found, and some pictures with their boxes."""

from itertools import chain, zip_longest

import numpy as np

from fedweave.core.outcome import RunOutcome
from fedweave.data.splits import TEST
from fedweave.features.detection.data import CLASSES
from fedweave.features.detection.task import confident
from fedweave.report.panels import FeatureReport, Outline, Panel, Panels, Picture, Table
from fedweave.store.result import Result

_SHOWN_PICTURES = 8


def exhibits(run: RunOutcome) -> Panels:
    classes = run.ending.model.schema.facts[CLASSES]
    min_score = run.job.model.min_score
    pictures = []
    tested = [[(data, row) for row in np.flatnonzero(data.rows(TEST))] for data in run.parties.values()]
    chosen = [one for one in chain(*zip_longest(*tested)) if one] or [(data, 0) for data in run.parties.values()]
    for data, row in chosen[:_SHOWN_PICTURES]:
        scene = data.content[row]
        found = confident(run.scores["federated"][data.name][row], min_score)
        outlines = [Outline(*(box * scene.scale)) for box in scene.boxes]
        outlines += [
            Outline(*(box[2:] * scene.scale))._replace(title=f"{classes[int(box[0])]} {box[1]:.2f}") for box in found
        ]
        pictures.append(Picture(f"{data.name}: {data.ids[row].as_py()}", scene.pixels, outlines))
    yield Panel(
        "What the detector finds",
        [f"Solid boxes are found with a score of {min_score:g} or more. Dashed ones are true."],
        [("caution", "These are the parties' own pictures, so this page is as private as they are.")],
        pictures=pictures,
    )


def _panels(result: Result) -> Panels:
    classes = result.details.get("detection")
    if classes:
        rows = [
            [one["class"] or "Classes that never trained", f"{one['objects']:,}", f"{one['ap50']:.3f}"]
            for one in classes
        ]
        notes = ["A box is right if it has the class of a true box and an intersection over union of 0.5 with it."]
        yield Panel("Each class", tables=[Table(["Class", "Test objects", "Average precision"], rows)], notes=notes)


def describe(result: Result) -> FeatureReport:
    return FeatureReport([*_panels(result)], follows="risk")
