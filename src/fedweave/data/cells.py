"""What the cells of a column mean: text, ids, numbers or gaps."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data.notation import ANY_DATE, DRESSED, NUMBER, matching, plainly
from fedweave.data.tables import Table, column_text
from fedweave.errors import InputError, Problems
from fedweave.names import value_key
from fedweave.settings.tables import DataKeys

GAPS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?")
BOOLEANS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
ID_JOINER = "\x1f"
"""Stands between the parts of an id that spans several columns."""

_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_LARGEST = 1e30
_TOP_IDS = 200
_MOST_RESPELT = 20_000
"""More distinct words are no categories."""
_ROUNDED = r"^\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"
_PADDED = r"^[1-9]\d{14}0+$|^\d{17,}\.0$"
_LOST = "has lost digits, as a long number does in a spreadsheet; export the ids from their source as text"
_NO_NUMBER = "is not a number like 1234.5; write it so"
_SECOND_HEADER = "; if that row holds units or further names, remove it"
_NO_DATE = (
    'is not a date like 2024-01-31, or can be read in two ways; write it so, set data.dates to "day-first" or '
    '"month-first"'
)
_AMONG_DATES = "is a number among dates; write it as a date"
_UNLIKE = (
    "is not a number like 1234.5, and can be read in two ways or has another unit or mark than its column; "
    'write it so, set data.decimal to "." or ","'
)


@dataclass(frozen=True)
class Words:
    """A column of text as codes into `names`; -1 is a gap."""

    codes: np.ndarray
    names: pa.Array

    def counts(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """How often each name occurs."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.names) + 1)[1:]

    def translate(self, values: np.ndarray, gap: float) -> np.ndarray:
        """For each row, the entry of `values` that belongs to its name."""
        return np.append(values, gap)[self.codes]

    def matching(self, pattern: str) -> np.ndarray:
        """Whether each name matches a regular expression."""
        return matching(self.names, pattern)


def gap_words(keys: DataKeys) -> Sequence[str]:
    """An empty list turns the usual ones off."""
    if keys.missing is None:
        return GAPS
    return [*GAPS, *keys.missing] if keys.missing else []


def positions(texts: pa.Array | pa.ChunkedArray, within: pa.Array) -> np.ndarray:
    """Where each text stands in `within`, or -1."""
    return np.asarray(pc.fill_null(pc.index_in(texts, value_set=within), -1))


def is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null()) or pa.types.is_dictionary(kind)


def as_text(table: Table, name: str) -> pa.Array:
    """A column as the user would write it, with "" for a null. Whole floats lose their ".0"."""
    try:
        return pc.fill_null(column_text(table.columns[name]), "").combine_chunks()
    except pa.ArrowException:
        raise InputError(
            f"{table.name}: column {name!r} holds {table.columns[name].type}, which is neither text nor a number; "
            "give each value a column of its own, or list the column under data.ignore"
        ) from None


def as_words(table: Table, name: str, gaps: Sequence[str] = ()) -> Words:
    """A column's text, stripped of the spaces around it."""
    return _words(as_text(table, name), gaps)


def _words(texts: pa.Array, gaps: Sequence[str]) -> Words:
    texts = pc.utf8_trim_whitespace(texts)
    is_gap = pc.is_in(texts, pa.array(["", *gaps], texts.type))
    encoded = pc.if_else(is_gap, None, texts).dictionary_encode()
    return Words(np.asarray(pc.fill_null(encoded.indices, -1)), encoded.dictionary)


