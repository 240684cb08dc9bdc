"""A table of series: a row for each step, and a column for each sensor. The rows of its `PartyData` are the sensors.

Readings that no sensor gives are looked for, since one would move the shared scale and every forecast.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from fedweave.data import cells, timeline
from fedweave.data.columns import Columns
from fedweave.data.edges import Edges, no_edges, read_edges
from fedweave.data.outliers import FEW, far_out, spreads
from fedweave.data.party import Known, PartyData, PartyFiles, bounds_cells
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError, Problems
from fedweave.features.forecasting.clock import Clock, is_dated, refuse_stray_times
from fedweave.features.forecasting.settings import STEP, time_column
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

_NARROWEST = 6.0
"""The least multiple of the fifth greatest distance at which a reading is far out."""
_ALL_SENSORS = 100
"""A sensor's limits widen towards those of all the party's sensors together, up to this factor."""

SPAN = "span of the series"
"""The fact that holds a `Span`."""
AS_GAP = ", so it is taken for a gap; correct it, or list it under data.missing"
_SHOWN = 5


def _reach(distances: np.ndarray, *, any_tail: bool) -> float:
    """How far from zero the fences lie. NaN where too few values show it.

    A few jams in a steady flow look like a heavy tail to a column's fences, so only the very end of the tail counts.
    """
    distances = distances[np.abs(distances) > 0]
    if len(distances) < FEW:
        return np.nan
    fences = spreads(lambda _: distances, 1, np.asarray)[0].fences
    sizes = np.sort(np.abs(distances))[::-1]
    multiple = _NARROWEST
    if any_tail:
        growth = sizes[FEW - 1] / sizes[min(FEW**2, len(sizes)) - 1]
        multiple = max(multiple, growth**3)
    return min(max(-fences.low, fences.high), multiple * sizes[FEW - 1])


def limits_of(readings: np.ndarray) -> np.ndarray:
    """`[2, sensors]`: each sensor's median, and the distance from it beyond which a reading is far out.

    A quiet road may see its first jam, so a sensor is also allowed what the party's others have shown.
    """
    centres = np.ma.median(np.ma.masked_invalid(readings), axis=0).filled(np.nan)
    distances = readings - centres
    together = _reach(distances, any_tail=True)
    own = np.array([_reach(column, any_tail=False) for column in distances.T])
    reach = np.fmax(own, np.fmin(together, _ALL_SENSORS * own))
    return np.stack([centres, np.where(np.isnan(reach), np.inf, reach)])


def far_out_of(limits: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """A mask of the readings from which the limits were taken."""
    centres, reach = limits
    return np.abs(readings - centres) > reach


def spikes(limits: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """A mask for later readings. A sensor may move to a new level, so one must also be far from those around it."""
    centres, reach = limits
    far = far_out_of(limits, readings) | (np.isnan(centres) & ~np.isnan(readings))
    for sensor in np.flatnonzero(far.any(axis=0)):
        rows = np.flatnonzero(~np.isnan(readings[:, sensor]))
        values = readings[rows, sensor]
        around = np.lib.stride_tricks.sliding_window_view(np.pad(values, FEW - 1, "reflect"), 2 * FEW - 1)
        far[rows, sensor] &= np.abs(values - np.median(around, axis=1)) > reach[sensor]
    return far


class Span(BaseModel, frozen=True):
    """The steps of the table that a model is trained on. All parties have the same."""

    clock: Clock
    val_from: int
    test_from: int
    end: int

    def splits(self, steps: np.ndarray) -> np.ndarray:
        starts = (0, self.val_from, self.test_from, self.end)
        return np.array([NONE, TRAIN, VAL, TEST, NONE], np.int8)[np.searchsorted(starts, steps, "right")]

    def __str__(self) -> str:
        first, last = self.clock.labels(np.array([0, self.end - 1]))
        shares = f"{self.val_from:,} train, {self.test_from - self.val_from:,} validate"
        return f"{first} to {last}, {self.clock.spacing_in_words} apart ({shares})"


@dataclass(frozen=True)
class Series:
    readings: np.ndarray
    """`[steps, sensors]`, with NaN for a gap."""
    start: int
    """The step of the first row. It is zero in training."""
    span: Span
    history: int
    horizon: int
    locate: Callable[[int], str] = str
    """Names the file and row of a row of `readings`."""

    @property
    def origins(self) -> np.ndarray:
        """The rows from which a forecast is made: all that have a whole history, the last included."""
        return np.arange(self.history - 1, len(self.readings))

    @property
    def predicted(self) -> np.ndarray:
        """`[origins, horizon]`: the row that each forecast is for. The last lie beyond the table."""
        return self.origins[:, None] + np.arange(1, self.horizon + 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the forecasts, whose scores are these flattened: `[origins, sensors, horizon]`."""
        return len(self.origins), self.readings.shape[1], self.horizon

    def latest(self) -> np.ndarray:
        """The readings, with each gap filled by the last reading before it, if there is one."""
        rows = np.where(np.isnan(self.readings), 0, np.arange(len(self.readings))[:, None])
        return np.take_along_axis(self.readings, np.maximum.accumulate(rows), axis=0)

    def without(self, wild: np.ndarray) -> "Series":
        """With gaps for a mask of readings."""
        return replace(self, readings=np.where(wild, np.nan, self.readings))

    def name_wild(self, wild: np.ndarray, sensors: pa.Array, then: str) -> Iterator[str]:
        """Messages for the first few of a mask of readings. `then` gives the effect and the remedy."""
        found = np.argwhere(wild)
        for row, sensor in found[:_SHOWN]:
            yield f"{self.locate(row)}: {far_out(self.readings[row, sensor], sensors[sensor].as_py())}{then}"
        rest = found[_SHOWN:]
        if len(rest):
            yield f"{self.locate(rest[0, 0])}: likewise here, and in {len(rest):,} more readings in all"

    def repeated(self, values: np.ndarray) -> np.ndarray:
        """The forecasts that repeat, at every horizon, the origin's row of `values`."""
        return np.broadcast_to(values[self.origins][:, :, None], self.shape)

    def splits(self) -> np.ndarray:
        """Of each forecast: that of the step which it predicts."""
        return np.broadcast_to(self.span.splits(self.start + self.predicted)[:, None], self.shape)

    def count(self, split: int) -> np.ndarray:
        """For each sensor, its readings in this split that can be forecast."""
        rows = np.arange(self.history, len(self.readings))
        return np.sum(~np.isnan(self.readings[rows[self.span.splits(self.start + rows) == split]]), axis=0)

    def truth(self, split: int) -> np.ndarray:
        """For each forecast its reading, or NaN where that is a gap or in another split."""
        padded = np.pad(self.readings, ((0, self.horizon), (0, 0)), constant_values=np.nan)
        padded[self.span.splits(self.start + np.arange(len(padded))) != split] = np.nan
        return padded[self.predicted].transpose(0, 2, 1)


