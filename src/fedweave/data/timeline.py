"""The split by time: the earliest rows train, the next validate, and the latest test."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.edge_list import EdgeList
from fedweave.data.outliers import own_fences
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.settings.tables import DataKeys


def read_times(table: Table, keys: DataKeys) -> np.ndarray:
    """Numbers as they are, and dates as days since 1970."""
    assert keys.time is not None
    table.require([keys.time], "data.time")
    times = cells.as_numbers(table, keys.time, cells.gap_words(keys), "").astype(np.float64)
    gaps = np.flatnonzero(np.isnan(times))
    if len(gaps):
        raise InputError(table.locate.each(gaps, lambda _: f"{keys.time!r} is blank; give every row a time"))
    return times


def checked_times(table: Table, keys: DataKeys, problems: Problems) -> np.ndarray:
    """`read_times`. A far-out time only makes its row the first or the last, but is likely a mistake."""
    times = read_times(table, keys)
    far = np.flatnonzero(own_fences(times).outside(times))
    if len(far):
        written = cells.as_text(table, str(keys.time))
        cause = f"in column {keys.time!r} is far from the other times; correct it if it is wrong"
        for message in table.locate.each(far, lambda row: f"{written[row].as_py():.60} {cause}"):
            problems.warn(message)
    return times


def _moment(keys: DataKeys, key: str) -> float | None:
    text = getattr(keys, key)
    if text is None:
        return None
    (value,) = cells.word_values(Words(np.zeros(1, int), pa.array([text], pa.large_string())))
    if np.isnan(value):
        raise InputError(
            f"data.{key}: {text!r} is neither a number nor a date like 2024-01-31; write it as the tables do"
        )
    return float(value)


def _start_of_latest(times: np.ndarray, share: float) -> float:
    """The earliest of the latest `share` of the times. Never the very first, whose rows must train."""
    ordered = np.sort(times)
    later = ordered[len(ordered) - round(share * len(ordered)) :]
    later = later[later > ordered[:1]] if len(later) else later
    return float(later[0]) if len(later) else np.inf


def cuts(times: np.ndarray, keys: DataKeys, *, validation: float, test: float) -> tuple[float, float]:
    """When validation starts and when testing does: as the keys say, or so as to hold these shares of `times`."""
    val_from = _moment(keys, "val_from")
    test_from = _moment(keys, "test_from")
    if val_from is not None and test_from is not None and val_from > test_from:
        raise InputError("data.val_from is after data.test_from; validate before testing")
    if test_from is None:
        test_from = max(_start_of_latest(times, test), -np.inf if val_from is None else val_from)
    if val_from is None:
        val_from = min(_start_of_latest(times[times < test_from], validation / (1 - test)), test_from)
    return val_from, test_from


def periods(times: np.ndarray, starts: tuple[float, float]) -> np.ndarray:
    """The split in whose period each time lies."""
    return np.array([TRAIN, VAL, TEST], np.int8)[np.searchsorted(starts, times, "right")]


def split_by_time(
    times: np.ndarray,
    labelled: np.ndarray,
    given: np.ndarray | None,
    keys: DataKeys,
    *,
    validation: float,
    test: float,
) -> np.ndarray:
    """Rows of one time stay together. A `given` split stands; if no row validates, the latest that train do."""
    if given is None:
        starts = cuts(times[labelled], keys, validation=validation, test=test)
        return np.where(labelled, periods(times, starts), NONE).astype(np.int8)
    if keys.val_from is not None or keys.test_from is not None:
        raise InputError(
            f"data.val_from and data.test_from: the column {keys.split!r} already splits the rows; remove the keys, "
            'or set data.split = ""'
        )
    split = given.copy()
    trains = labelled & (given == TRAIN)
    if not np.any(labelled & (given == VAL)):
        split[trains & (times >= _start_of_latest(times[trains], validation))] = VAL
    return split


def refuse_learning_late(table: Table, times: np.ndarray, split: np.ndarray, keys: DataKeys) -> None:
    """Raise if a row that trains or validates is later than one that tests."""
    first_test = times[split == TEST].min(initial=np.inf)
    late = np.flatnonzero(np.isin(split, (TRAIN, VAL)) & (times > first_test))
    if len(late):
        earliest = int(np.argmax((split == TEST) & (times == first_test)))
        raise InputError(
            f"{table.locate(late[0])}: trains or validates, but is later than a test row ({len(late):,} such rows); "
            f"the earliest that tests is {table.locate(earliest)}; "
            f'correct {keys.time!r} or {keys.split!r}, set data.split = "" to split by time alone, or remove data.time'
        )


def start_keys(starts: tuple[float, float]) -> dict[str, str]:
    return {key: repr(start).removesuffix(".0") for key, start in zip(("val_from", "test_from"), starts, strict=True)}


def cut_keys(times: np.ndarray, split: np.ndarray) -> dict[str, str]:
    """The keys under which parties that hold parts of these rows split them in the same way."""
    val_from, test_from = (float(times[np.isin(split, later)].min(initial=np.inf)) for later in ((VAL, TEST), TEST))
    return start_keys((val_from, test_from))


def debuts(edges: EdgeList, count: int) -> np.ndarray:
    """For each of the first `count` nodes, the time of its first edge; infinity if it has none."""
    first = np.full(count, np.inf)
    if edges.time is None:
        return first
    for ends in (edges.source, edges.target):
        rows = (ends >= 0) & (ends < count) & np.isfinite(edges.time)
        np.minimum.at(first, ends[rows], edges.time[rows])
    return first


def dated(edges: EdgeList, node_times: np.ndarray | None) -> EdgeList:
    """An edge without a time dates from the later of its ends. With a far end, it could be as late as any."""
    if node_times is None:
        return edges
    times = np.append(node_times, np.inf)
    later = np.maximum(times[edges.source], times[edges.target])
    return replace(edges, time=later if edges.time is None else np.where(np.isfinite(edges.time), edges.time, later))
