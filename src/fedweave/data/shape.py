"""How many rows, columns and classes some data has, by which a job that names no model gets one."""

from collections.abc import Iterable

from pydantic import BaseModel

from fedweave.data.derived import is_derived
from fedweave.data.labels import merge_classes
from fedweave.data.layout import Summary


class Shape(BaseModel, frozen=True):
    """It tells no more than a `Summary`."""

    train: int
    val: int
    columns: int
    """Of all tables, without those that are derived."""
    own_columns: int = 0
    """Of a party whose columns lie beside the others'."""
    labels: int
    classes: list[str]
    """Of the first label."""

    @classmethod
    def of(cls, summary: Summary, labels: int) -> "Shape":
        tables = (summary, *summary.parts.values())
        columns = sum(not is_derived(name) for table in tables for name in (*table.columns, *(table.listed or ())))
        classes = summary.classes[0] if summary.classes else []
        return cls(train=summary.sizes.train, val=summary.sizes.val, columns=columns, labels=labels, classes=classes)

    @classmethod
    def together(cls, parties: Iterable["Shape"]) -> "Shape":
        shapes = list(parties)
        return cls(
            train=sum(one.train for one in shapes),
            val=sum(one.val for one in shapes),
            columns=max(one.columns for one in shapes) + sum(one.own_columns for one in shapes),
            labels=max(one.labels for one in shapes),
            classes=merge_classes(name for one in shapes for name in one.classes),
        )

    @property
    def outputs(self) -> int:
        """The scores that a row needs. Two classes take one."""
        return len(self.classes) if len(self.classes) > 2 else self.labels
