"""The traffic and time that an owner should expect of a job.

A site knows only its own files before it has approved, so it takes the others' to be of like size. The rates are
fitted to generated data, and `benchmarks/ticket.py` holds them against real runs.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from fedweave.data.party import PartyFiles
from fedweave.data.tables import Table, column_text
from fedweave.job.job import Job
from fedweave.report.figures import format_bytes, format_seconds
from fedweave.runs.federation.request import Request
from fedweave.runs.federation.site import SiteHome
from fedweave.store.result import Result

MARGIN = 5
"""The factor by which an estimate may be off."""
_LINK = 100e6 / 8
"""Bytes a second."""
_SECONDS_TO_START = 10
_SAMPLED_ROWS = 1000
_ZEROS = (None, "", "0", "0.0", "false")
_LARGE_NETWORK = 250_000
"""The parameters of one that reads pictures or texts, or is a user's own."""
_SECONDS_FOR_A_SHARED_BYTE = 1e-8
_SECONDS_FOR_A_CELL = 1e-7
_SECONDS_FOR_AN_ENCRYPTED_ROW = 2e-4


class Estimate(NamedTuple):
    """What one site sends, in bytes, and how long it computes in a round."""

    start: float
    each_round: float
    seconds: float

    def sent(self, rounds: int) -> int:
        return round(self.start + rounds * self.each_round)

    def duration(self, rounds: int) -> float:
        """A site receives about as much as it sends."""
        return _SECONDS_TO_START + rounds * self.seconds + 2 * self.sent(rounds) / _LINK


class _Size(NamedTuple):
    rows: int
    columns: int
    cells: int
    values: float
    """The cells that are not zero."""
    outputs: int


def _first_cells(column: pa.ChunkedArray) -> list[str | None]:
    """Enough to judge by. None of a column that cannot be written as text, such as one of pictures."""
    with suppress(pa.ArrowException):
        return column_text(column[:_SAMPLED_ROWS]).to_pylist()
    return []


def _values(table: Table) -> float:
    shown = sum(cell not in _ZEROS for column in table.columns.values() for cell in _first_cells(column))
    return shown * max(len(table) / _SAMPLED_ROWS, 1)


def _outputs(job: Job, files: PartyFiles) -> int:
    columns = [table.columns for table in files.tables.values()]
    labels = [one[name] for one in columns for name in files.keys.label if name in one]
    classes = [1 if job.is_regression else len(set(_first_cells(label)) - {None, ""}) for label in labels]
    return max(sum(count if count > 2 else 1 for count in classes), 1)


def _size(job: Job, files: PartyFiles) -> _Size:
    """Edges cost little beside the columns. A table of sparse features has a row for each value."""
    tables = {key: table for key, table in files.tables.items() if key.partition(".")[0] != "edges"}
    sparse = tables.pop("features", None)
    listed = sparse.columns["feature"] if sparse is not None and "feature" in sparse.columns else pa.nulls(0)
    return _Size(
        rows=max(map(len, tables.values()), default=0),
        columns=sum(len(table.columns) for table in tables.values()) + len(listed.unique()),
        cells=sum(len(table) * len(table.columns) for table in tables.values()) + len(listed),
        values=sum(map(_values, tables.values())) + len(listed),
        outputs=_outputs(job, files),
    )


def _on_shares(job: Job, size: _Size) -> tuple[float, float]:
    """To start, and in a round for each of the model's outputs."""
    if job.spec.aligns_rows:
        return 1e6 + 150 * size.cells, 5e5 + 50 * size.cells
    if not job.joint:  # Only the parties' histograms are shared.
        return 8e4 * size.columns, 6e4 * size.columns
    parties = len(job.parties)
    if "model.depth" in job.spec.keys():  # noqa: SIM118
        return 2e7 + 1100 * size.cells * parties, 7e6 + 14 * size.cells * parties
    return 65 * size.values * parties, 275 * size.values * parties


def estimate(job: Job, files: PartyFiles) -> Estimate | None:
    """Of a training whose model is named. None for a kind of job whose cost does not follow from a site's files."""
    solves_at_once = job.spec.defaults().get("training.rounds") == 1
    if solves_at_once or not (job.spec.shares_model or job.spec.aligns_rows):
        return None
    size = _size(job, files)
    if job.on_shares:
        start, each_output = _on_shares(job, size)
        each_round = each_output * size.outputs
        return Estimate(start, each_round, each_round * _SECONDS_FOR_A_SHARED_BYTE)
    if job.spec.aligns_rows:
        return Estimate(100 * size.rows, 200 * size.rows, size.rows * _SECONDS_FOR_AN_ENCRYPTED_ROW)
    hidden = job.model.hidden or 64
    reads_columns = job.model.built_in and not files.keys.text and files.keys.images is None
    parameters = hidden * (size.columns + hidden) if reads_columns else _LARGE_NETWORK
    across_edges = 500 * size.rows * bool(job.joint)
    return Estimate(1e6, 8 * parameters + across_edges, size.cells * _SECONDS_FOR_A_CELL)


def _last_like(home: SiteHome, job: Job) -> Iterator[str]:
    name = home.kit.member
    models = job.candidates or [job.model.title]
    for path in sorted((home.folder / "runs").glob("*/result.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(OSError, ValueError, KeyError):
            result = Result.model_validate_json(path.read_bytes())
            if (result.task, result.cross_edges) == (job.task, job.cross_edges) and result.model in models:
                sent = format_bytes(result.parties[name].bytes_sent)
                seconds = format_seconds(result.seconds["federated"])
                yield f"  The last such run here, {path.parent.name}, sent {sent} and took {seconds}."
                return


def describe(home: SiteHome, request: Request, job: Job, files: PartyFiles) -> Iterator[str]:
    if request.action == "answer":
        yield "Expected traffic and time: about a second or less for each query, and some kB."
        return
    if request.action == "predict" and not job.joint:
        yield "Expected traffic and time: a few kB, and as long as it takes to read the files."
        return
    yield f"Expected traffic and time, within a factor of about {MARGIN}, on a link of 100 Mbit/s:"
    for one in [job.naming(model) for model in job.candidates] or [job]:
        found = estimate(one, files)
        if found is None:
            yield "  They do not follow from this site's files alone."
        elif request.action == "predict":
            yield f"  This site sends {format_bytes(found.sent(1))}, in {format_seconds(found.duration(1))}."
        else:
            rounds = one.training.rounds
            yield (
                f"  For {one.model.title} this site sends {format_bytes(found.sent(0))} to start and "
                f"{format_bytes(round(found.each_round))} a round. Most runs stop early; all {rounds:,} rounds "
                f"would be {format_bytes(found.sent(rounds))} and {format_seconds(found.duration(rounds))}."
            )
    if request.action == "train":
        yield from _last_like(home, job)
