"""Guesses whether the edges in a table have a direction."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedweave.data import cells, digests
from fedweave.data.limits import unpacked
from fedweave.data.surveys.base import Survey, is_unique, name_words
from fedweave.data.tables import INDEX_COLUMN, Table

UNDECIDED = "Nothing shows whether edges have a direction; if they have, set data.directed = true."
_ACTORS = {"payer", "sender", "debtor", "orig", "originator", "follower", "citing", "caller", "rater"}
_STATED = re.compile(rb"(?im)^[#%].*?\b(?:(directed|asym)|undirected|sym)\b")


def _stated(edges: Table) -> bool | None:
    """In the comments with which SNAP's and KONECT's files begin."""
    with unpacked(Path(edges.parts[0].name)) as file:
        found = _STATED.search(file.read(1024))
    return bool(found[1]) if found else None


def _shown(edges: Table, source: Sequence[str], target: Sequence[str]) -> bool | None:
    """A list of edges without direction has each pair once, or each both ways and alike."""
    ends = [digests.of_texts(cells.as_ids(edges, names, "an end")[0]) for names in (source, target)]
    ahead, back = (digests.of_pairs(*way, directed=True)[ends[0] != ends[1]] for way in (ends, ends[::-1]))
    returned = np.isin(back, ahead)
    if not returned.any():
        return None
    if returned.all():
        return False
    others = [name for name in edges.columns if name not in (*source, *target) and not INDEX_COLUMN.fullmatch(name)]
    quantities = (cells.plain_numbers(edges.columns[name]) for name in others if not is_unique(edges, name))
    has_events = any(values is not None and len(np.unique(values)) > 2 for values in quantities) or len(others) > 1
    by_chance = len(ahead) / len(np.union1d(*ends)) ** 2
    is_common = 0.9 > returned.mean() > max(0.1, 4 * by_chance)
    return True if is_common or (has_events and returned.mean() < 0.9) else None


def guess_direction(survey: Survey, edges: Table, source: Sequence[str], target: Sequence[str]) -> None:
    """Says so if the table does not tell."""
    directed = _stated(edges)
    if directed is None:
        directed = bool(_ACTORS.intersection(name_words(" ".join(source)))) or _shown(edges, source, target)
    survey.keys["directed"] = bool(directed)
    if directed:
        survey.notes.append("Edges are taken to have a direction; if they have none, set data.directed = false.")
    elif directed is None:
        survey.notes.append(UNDECIDED)
