"""The columns that a job's keys name for some purpose, and which are therefore no features."""

from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.settings.tables import DataKeys


def feature_columns(table: Table, keys: DataKeys) -> list[str]:
    """Of a table of rows, nodes or graphs. A name counts even where its key is meant for the edges."""
    named = [*keys.id, *keys.label, keys.split or "split", *keys.ignore, *keys.owner]
    named += [name for name in (keys.weight, keys.time, keys.text, keys.node_type) if name]
    if keys.graph != DataKeys().graph:
        named.append(keys.graph)
    return [name for name in table.columns if name not in named and not INDEX_COLUMN.fullmatch(name)]