def spelt_alike(table: Table, name: str, words: Words, problems: Problems) -> Words:
    """With one spelling for each value, and a warning if there were more."""
    if len(words.names) > _MOST_RESPELT:
        return words
    names = words.names.to_pylist()
    keys = list(map(value_key, names))
    if len(set(keys)) == len(keys):
        return words
    counts = words.counts()
    worst_first = sorted(
        range(len(names)), key=lambda code: (len(names[code]), -counts[code], names[code]), reverse=True
    )
    chosen = {keys[code]: code for code in worst_first}
    kept, codes = np.unique([chosen[key] for key in keys], return_inverse=True)
    odd = next(code for code, key in enumerate(keys) if chosen[key] != code)
    more = f", and {len(names) - len(kept) - 1:,} more spellings likewise" if len(names) > len(kept) + 1 else ""
    problems.warn(
        f"{table.locate(int(np.argmax(words.codes == odd)))}: {names[odd]!r:.60} in column {name!r} is taken for "
        f"{names[chosen[keys[odd]]]!r:.60}{more}; if they differ, rename one"
    )
    return Words(words.translate(codes, -1).astype(words.codes.dtype), words.names.take(kept))


def as_plain_words(table: Table, name: str, gaps: Sequence[str] = GAPS) -> Words:
    """`as_words`, with numbers and dates rewritten from each file's own notation. A name may then stand twice."""
    texts = as_text(table, name)
    codes = []
    names = []
    start = 0
    known = 0
    for part in table.parts:
        words = _words(texts[start : start + len(part.numbers)], gaps)
        start += len(part.numbers)
        codes.append(np.where(words.codes < 0, -1, words.codes + known))
        names.append(plainly(words.names, part.given, part.usual) if is_text(table.columns[name]) else words.names)
        known += len(words.names)
    return Words(np.concatenate(codes), pa.concat_arrays(names))


def _rounded_ids(ids: pa.Array) -> np.ndarray:
    """The rows of those like 6.24659E+18, or of the first if they all have zeros after 15 digits."""
    top = ids[:_TOP_IDS].unique()
    # Round numbers that a program made up, such as 10000000000000000, have lost nothing.
    if len(top) >= 10 and matching(top, _PADDED).all() and not matching(top, "0{8}").any():
        return np.arange(len(ids))
    has_plus = b"+" in bytes(ids.buffers()[2] or b"")
    return np.flatnonzero(matching(ids, _ROUNDED)) if has_plus else np.zeros(0, int)


def as_ids(table: Table, names: Sequence[str], key: str) -> tuple[pa.Array, list[str]]:
    """Ids exactly as written, and a message for each that is blank or may have lost digits."""
    table.require(names, key)
    parts = [as_text(table, name) for name in names]
    errors = []
    for name, part in zip(names, parts, strict=True):
        blank = np.flatnonzero(np.asarray(pc.or_(pc.equal(part, ""), pc.utf8_is_space(part))))
        errors += table.locate.each(blank, lambda _, name=name: f"{name!r} is blank; fill it in or remove the row")
        if pa.types.is_floating(table.columns[name].type):
            values = table.columns[name].to_numpy()
            rounded = np.flatnonzero(np.abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1))
            cause = f"{name!r} is stored as a float too large to keep all its digits; export ids as text"
            errors += table.locate.each(rounded, lambda _, cause=cause: cause)
        elif is_text(table.columns[name]):
            rounded = _rounded_ids(part)
            more = f" (and likewise in {len(rounded) - 1:,} more rows)" if len(rounded) > 1 else ""
            errors += [
                f"{table.locate(row)}: the id {show_id(part, row)} in {name!r} {_LOST}{more}" for row in rounded[:1]
            ]
    joiner = pa.scalar(ID_JOINER, pa.large_string())
    return (pc.binary_join_element_wise(*parts, joiner) if len(parts) > 1 else parts[0]), errors


def show_id(ids: pa.Array, row: int) -> str:
    return repr(ids[row].as_py().replace(ID_JOINER, ", "))


def _days(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    moments = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False)
    return np.asarray(moments.cast(pa.int64()).cast(pa.float64(), safe=False)) / 86_400e6


