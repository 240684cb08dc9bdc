"""The units and zones in which a column gives its times, which must be the same wherever that column is read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.notation import ANY_DATE, NUMBER, matching
from fedweave.data.party import Known, PartyData
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.settings.base import Settings
from fedweave.settings.tables import DataKeys

NUMBERS = "plain numbers"
DATES = "dates"
LOCAL = "times without a zone"
ZONED = "times with a zone"
UNKNOWN = "gaps"
PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
"""The units of a count since 1970, which are also forms."""

Forms = dict[str, str]
"""By folded name, the form of each column that holds times."""

_TOP = 200
_LATELY = (6e8, 2.3e9)
"""The seconds from 1970 to 1989 and to 2042. A column of other numbers is not taken for times."""
_SERIALS = (10_000, 80_000)
_SERIAL_OF_1970 = 25_569
_CALENDAR = (-2.3e9, 7.3e9)
"""In seconds since 1970, from 1897 to 2201."""
_TIME_OF_DAY = re.compile(r"[T ,]\d\d?:\d\d")
_MIDNIGHT = re.compile(r"[T ,](00?:00[:.0]*|12:00[:0]* ?[Aa][Mm])$")
_ZONE = re.compile(r":\d\d(\.\d+)? ?([AaPp][Mm] ?)?(Z|UTC|[+-][\d:]+)$")
_DATE = re.compile(ANY_DATE + r"|^\d{4}[-/]\d\d$|^\d\d?[-/]\d{4}$")


def unit_of(values: np.ndarray) -> str | None:
    """As `data.times` would name it, if these numbers can be times."""
    for unit, size in PER_SECOND.items():
        if np.all((values >= _LATELY[0] * size) & (values <= _LATELY[1] * size)):
            return unit
    if np.all((values > _SERIALS[0]) & (values < _SERIALS[1])):
        return "spreadsheet"
    return "yyyymmdd" if np.all((values > 19_000_000) & (values < 22_000_000)) else None


def top_numbers(top: Iterable[object]) -> np.ndarray:
    return np.array([float(text) for text in map(str, top) if re.match(NUMBER, text.strip())])


def forms_in(column: pa.ChunkedArray) -> set[str]:
    """Going by its top."""
    top = column.slice(0, _TOP)
    kind = top.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        top = top.cast(pa.string())
    elif cells.is_text(top) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        values = cells.plain_numbers(top)
        known = values if values is None else values[~np.isnan(values)]
        if known is not None:
            return {_of_numbers(known)} if len(known) else set()
    else:
        return {NUMBERS}
    texts = [text.strip() for text in top.to_pylist() if text and re.search(r"\d", text)]
    dates = [text for text in texts if _DATE.match(text)]
    if not dates:
        return {_of_numbers(top_numbers(texts))} if texts else set()
    timed = [text for text in dates if _TIME_OF_DAY.search(text) and not _MIDNIGHT.search(text)]
    return {ZONED if _ZONE.search(text) else LOCAL for text in timed} or {DATES}


def _of_numbers(values: np.ndarray) -> str:
    unit = unit_of(values) if len(values) else None
    return unit if unit in PER_SECOND else NUMBERS


def conflict(column: str, forms: Mapping[str, str]) -> str | None:
    """`forms` are by the place that has each, such as "at north"."""
    places: dict[str, str] = {}
    for place, form in forms.items():
        places.setdefault(form, place)
    dated = [form for form in places if form in (DATES, LOCAL, ZONED)]
    counted = [form for form in places if form in PER_SECOND]
    numbers = [*counted, *{NUMBERS} & places.keys()]

    def both(one: str, other: str) -> str:
        held = (f"{form}{' since 1970' if form in PER_SECOND else ''} {places[form]}" for form in (one, other))
        return f"column {column!r} holds {' but '.join(held)}"

    def key(form: str) -> str:
        return f'data.times = {{ "{column}" = "{form if form in PER_SECOND else "spreadsheet"}" }}'

    if dated and numbers:
        remedy = f"write dates everywhere, or say what the numbers count, as in {key(numbers[0])}"
        return f"{both(dated[0], numbers[0])}; {remedy}"
    if len(counted) > 1:
        return f"{both(*counted[:2])}; use one unit, or give each party its own, as in {key(counted[0])}"
    if LOCAL in places and ZONED in places:
        return f'{both(LOCAL, ZONED)}; name the zone of those without one, as in data.zone = "UTC" or "Europe/Berlin"'
    return None


def conflicts(holders: Mapping[str, tuple[Forms, Iterable[str]]]) -> Iterator[str]:
    """By place, the forms of its times, and the names of all its columns of numbers or dates."""
    timed = {name for forms, _ in holders.values() for name in forms}
    spellings = {
        place: {folded(name): name for name in names} if timed else {} for place, (_, names) in holders.items()
    }
    for name in sorted(timed):
        held = {
            place: forms.get(name, NUMBERS)
            for place, (forms, _) in holders.items()
            if name in forms or name in spellings[place]
        }
        shown = next((own[name] for own in spellings.values() if name in own), name)
        yield from filter(None, [conflict(shown, held)])


def most_telling(forms: Iterable[str]) -> str:
    """Of forms that do not conflict."""
    return max(forms, key=[UNKNOWN, NUMBERS, *PER_SECOND, DATES, LOCAL, ZONED].index, default=UNKNOWN)


def read_forms(tables: Iterable[Table], names: Iterable[str], problems: Problems) -> Forms:
    """Of those of these columns that hold more than plain numbers. A party's own files must agree too."""
    found: dict[str, dict[str, str]] = {name: {} for name in names}
    for table in tables:
        starts = np.cumsum([0, *(len(part.numbers) for part in table.parts)]).tolist()
        for name in (name for name in found if name in table.columns):
            for part, start in zip(table.parts, starts, strict=False):
                forms = forms_in(table.columns[name].slice(start, len(part.numbers)))
                found[name][f"in {part.name}"] = most_telling(forms)
                if len(forms) > 1:
                    problems.warn(
                        f"{part.name}: only some times in {name!r} have a zone, and the others are read as UTC; "
                        "if they are not, set data.zone"
                    )
    problems.errors += filter(None, (conflict(name, forms) for name, forms in found.items()))
    forms_of = {folded(name): most_telling(forms.values()) for name, forms in found.items() if forms}
    return {name: form for name, form in forms_of.items() if form != NUMBERS}


