"""The columns of `derived.derive`, which DuckDB works out straight from Parquet files under `data.stream`."""

import glob
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.data import cells
from fedweave.data.clock import Clock, Grain, value_of
from fedweave.data.columns import Numbers
from fedweave.data.derived import as_derived, summary_of
from fedweave.data.history import At
from fedweave.data.special import with_codes_as_gaps
from fedweave.data.tables import Table
from fedweave.data.unfolding import SINCE
from fedweave.errors import FedweaveError, InputError, Problems
from fedweave.extras import require_extra
from fedweave.names import folded
from fedweave.progress import Progress, quiet
from fedweave.settings.tables import Party

_MEMORY = "3GB"
"""What DuckDB may hold. Beyond that it writes to a temporary folder."""
_MOST_MOMENTS = 400
"""Each takes its own passes over the files."""
_LARGEST = 1e30
_STAGE = "summarising edges"
_shown: ContextVar[Progress] = ContextVar("progress", default=quiet)


@contextmanager
def showing(progress: Progress) -> Iterator[None]:
    """While a party is read, which takes no progress of its own."""
    token = _shown.set(progress)
    try:
        yield
    finally:
        _shown.reset(token)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_date(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def _is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    )


@dataclass(frozen=True)
class Times:
    """What a job with moments holds the edges against."""

    clock: Clock
    grain: Grain
    window: float
    ages: Mapping[str, float] = field(default_factory=dict)
    """As `Clock.ages` gives them."""

    def end(self, moment: float) -> float:
        return float(self.grain.ends(np.array([moment]))[0])


