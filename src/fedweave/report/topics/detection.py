"""How well each class of objects is found."""

from fedweave.report.panels import Panel, Panels, Table
from fedweave.store.result import Result


def panels(result: Result) -> Panels:
    classes = result.details.get("detection")
    if classes:
        rows = [
            [one["class"] or "Classes that never trained", f"{one['objects']:,}", f"{one['ap50']:.3f}"]
            for one in classes
        ]
        notes = ["A box is right if it has the class of a true box and an intersection over union of 0.5 with it."]
        yield Panel("Each class", tables=[Table(["Class", "Test objects", "Average precision"], rows)], notes=notes)