def sensor_columns(table: Table, keys: Party) -> list[str]:
    others = {time_column(keys), *keys.ignore}
    return [name for name in table.columns if name not in others and not INDEX_COLUMN.fullmatch(name)]


def _span(job: Settings, table: Table, keys: Party, times: np.ndarray) -> Span:
    if len(np.unique(times)) < 2:
        raise InputError(
            f"{table.name}: has fewer than two steps; give it a row for each, and a column for each sensor"
        )
    clock = Clock.of(times, dated=is_dated(table, time_column(keys)))
    steps = clock.steps(table, time_column(keys), times)
    end = int(steps.max()) + 1
    training = job.training
    val_time, test_time = timeline.cuts(times, keys, validation=training.validation, test=training.test)
    val_from = int(steps[times >= val_time].min(initial=end))
    test_from = int(steps[times >= test_time].min(initial=end))
    if val_from < job.model.history + job.model.horizon:
        raise InputError(
            f"{table.name}: only {val_from:,} of its steps train, and one example takes {job.model.history} in and "
            f"{job.model.horizon} out; add steps, or lower model.history or model.horizon"
        )
    return Span(clock=clock, val_from=val_from, test_from=test_from, end=end)


def _fitting_steps(job: Settings, table: Table, column: str, times: np.ndarray, clock: Clock) -> np.ndarray:
    """The step of each row of a table that is to be scored."""
    if len(table) and is_dated(table, column) == (clock.unit == "number"):
        form = "numbers" if clock.unit == "number" else "dates"
        raise InputError(f"{table.name}: the model was trained with {form} in {column!r}; write the steps so")
    steps = clock.steps(table, column, times)
    if not len(steps) or np.ptp(steps) + 1 < job.model.history:
        raise InputError(f"{table.name}: the model forecasts from the last {job.model.history} steps; add earlier rows")
    if len(steps) > 1 and np.diff(np.sort(steps)).min() > 1:
        raise InputError(f"{table.name}: the model was trained on steps {clock.spacing_in_words} apart; give it those")
    return steps