class Stream:
    """`top` has the first rows of each file. No column is read that it lacks, so a site can withhold some."""

    def __init__(self, top: Table, keys: Party, names: Sequence[str], problems: Problems) -> None:
        require_extra("data.stream", "large", "duckdb")
        self._top = top
        self._keys = keys
        self._progress = _shown.get()
        self._files = [part.name for part in top.parts]
        self._written = {folded(name.strip()): name for name in pyarrow.parquet.read_schema(self._files[0]).names}
        self._names = [name for name in names if self._is_quantity(name)]
        for name in (name for name in names if name not in self._names):
            problems.warn(f"{top.name}: {name!r} is stored as text, so data.stream derives nothing from it")
        if keys.time and not self._is_quantity(keys.time):
            raise InputError(f"{top.name}: under data.stream {keys.time!r} must be stored as dates or numbers")
        kinds = {top.columns[name].type for name in (*keys.source, *keys.target)}
        if any(map(pa.types.is_floating, kinds)):
            raise InputError(f"{top.name}: its ids are stored as floats; export them as text or whole numbers")
        as_text = "::VARCHAR" * (len(kinds) > 1)
        self._ends = [self._column(name) + as_text for name in (*keys.source, *keys.target)]

    def _is_quantity(self, name: str) -> bool:
        kind = self._top.columns[name].type
        return folded(name) in self._written and (_is_date(kind) or _is_number(kind))

    def _column(self, name: str) -> str:
        return _quoted(self._written[folded(name)])

    def _number(self, name: str) -> str:
        """A date is the days since 1970, and a gap is NULL."""
        column = self._column(name)
        value = f"(epoch_us({column}) / 86400e6)" if _is_date(self._top.columns[name].type) else f"{column}::DOUBLE"
        gaps = cells.gap_words(with_codes_as_gaps(self._keys, name))
        codes = [code for code in map(value_of, () if gaps is cells.GAPS else gaps) if np.isfinite(code)]
        for code in (np.nan, *codes):
            value = f"nullif({value}, '{code!r}'::DOUBLE)"
        return value

    def _before(self, moment: float) -> str:
        """It compares the column as it is stored, so that whole files can be passed over."""
        name = str(self._keys.time)
        is_date = _is_date(self._top.columns[name].type)
        limit = f"make_timestamp({round(moment * 86_400e6)})" if is_date else f"'{moment!r}'::DOUBLE"
        return f"{self._column(name)} < {limit}"

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import duckdb

        with tempfile.TemporaryDirectory(prefix="fedweave-") as spill:
            config: dict[str, Any] = {"memory_limit": _MEMORY, "temp_directory": spill}
            config |= {"preserve_insertion_order": False, "autoinstall_known_extensions": False}
            try:
                with duckdb.connect(config=config) as engine:
                    engine.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = true")
                    engine.execute("SET enable_progress_bar_print = false")
                    files = list(map(glob.escape, self._files))
                    engine.read_parquet(
                        files, filename=True, file_row_number=True, union_by_name=True, hive_partitioning=False
                    ).create_view("edges")
                    yield engine
            except duckdb.OutOfMemoryException as error:
                raise FedweaveError(f"{self._top.name}: no room to summarise it ({error!s:.200}); set TMPDIR") from None
            except duckdb.Error as error:
                raise InputError(f"{self._top.name}: cannot be read ({error!s:.200}); export it again") from None

    def _answer(self, engine: Any, query: str, done: int, steps: int) -> pa.Table:
        """The query runs on another thread, so that this one can tell its progress, and be interrupted."""
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(lambda: engine.sql(query).to_arrow_table())
            try:
                while wait([answer], 0.5).not_done:
                    self._progress(_STAGE, 100 * done + int(max(engine.query_progress(), 0)), 100 * steps)
            except BaseException:
                engine.interrupt()
                raise
        self._progress(_STAGE, 100 * (done + 1), 100 * steps)
        return answer.result()

    def _refuse_bad_rows(self, engine: Any, steps: int) -> None:
        keys = self._keys
        faults = {}
        for name in (*keys.source, *keys.target):
            column = self._column(name)
            blank = f" OR trim({column}) = ''" if cells.is_text(self._top.columns[name]) else ""
            faults[f"{name!r} is blank; fill it in or remove the row"] = f"{column} IS NULL{blank}"
        if keys.time:
            faults[f"{keys.time!r} is blank; give every row a time"] = f"{self._number(keys.time)} IS NULL"
        for name in self._names:
            faults[f"{name!r} is beyond ±{_LARGEST:g}; correct it"] = f"abs({self._number(name)}) > {_LARGEST}"
        which = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(faults.values()))
        query = (
            f"SELECT filename, file_row_number, CASE {which} END AS fault FROM edges WHERE fault IS NOT NULL LIMIT 1"
        )
        for row in self._answer(engine, query, 0, steps).to_pylist():
            raise InputError(f"{row['filename']} row {row['file_row_number'] + 1}: {list(faults)[row['fault']]}")

    def _values(self, moment: float, times: Times | None) -> dict[str, str]:
        values = {name: self._number(name) for name in self._names}
        if times is None:
            return values
        per_day = times.clock.per_day or 1.0
        for name in (name for name in self._names if folded(name) in times.ages):
            days = f"({values[name]} / {times.ages[folded(name)]!r})"
            end = f"'{times.end(moment) / per_day!r}'::DOUBLE"
            is_past = f"if({days} % 1 = 0, {days} + 1 <= {end}, {days} < {end})"
            values[name] = f"if({is_past}, '{moment / per_day!r}'::DOUBLE - {days}, NULL)"
        if self._keys.time:
            since = f"(('{moment!r}'::DOUBLE - {self._number(self._keys.time)}) / {per_day!r})"
            values[SINCE[bool(times.clock.per_day)]] = since
        return values

    def _query(self, side: str, values: Sequence[str], moment: float, times: Times | None) -> str:
        source, target = self._ends
        kept = "true"
        if times and self._keys.time:
            start = times.end(moment) - times.window
            kept = self._before(times.end(moment)) + (f" AND NOT {self._before(start)}" if np.isfinite(start) else "")
        columns = "".join(f", {value} AS v{number}" for number, value in enumerate(values))
        ways = {" in": [(target, source)], " out": [(source, target)], "": [(target, source), (source, target)]}
        rows = (f"SELECT {own} AS own, {other} AS other{columns} FROM edges WHERE {kept}" for own, other in ways[side])
        sums = "".join(
            f", {how}(v{number}) AS {how}{number}"
            for number in range(len(values))
            for how in ("count", "sum", "min", "max")
        )
        counts = "count(*) AS edges, count(DISTINCT other) AS neighbours"
        grouped = f"SELECT own, {counts}{sums} FROM ({' UNION ALL '.join(rows)}) GROUP BY own"
        return f"SELECT * EXCLUDE (own, id) FROM ({grouped}) JOIN wanted ON own::VARCHAR = id"

    def derive(
        self, ids: pa.Array, rows: At, directions: Sequence[bool], times: Times | None = None
    ) -> dict[str, Numbers]:
        """For these of the nodes, each at its moment if there are `times`."""
        moments = np.unique(rows.moment).tolist()
        if len(moments) > _MOST_MOMENTS:
            raise InputError(
                f"data.stream: reads the edges once for each moment, and takes up to {_MOST_MOMENTS} of those, not "
                f"{len(moments):,}; round the moments down to the start of their week or month"
            )
        sides = [side for directed in directions for side in ((" in", " out") if directed else ("",))]
        steps = 1 + len(moments) * len(sides)
        columns: dict[str, Numbers] = {}
        with self._connected() as engine:
            self._refuse_bad_rows(engine, steps)
            for turn, side in enumerate(sides):
                found = []
                for done, moment in enumerate(moments, 1 + turn * len(moments)):
                    places = np.flatnonzero(rows.moment == moment)
                    engine.register("wanted", pa.table({"id": ids.take(rows.node[places]), "place": places}))
                    query = self._query(side, list(self._values(moment, times).values()), moment, times)
                    found.append(self._answer(engine, query, done, steps))
                columns |= _columns(pa.concat_tables(found), list(self._values(0.0, times)), side, len(rows.node))
        return columns

    def span(self) -> np.ndarray:
        """The first time and the last."""
        time = self._number(str(self._keys.time))
        with self._connected() as engine:
            return np.array(engine.execute(f"SELECT min({time}), max({time}) FROM edges").fetchone(), float)


def _columns(found: pa.Table, names: Sequence[str], side: str, count: int) -> dict[str, Numbers]:
    places = found["place"].to_numpy()

    def spread(name: str, gap: float) -> np.ndarray:
        values = np.full(count, gap)
        values[places] = found[name].cast(pa.float64()).fill_null(gap).to_numpy()
        return values

    columns = {f"{name}{side}": spread(name, 0.0) for name in ("edges", "neighbours")}
    for number, name in enumerate(names):
        sums = (spread(f"{how}{number}", 0.0) for how in ("count", "sum"))
        ends = (spread(f"{how}{number}", np.nan) for how in ("min", "max"))
        columns |= {f"{what} of {name}{side}": one for what, one in summary_of(*sums, *ends).items()}
    return as_derived(columns)
