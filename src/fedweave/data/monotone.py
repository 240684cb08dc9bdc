"""Which columns `model.monotone` names, and what it means for those that are derived from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from fedweave.data.layout import Layout
from fedweave.data.schema import Schema
from fedweave.names import folded
from fedweave.settings.messages import suggestion


def column_problems(
    monotone: Mapping[str, int], numbers: Collection[str], categories: Collection[str]
) -> Iterator[str]:
    """Given the features' names, an error for each name that is not one of a column of numbers."""
    for name in monotone:
        if folded(name) in map(folded, numbers):
            continue
        if folded(name) in map(folded, categories):
            yield f"model.monotone: {name!r} holds categories, which have no order; write them as numbers, or remove it"
        else:
            yield unknown_column(name) + suggestion(name, numbers)


def unknown_column(name: str) -> str:
    return f"model.monotone: no feature is a column of numbers named {name!r}; name one, or remove it"


def class_problems(monotone: Mapping[str, int], classes: Sequence[Sequence[str]] | None) -> Iterator[str]:
    if monotone and classes and len(classes[0]) > 2:
        yield (
            f"model.monotone: the label has {len(classes[0])} classes, so no one score rises or falls; use it with "
            "two classes or a number"
        )


def layout_problems(monotone: Mapping[str, int], layout: Layout) -> Iterator[str]:
    tables = (layout, *layout.parts.values())
    numbers = [name for one in tables for name in one.numbers]
    yield from column_problems(monotone, numbers, [name for one in tables for name in one.categories])
    yield from class_problems(monotone, layout.classes)


def own_signs(monotone: Mapping[str, int], names: Sequence[str]) -> list[int]:
    """For each of these columns 1 or -1, or 0 if it is free."""
    signs = {folded(name): sign for name, sign in monotone.items()}
    return [signs.get(folded(name), 0) for name in names]


def summarised(schema: Schema, name: str) -> tuple[str, str]:
    """The statistic and the column in a derived column's name, such as "mean of age over neighbours"."""
    statistic, _, rest = name.partition(" of ")
    tables = (schema.features, *schema.parts.values())
    columns = (column for one in tables for column in (*one.numbers, *one.sparse, *one.categories))
    return statistic, max((column for column in columns if rest.startswith(f"{column} ")), key=len, default="")