def _key_columns(series: Series, written: pa.Array, rows: np.ndarray, ids: pa.Array) -> dict[str, pa.Array]:
    """A step is named as the table writes it, if it has a row."""
    texts = written.to_pylist()
    labels = series.span.clock.labels(series.start + np.arange(len(series.readings) + series.horizon), texts[0])
    for row, text in zip(rows.tolist(), texts, strict=True):
        labels[row] = text

    def each(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values.astype(np.int32), series.shape).ravel()

    return {
        STEP: pa.DictionaryArray.from_arrays(each(series.predicted[:, None]), labels),
        "sensor": pa.DictionaryArray.from_arrays(each(np.arange(len(ids))[:, None]), ids),
        "horizon": pa.array(each(np.arange(1, series.horizon + 1))),
    }


def _tamed(series: Series, sensors: pa.Array, problems: Problems) -> Series:
    """No test reading has a say in what is far out. To leave one out would flatter the model, so it is an error."""
    earlier, later = np.split(series.readings, [series.span.test_from])
    limits = limits_of(earlier)
    tests = (np.arange(len(series.readings)) >= series.span.test_from)[:, None]
    wild = np.vstack([far_out_of(limits, earlier), spikes(limits, later)])
    remedy = ", and would decide the test error alone; correct it, empty the cell, or list it under data.missing"
    problems.errors += series.name_wild(wild & tests, sensors, remedy)
    problems.warnings += series.name_wild(wild & ~tests, sensors, AS_GAP)
    return series.without(wild)


def sensors_of(name: str, ids: pa.Array, edges: Edges) -> PartyData:
    """A party's sensors and edges, without their readings."""
    split = np.full(len(ids), NONE, np.int8)
    return PartyData(name, Party(), name, ids, Columns(len(ids)), [], split, edges, frozenset())


def read_series(job: Settings, files: PartyFiles, problems: Problems, known: Known | None) -> PartyData:
    """Raises `InputError` where nothing more can be read, and adds to `problems` otherwise."""
    keys = files.keys
    tables = files.tables
    table = tables["series"]
    column = time_column(keys)
    times = timeline.read_times(table, keys.model_copy(update={"time": column}))
    refuse_stray_times(table, column, times)
    sensors = sensor_columns(table, keys)
    if not sensors:
        raise InputError(f"{table.name}: has no column besides {column!r}; give each sensor one, named by its id")
    span = Span.model_validate(known.facts[SPAN]) if known else _span(job, table, keys, times)
    steps = _fitting_steps(job, table, column, times, span.clock)
    rows = steps - steps.min()
    ids = pa.array(sensors, pa.large_string())
    readings = np.full((rows.max() + 1, len(sensors)), np.nan)
    remedy = ", list a word for gaps under data.missing, or list the column under data.ignore"
    for index, sensor in enumerate(sensors):
        with problems.gathering():
            readings[rows, index] = cells.as_numbers(table, sensor, cells.gap_words(keys), remedy)
    edges = no_edges(len(ids))
    if "edges" in tables and job.model.graph:
        with problems.gathering():
            edges = read_edges(
                tables["edges"], ids, keys, files.name, list(job.parties), problems, bounded=bounds_cells(known)
            )
    locate = table.locate
    series = Series(readings, int(steps.min()), span, job.model.history, job.model.horizon)
    series = replace(series, locate=lambda row: locate(int(np.argmax(rows == row))))
    if known is None:
        series = _tamed(series, ids, problems)
    return replace(
        sensors_of(files.name, ids, edges),
        keys=keys,
        source=table.name,
        column_names=frozenset(column for one in tables.values() for column in one.columns),
        facts={SPAN: span.model_dump()},
        content=series,
        key_columns=_key_columns(series, cells.as_text(table, column), rows, ids),
    )


def side_by_side(parts: Sequence[Series]) -> Series:
    return replace(parts[0], readings=np.hstack([part.readings for part in parts]))
