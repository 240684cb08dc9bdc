"""What stands in a text file or a sheet besides the rows of its table: comments, notes, units and totals."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data.notation import NUMBER, Notation, is_figure, matching, plainly
from fedweave.errors import InputError

COMMENT = r"[#%](?=[\s#%]|$)|//(?=\s|$)|```|sep=(?=.(?:[\r\n]|$))|[#%](?=[^\W\d]+:?(?: [^,;|\t\r\n#]*)?(?:[\r\n]|$))"
"""How a comment starts. An id may start with `#` too, so no more than a sentence may follow that at once."""
MOST_NOTES = 30
"""Of one file. More lines that are no rows show that it is misread."""

_SAMPLE = 50
_LONG = 1000
_SUMMED_COLUMNS = 50
_FEWEST_UNNAMED = 8
"""Among fewer rows, one may add up the others by chance."""
_SENTENCE = re.compile(r"[^\W\d_]{2}.*(\s\S+\s|[:\uff1a()])|\(.*\s[^\W\d_]+.*\)")
_CLOSING = re.compile(r"\W+$|[^\W\d_][\w ]*: |\d+ [^\W\d_]+$")
"""A rule, or a line such as `Source: ...` or `8 rows`."""
_TOTAL = re.compile(
    r"(?i)\W*((grand |overall )?totals?|sum(me|a)?|(ins)?gesamt(ergebnis|summe)?"
    r"|totaal|totale|итого|合计|总计|合計)(\W.*)?"
)
_MEAN = re.compile(r"(?i)\W*(average|avg|mean|mittelwert|durchschnitt|moyenne|平均)(\W.*)?")
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|(in )?(-+|[\u2013\u2014%‰$€£¥°]|°[CF]|[A-Z]{3}(?-i:(?<=[A-Z]{3}))"
    r"|[kmcµμunM]?[gmlsWVM][²³23]?(/\w+)?"
    r"|h|d|t|min|kwh|lbs?|ft|ppm|pcs|count|units?|(year|month|week|day|hour|minute|second|euro|dollar)s?|percent)"
)


class Ragged(NamedTuple):
    """A line with another number of cells than the table has."""

    number: int
    cells: Sequence[str]
    width: int


class Sheet(NamedTuple):
    """The rows of one file, all as text."""

    name: str
    table: pa.Table
    numbers: Sequence[int]
    """Of each row in the file."""
    warnings: Sequence[str] = ()

    def row(self, row: int) -> list[str]:
        return [column[row].as_py().strip() for column in self.table.itercolumns()]

    def without(self, rows: Sequence[int] | np.ndarray, *warnings: str) -> "Sheet":
        if not len(rows):
            return self._replace(warnings=[*self.warnings, *warnings])
        kept = np.ones(len(self.table), bool)
        kept[rows] = False
        numbers = np.asarray(self.numbers)[kept].tolist()
        return Sheet(self.name, self.table.filter(kept), numbers, [*self.warnings, *warnings])


def ragged_error(name: str, row: Ragged, width: int) -> InputError:
    return InputError(
        f"{name} row {row.number}: {row.width} cells under a header of {width}; "
        "give every row one cell per column, and quote cells that hold the delimiter; "
        "below a title, name the header's row as data.header_row"
    )


def _rows_of_only(columns: Sequence[pa.ChunkedArray], texts: Sequence[str], count: int) -> np.ndarray:
    """A mask of the rows that have, in each column, the text given for it."""
    found = np.ones(count, bool)
    for column, text in zip(columns, texts, strict=True):
        if not found.any():
            break
        found &= pc.equal(column, text).to_numpy()
    return found


def _is_note(cells: Sequence[str], width: int, *, is_ragged: bool, is_apart: bool, among_words: bool) -> bool:
    """Whether a line is text about the table.

    Args:
        is_apart: it is below a blank line that follows the last row.
        among_words: the table's first column holds words too, so that they tell nothing.
    """
    first = cells[0].strip()
    is_alone = not "".join(cells[1:]).strip() and (is_ragged or width > 2)
    if is_ragged and is_alone and _CLOSING.match(first):
        return True
    is_text = bool(_SENTENCE.search(first) or (is_ragged and _TOTAL.fullmatch(first)))
    if is_apart and re.search(r"[^\W\d_]{2}", first):
        return is_alone if among_words else is_text or " " in first or (is_ragged and first.isalpha())
    return is_text and not among_words and (is_alone or is_ragged)


def without_notes(sheet: Sheet, ragged: Sequence[Ragged]) -> Sheet:
    """Also without blank rows and repeats of the header. Raises `InputError` for a ragged line that is no note."""
    table = sheet.table
    count = len(table)
    width = table.num_columns
    if not width:
        return sheet
    first, *others = table.columns
    alone = _rows_of_only(others, [""] * len(others), count)
    blank = alone & pc.equal(first, "").to_numpy() if alone.any() else alone
    filler = blank | _rows_of_only(table.columns, table.column_names, count) if others else blank
    top = [cell for cell in first[:_SAMPLE].to_pylist() if cell.strip()]
    among_words = 3 * sum(bool(re.search(r"[^\W\d_]\s+\S", cell.strip())) for cell in top) > len(top) + 3

    def is_note(cells: Sequence[str], *, is_ragged: bool, is_apart: bool) -> bool:
        return _is_note(cells, width, is_ragged=is_ragged, is_apart=is_apart, among_words=among_words)

    end = count
    while end > max(count - MOST_NOTES, 1) and (
        blank[end - 1] or is_note(sheet.row(end - 1), is_ragged=False, is_apart=True)
    ):
        end -= 1
    gap = next((sheet.numbers[row] for row in range(end, count) if blank[row]), np.inf)
    for line in ragged:
        if not is_note(line.cells, is_ragged=True, is_apart=line.number > gap):
            raise ragged_error(sheet.name, line, width)
    lone = np.flatnonzero(alone & ~blank) if width > 2 else np.zeros(0, int)
    lone = lone[pc.match_substring_regex(first.take(lone), r"[\s:\x{ff1a}]").to_numpy()] if len(lone) else lone
    notes = {row for row in lone[: MOST_NOTES + 1].tolist() if is_note(sheet.row(row), is_ragged=False, is_apart=False)}
    notes = notes if len(lone) <= MOST_NOTES else set()
    notes |= {row for row in range(end, count) if sheet.numbers[row] > gap and not blank[row]}
    if not among_words and any(b"# " in bytes(chunk.buffers()[2] or b"") for chunk in first.chunks):
        notes |= set(np.flatnonzero(pc.starts_with(first, "# ").to_numpy()).tolist())
    lines = sorted(
        [*((sheet.numbers[row], sheet.row(row)[0]) for row in notes), *((one.number, one.cells[0]) for one in ragged)]
    )
    filler = filler.copy()
    filler[list(notes)] = True
    more = f", like {len(lines) - 1:,} more" if len(lines) > 1 else ""
    said = (
        f"{sheet.name} row {number}: {text!r:.60} is no row of the table, so it is skipped{more}"
        for number, text in lines[:1]
    )
    return sheet.without(np.flatnonzero(filler), *said)


def without_units(sheet: Sheet) -> Sheet:
    """A first row is one of units if it has no figure, and a unit above some column of figures."""
    if len(sheet.table) < 3:
        return sheet
    cells = sheet.row(0)
    if any(map(is_figure, cells)):
        return sheet
    below = (filter(None, column[1:_SAMPLE].to_pylist()) for column in sheet.table.itercolumns())
    has_figures = [{True} == set(map(is_figure, column)) for column in below]
    units = [cell for cell, is_quantity in zip(cells, has_figures, strict=True) if cell and is_quantity]
    rest = [cell for cell, is_quantity in zip(cells, has_figures, strict=True) if cell and not is_quantity]
    is_sure = all(map(_UNIT.fullmatch, [*units, *rest])) or (not rest and not cells[0] and len(units) > 1)
    if not (units and is_sure):
        return sheet
    return sheet.without(
        [0], f"{sheet.name} row {sheet.numbers[0]}: holds units, such as {units[0]!r}, so it is skipped"
    )


def _figures(texts: pa.ChunkedArray, given: Notation, usual: Notation) -> np.ndarray:
    """NaN for all else."""
    if "," not in (given.decimal, usual.decimal):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.float64()).to_numpy()
    encoded = pc.utf8_trim_whitespace(texts.combine_chunks()).dictionary_encode()
    names = plainly(encoded.dictionary, given, usual)
    values = pc.if_else(matching(names, NUMBER), names, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values[encoded.indices.to_numpy()]


def _sums(sheet: Sheet, row: int, given: Notation, usual: Notation, *, of_means: bool) -> Iterator[bool]:
    """For each figure in the row, whether it is the sum of the others in its column, or their mean."""
    for column, cell in zip(sheet.table.columns[:_SUMMED_COLUMNS], sheet.row(row), strict=False):
        if is_figure(cell):
            values = _figures(column, given, usual)
            others = np.delete(values, row)
            others = others[~np.isnan(others)]
            if np.count_nonzero(others) > 1 and values[row]:
                wanted = others.mean() if of_means else others.sum()
                is_whole = not (of_means or np.any(others % 1))
                yield abs(values[row] - wanted) <= (
                    0 if is_whole else min(0.5, 0.005 * abs(wanted)) + 1e-4 * abs(wanted)
                )


def _may_end_in_totals(sheet: Sheet, given: Notation, usual: Notation) -> bool:
    """A quick test for a long table: in two columns, the last figure outweighs the many just above it."""
    if len(sheet.table) < _LONG:
        return len(sheet.table) > _FEWEST_UNNAMED
    cells = sheet.row(len(sheet.table) - 1)[:_SUMMED_COLUMNS]
    outweighs = 0
    for column, cell in zip(sheet.table.itercolumns(), cells, strict=False):
        if is_figure(cell):
            sizes = np.abs(_figures(column[-_SAMPLE:], given, usual))
            outweighs += int(sizes[-1] > np.nansum(sizes[:-1]) > 0)
    return outweighs > bool(cells[0])


def _about_subtotals(sheet: Sheet) -> Iterator[str]:
    """Those that are called so, anywhere in the first column."""
    first = sheet.table.column(0)
    if any(b"otal" in bytes(chunk.buffers()[2] or b"") for chunk in first.chunks):
        for row in np.flatnonzero(matching(first.combine_chunks(), r"^(Sub-?)?[Tt]otal\b|\sTotal$"))[:1].tolist():
            if sum(map(bool, sheet.row(row))) > 1 and len(first[row].as_py().split()) < 5:
                yield _as_data(sheet, row, first[row].as_py())


def _as_data(sheet: Sheet, row: int, word: str) -> str:
    return f"{sheet.name} row {sheet.numbers[row]}: {word!r} is read as data; if that row holds totals, remove it"


def _word_in(sheet: Sheet, row: int, pattern: re.Pattern[str]) -> str | None:
    """One that names the row, and no other."""
    for column, cell in zip(sheet.table.columns[:3], sheet.row(row), strict=False):
        if pattern.fullmatch(cell) and pc.sum(pc.equal(column, column[row])).as_py() == 1:
            return cell
    return None


def without_totals(sheet: Sheet, given: Notation, usual: Notation) -> Sheet:
    """A row called Total could also be a firm, so it must add up."""
    count = len(sheet.table)
    if count < 3 or not sheet.table.num_columns:
        return sheet
    named = {
        row: (word, pattern is _MEAN)
        for row in sorted({0, *range(max(2, count - 3), count)})
        for pattern in (_TOTAL, _MEAN)
        if (word := _word_in(sheet, row, pattern))
    }
    rows = []
    warnings = []
    for row, (word, of_means) in named.items():
        beside = sheet.without([other for other in named if other != row])
        place = row - sum(other < row for other in named)
        if any(_sums(beside, place, given, usual, of_means=of_means)):
            rows.append(row)
        elif row and not of_means:
            warnings.append(_as_data(sheet, row, word))
    if not named and _may_end_in_totals(sheet, given, usual):
        sums = list(_sums(sheet, count - 1, given, usual, of_means=False))
        has_no_name = not sheet.row(count - 1)[0]
        rows += [count - 1] if sum(sums) > (not has_no_name) and 2 * sum(sums) >= len(sums) else []
    warnings += [f"{sheet.name} row {sheet.numbers[row]}: sums up the other rows, so it is left out" for row in rows]
    sheet = sheet.without(rows, *warnings)
    return sheet.without([], *(text for text in _about_subtotals(sheet) if text not in warnings))