def with_time_forms(
    job: Settings, data: PartyData, tables: Mapping[str, Table], problems: Problems, known: Known | None
) -> PartyData:
    """Adds an error for a column whose times are in another form than a trained model's."""
    time = data.keys.time
    every = (data.columns, *(part.columns for part in data.parts.values()))
    names = [name for columns in every for name, numbers in columns.numbers.items() if numbers.rows is None]
    forms = read_forms(tables.values(), dict.fromkeys([*names, *filter(None, [time])]), problems)
    if job.privacy.unit:  # These forms tell how large the numbers are.
        forms = {name: form for name, form in forms.items() if form not in PER_SECOND}
    forms |= {folded(time): NUMBERS} if time and folded(time) not in forms else {}
    forms |= {"as_of": data.history.clock.form} if data.history and len(data.ids) else {}
    if known and known.times is not None:
        trained = [name for kinds in (known.kinds, *known.parts.values()) for name in kinds]
        problems.errors += conflicts({f"in {data.source}": (forms, names), "in training": (known.times, trained)})
    return replace(data, times=forms)


def _iso(seconds: np.ndarray, suffix: str) -> list[str]:
    moments = np.rint(seconds * 1e3).astype("datetime64[ms]")
    unit = "ms" if np.any(moments != moments.astype("datetime64[s]")) else "s"
    return [f"{text}{suffix}".removesuffix("T00:00:00") for text in np.datetime_as_string(moments, unit).tolist()]  # type: ignore[call-overload]


def _calendar_seconds(number: float) -> float:
    try:
        return (datetime.strptime(f"{number:.0f}", "%Y%m%d") - datetime(1970, 1, 1)).total_seconds()
    except ValueError:
        return np.nan


def _counted(table: Table, name: str, words: Words, unit: str) -> Words:
    """With a date for each numeral."""
    numerals = words.matching(NUMBER)
    values = np.asarray(words.names.filter(numerals).cast(pa.float64()))
    if unit == "yyyymmdd":
        seconds = np.array(list(map(_calendar_seconds, values.tolist())))
    else:
        seconds = values / PER_SECOND[unit] if unit in PER_SECOND else np.rint((values - _SERIAL_OF_1970) * 86_400)
    odd = ~((seconds > _CALENDAR[0]) & (seconds < _CALENDAR[1]))
    likelier = unit_of(values) if len(values) else unit
    if odd.any() or likelier not in (None, unit):
        row = np.argmax(words.codes == np.flatnonzero(numerals)[odd.argmax()])
        remedy = (
            f'set "{likelier}" there' if likelier not in (None, unit) else "correct it, or list it under data.missing"
        )
        raise InputError(
            f'{table.locate(int(row))}: {values[odd.argmax()]:.15g} in column {name!r} is no likely time in "{unit}", '
            f"which data.times names; {remedy}"
        )
    dates = pa.array(_iso(seconds, "Z" if unit in PER_SECOND else ""), words.names.type)
    return Words(words.codes, pc.replace_with_mask(words.names, pa.array(numerals), dates))


def _placed(words: Words, zone: str) -> Words:
    """With each time that has no zone moved from this one to UTC."""
    days = cells.word_values(words)
    local = matching(words.names, r"^\d{4}-\d\d-\d\d([T ][\d:.]+)?$") & ~np.isnan(days)
    naive = pa.array(np.rint(days[local] * 86_400e3).astype("datetime64[ms]"))
    zoned = pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest") if zone != "UTC" else naive
    dates = pa.array(_iso(np.asarray(zoned.cast(pa.int64())) / 1e3, "Z"), words.names.type)
    return Words(words.codes, pc.replace_with_mask(words.names, pa.array(local), dates))


def with_dates(table: Table, keys: DataKeys) -> Table:
    """The times that `data.times` and `data.zone` are about, rewritten as dates that need neither."""
    if not (keys.times or keys.zone):
        return table
    units = {folded(name): unit for name, unit in keys.times.items()}
    unread = {*keys.id, *keys.source, *keys.target, *keys.label, *keys.categorical, *keys.ignore}
    columns = dict(table.columns)
    for name in (name for name in table.columns if name not in unread):
        unit = units.get(folded(name))
        if not (unit or (keys.zone and LOCAL in forms_in(columns[name]))):
            continue
        words = cells.as_plain_words(table, name, cells.gap_words(keys))
        words = _counted(table, name, words, unit) if unit else words
        words = _placed(words, keys.zone) if keys.zone and words.matching(r"\d:[\d:.]+$").any() else words
        columns[name] = words.names.take(pa.array(words.codes, mask=words.codes < 0)).cast(pa.string()).fill_null("")
    return table.with_columns(columns)