def _iso_day(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def _iso_days(texts: pa.Array) -> np.ndarray:
    """Days since 1970, a time without a zone being UTC; NaN for a date that does not exist."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return _days(texts.cast(pa.timestamp("us", zone)))
    return np.array([_iso_day(text) for text in texts.to_pylist()])


def word_values(words: Words) -> np.ndarray:
    """The number that each name stands for, or NaN: a numeral, true or false, or an ISO date in days.

    The three do not mix, except that true and false may stand beside 1 and 0.
    """
    values = np.full(len(words.names), np.nan)
    numeral = words.matching(NUMBER)
    values[numeral] = np.asarray(words.names.filter(numeral).cast(pa.float64()))
    if numeral.all():
        return values
    date = np.zeros_like(numeral) if numeral.any() else words.matching(_DATE)
    if date.any():
        values[date] = _iso_days(words.names.filter(date))
    elif np.isin(values[numeral], (0, 1)).all():
        boolean = positions(pc.utf8_lower(words.names), pa.array(list(BOOLEANS), words.names.type))
        values[boolean >= 0] = np.array(list(BOOLEANS.values()))[boolean[boolean >= 0]]
    return values


def plain_numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for a column of a numeric type or of numerals alone. Gaps are NaN."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _days(column)
    if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
        column = column.cast(pa.duration("us") if pa.types.is_duration(column.type) else pa.time64("us"), safe=False)
        column = column.cast(pa.int64())
    try:
        if is_text(column):
            column.slice(0, 64).cast(pa.float64())  # Failing on every cell of a long column is slow.
        if column.type != pa.float32() and not (pa.types.is_integer(column.type) and not column.null_count):
            column = column.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        return None
    return column.to_numpy()


def quick_numbers(table: Table, name: str) -> np.ndarray | None:
    """`plain_numbers`, unless a point in this column may part thousands."""
    has_commas = any((part.given.decimal or part.usual.decimal) == "," for part in table.parts)
    return None if has_commas and is_text(table.columns[name]) else plain_numbers(table.columns[name])


def as_numbers(table: Table, name: str, gaps: Sequence[str], remedy: str) -> np.ndarray:
    """A column that must hold numbers, with NaN for gaps. `remedy` follows an error's cause."""
    values = quick_numbers(table, name)
    if values is None:
        words = as_plain_words(table, name, gaps)
        values = words.translate(word_values(words), np.nan)
        stray = np.flatnonzero(np.isnan(values) & (words.codes >= 0))
        if len(stray):
            dates = words.matching(ANY_DATE)
            dressed = words.matching(DRESSED)
            texts = as_text(table, name)
            numerals = words.matching(NUMBER)
            if 0 < words.counts()[numerals].sum() < words.counts()[dates].sum():  # As where 0 stands for no date.
                stray = np.flatnonzero(words.translate(numerals, False))

            def describe(row: int) -> str:
                code = words.codes[row]
                fault = _NO_DATE if dates[code] else _UNLIKE if dressed[code] else _NO_NUMBER
                fault = _AMONG_DATES if numerals[code] else fault
                hint = _SECOND_HEADER if stray.tolist() == [0] and fault == _NO_NUMBER else ""
                return f"{texts[row].as_py().strip()!r:.60} in column {name!r} {fault}{remedy}{hint}"

            raise InputError(table.locate.each(stray, describe))
    return checked_numbers(table, name, values, gaps)


def checked_numbers(table: Table, name: str, values: np.ndarray, gaps: Sequence[str]) -> np.ndarray:
    """Turn gap codes such as -999 into NaN, and refuse infinite or absurd values."""
    if gaps is not GAPS and len(gaps):
        codes = [float(word) if re.match(NUMBER, word) else _iso_day(word) for word in gaps]
        is_gap = np.isin(values, np.array(codes, values.dtype if values.dtype.kind == "f" else float))
        values = np.where(is_gap, np.nan, values)
    if values.dtype.kind != "f":
        return values
    huge = np.flatnonzero(np.abs(values) > _LARGEST)
    if len(huge):
        cause = f"in column {name!r} is beyond ±{_LARGEST:g}; correct it, or leave the cell empty"
        raise InputError(table.locate.each(huge, lambda row: f"{values[row]:g} {cause}"))
    return values
