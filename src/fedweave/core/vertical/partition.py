"""`split --by columns`: every party keeps all rows, and gets some of the columns and some of the edges."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fedweave.core.partition import Partition, Partitioner, numbered
from fedweave.data import cells
from fedweave.data.independent import with_ids
from fedweave.data.party import PartyData
from fedweave.data.tables import Table
from fedweave.errors import InputError


def _owners(columns: list[str], chosen: list[str], parties: int, rng: np.random.Generator) -> dict[str, int]:
    """At random. If some are chosen for the first party, the others share the rest."""
    rest = [name for name in columns if name not in chosen]
    first = int(bool(chosen))
    places = first + rng.permutation(len(rest)) % (parties - first)
    return dict.fromkeys(chosen, 0) | dict(zip(rest, places.tolist(), strict=True))


def by_columns(data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
    """The first party keeps the labels and the split, and any columns named as in `columns:A,B`."""
    key = "table" if "table" in tables else "nodes"
    if key not in tables or data.keys.text or data.keys.node_type:
        raise InputError("--by columns divides the columns of one plain table or graph, which this job does not have")
    if partitioner.parties is None or partitioner.parties < 2:
        raise InputError("--by columns needs two parties or more; add --parties N")
    keys = data.keys
    count = partitioner.parties
    rng = np.random.default_rng([partitioner.seed, partitioner.parties])
    table, _ = with_ids(tables[key], keys)
    features = [name for name in table.columns if name in data.columns.kinds()]
    chosen = [name.strip() for name in partitioner.by.partition(":")[2].split(",") if name.strip()]
    unknown = [name for name in chosen if name not in features]
    if unknown:
        raise InputError(
            f"--by {partitioner.by}: {unknown[0]!r} is no feature column; choose among {', '.join(features[:20])}"
        )
    owners = _owners(features, chosen, count, rng)
    sides = {}
    if "edges" in tables:
        sides["edges"] = rng.permutation(len(tables["edges"])) % count
    if "features" in tables:
        words = cells.as_words(tables["features"], "feature")
        sides["features"] = words.translate(rng.permutation(len(words.names)) % count, -1)
    dated = [name for name in dict.fromkeys((keys.as_of, keys.time)) if name and name in table.columns]
    held = [name for name in (*keys.label, keys.split) if name in table.columns]

    def share(party: int) -> dict[str, pa.Table]:
        own = [*keys.id, *dated, *(held if party == 0 else ()), *(name for name in features if owners[name] == party)]
        parts = {name: tables[name].arrow.filter(owner == party) for name, owner in sides.items()}
        labels = {"labels": tables["labels"].arrow} if "labels" in tables and party == 0 else {}
        return {key: table.arrow.select(own), **parts, **labels}

    still_there = {name for side in (*sides, "labels") if side in tables for name in tables[side].columns}
    ignore = [name for name in keys.ignore if name in still_there]
    return Partition(dict.fromkeys(numbered(count), len(table)), share, {"ignore": ignore or None})
