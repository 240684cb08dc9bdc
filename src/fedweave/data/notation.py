"""Numbers and dates as people and spreadsheets write them, rewritten as plain numerals and ISO dates.

What is ambiguous is settled by the job, else by the rest of its column, else by the rest of its file. Failing those
it is left as it is, to be refused where a number is needed.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_FIGURE = re.compile(r"\s*[(+\-\u2212$€£¥]{0,3} ?\.?\d([\d.,:/'\s+\-]|(?<=\d)[TeE](?=[\d+\-]))*[Z%$€£¥)]?\s*")
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_CURRENCY = r"(?:US|CA|AU|HK|R)?\$|[€£¥￥₹₩₽元]|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
DRESSED = (
    rf"^(?P<open>\(?)(?P<sign>[+\-\x{{2212}}]?){_SPACE}?(?P<before>{_CURRENCY}|){_SPACE}*(?P<inner>[\-\x{{2212}}]?)"
    rf"(?P<digits>[.,]?\d(?:(?:[\d.,'\x{{2019}}]|{_SPACE})*[\d.,])?)(?P<power>(?:[eE][+-]?\d+)?)"
    rf"{_SPACE}?(?P<after>%|{_CURRENCY}|)(?P<close>[)\-]?)$"
)
_WITH_MARK = r"^(\d*|[1-9]\d{{0,2}}([{0} ]\d{{3}})+|[1-9]\d?({0}\d\d)+{0}\d{{3}})({1}\d*)?$"
_WITH_POINT = _WITH_MARK.format(",", r"\.")
_WITH_COMMA = _WITH_MARK.format(r"\.", ",")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LONG_MONTHS = "january february march april june july august september october november december"
_MONTH = rf"(?i:{'|'.join(_MONTHS)})[a-zA-Z]*\.?"
_WHOLE_MONTH = rf"(?i:{'|'.join([*_MONTHS, 'sept', *_LONG_MONTHS.split()])})\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}年\d\d?月\d\d?日|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?\.?[- ]?{_MONTH},?[- ]?\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}}"
    rf"|{_WHOLE_MONTH}[- /]\d{{4}}|{_WHOLE_MONTH}-\d\d|\d{{4}}[- ]{_WHOLE_MONTH}|\d{{4}}年\d\d?月"
)
_YEAR_FIRST = r"^((?:19|20)\d\d)[-/](0[1-9]|1[0-2])$"
_MONTH_FIRST = r"^(0?[1-9]|1[0-2])[-/]((?:19|20)\d\d)$"
ANY_DATE = rf"^({_DAY})([T ,]+\d\d?:.*)?$"
_MOMENT = re.compile(rf"({_DAY})(?:[T ,]+(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([AaPp])[Mm])? ?(Z|UTC|[+-][\d:]+)?)?")
_EITHER_ORDER = r"^(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]\d{4}"


@dataclass(frozen=True)
class Notation:
    """As the keys of `[data]` by the same names."""

    decimal: str | None = None
    dates: str | None = None


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.fill_null(pc.match_substring_regex(texts, pattern), False).to_numpy(zero_copy_only=False)


def is_figure(text: str) -> bool:
    """Whether a cell is, at a glance, a number or a date in digits."""
    return len(text) < 60 and bool(_FIGURE.fullmatch(text))


def _pieces(texts: pa.Array) -> tuple[dict[str, pa.Array], np.ndarray, np.ndarray]:
    """Of each text as a number, and masks of those that are one with a decimal point, and with a decimal comma."""
    found = pc.extract_regex(texts.cast(pa.string()), DRESSED)
    pieces = dict(zip((field.name for field in found.type), found.flatten(), strict=True))
    digits = pc.replace_substring_regex(pieces["digits"], rf"{_SPACE}|['\x{{2019}}]", " ")
    pieces["digits"] = digits
    whole = matching(pieces["open"], r"\(") == matching(pieces["close"], r"\)")
    return pieces, whole & matching(digits, _WITH_POINT), whole & matching(digits, _WITH_COMMA)


def is_amount(texts: pa.Array) -> np.ndarray:
    """Whether each text is one number, in any notation."""
    _, point, comma = _pieces(texts)
    return point | comma


def _commoner(first: str, for_first: int, second: str, for_second: int) -> str | None:
    return first if for_first > for_second else second if for_second > for_first else None


def _order_in(texts: pa.Array) -> set[str]:
    """Those that some of these dates need."""
    first, second = (
        part.drop_null().cast(pa.int8()).to_numpy() for part in pc.extract_regex(texts, _EITHER_ORDER).flatten()
    )
    return {order for order, part in (("day-first", first), ("month-first", second)) if (part > 12).any()}


def notation_in(columns: Sequence[pa.Array]) -> Notation:
    """What the first rows of a file's columns show beyond doubt."""
    marks = set()
    orders = set()
    for texts in (pc.utf8_trim_whitespace(column).unique() for column in columns):
        if matching(texts, r"\d[.,/]\d|^\d\d?-").any():
            _, point, comma = _pieces(texts)
            if 2 * np.sum(point | comma) > len(texts):
                marks |= {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
            orders |= _order_in(texts)
    return Notation(*(found.pop() if len(found) == 1 else None for found in (marks, orders)))


def doubtful_point(texts: pa.Array) -> tuple[str, bool] | None:
    """A number such as 1.500, if every point in these cells could part thousands, and whether they likely do.

    No program writes decimals with a needless zero beside whole numbers without any.
    """
    pointed = texts.filter(matching(texts, r"\d\.\d"))
    if not len(pointed) or not matching(pointed, r"^\D*[1-9]\d{0,2}\.\d{3}\D*$").all():
        return None
    is_likely = matching(pointed, r"0\D*$").any() and matching(texts, r"^\D*[1-9]\d{0,2}\D*$").any()
    return pointed[0].as_py().strip(), bool(is_likely)


def _numerals(texts: pa.Array, given: Notation, usual: Notation) -> pa.Array:
    pieces, point, comma = _pieces(texts)
    shown = _commoner(".", np.sum(point & ~comma), ",", np.sum(comma & ~point))
    mark = shown or given.decimal or usual.decimal
    plain = point & comma & ~matching(texts, "[.,]") if mark is None else point if mark == "." else comma
    units = pc.binary_join_element_wise(pieces["before"], pieces["after"], "")
    percent = matching(units, "%")
    # 5 beside 7% may be 5% or 500%, and dollars beside euros do not compare.
    if len(set(units.unique().to_pylist()) - {"", None}) > 1 or (
        percent.any() and (~percent & matching(pieces["digits"], "[1-9]")).any()
    ):
        plain = plain & matching(units, "^$")
    digits = pc.replace_substring_regex(pieces["digits"], "[. ]" if mark == "," else "[, ]", "")
    signs = pc.binary_join_element_wise(*(pieces[name] for name in ("sign", "inner", "close")), "")
    sign = pa.array(np.where(matching(signs, r"[\-\x{2212})]"), "-", ""), pa.string())
    numerals = pc.binary_join_element_wise(
        sign,
        pc.replace_substring(digits, ",", "."),
        pieces["power"],
        pa.array(np.where(percent, "e-2", ""), pa.string()),
        "",
    )
    return pc.if_else(plain, numerals.cast(texts.type), texts)


def _iso(text: str, order: str | None, *, is_given: bool) -> str:
    found = _MOMENT.fullmatch(text)
    if not found:
        return text
    date, hour, rest, half, zone = found.groups()
    parts = re.findall(r"\d+", date)
    named = re.search(_MONTH, date)
    if named:
        day, year = parts if len(parts) > 1 else ("1", *parts)
        month = str(_MONTHS.index(named[0][:3].lower()) + 1)
    elif len(parts[0]) == 4:
        year, month, day = (*parts, "1")[:3]
    else:
        order = order or ("day-first" if "." in date else None)
        if not ((order or int(parts[0]) == int(parts[1])) and (is_given or len(parts[2]) == 4)):
            return text
        day, month = parts[:2] if order == "day-first" else parts[1::-1]
        year = parts[2]
    year = year if len(year) == 4 else ("19" if year >= "50" else "20") + year
    if half and hour:
        hour = str(int(hour) % 12 + (12 if half in "Pp" else 0))
    time = f" {hour:0>2}{rest}{'Z' if zone == 'UTC' else zone or ''}" if hour else ""
    return f"{year}-{month:0>2}-{day:0>2}{time}"


def plainly(texts: pa.Array, given: Notation, usual: Notation) -> pa.Array:
    """The distinct cells of one column of one file, of which `usual` is the notation."""
    if not len(texts):
        return texts
    if not pc.all(pc.string_is_ascii(texts)).as_py() and matching(texts, r"[\x{ff10}-\x{ff19}]").any():
        texts = pa.array([unicodedata.normalize("NFKC", text) for text in texts.to_pylist()], texts.type)
    # 2013-14 is a season, so such cells are months only if all can be.
    for pattern, day in ((_YEAR_FIRST, r"\1-\2-1"), (_MONTH_FIRST, r"\2-\1-1")):
        if matching(texts[:1], pattern).all() and matching(texts, pattern).all():
            texts = pc.replace_substring_regex(texts, pattern, day)
    dates = matching(texts, ANY_DATE)
    if dates.any() and not matching(texts, r"^\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+Z?)?$")[dates].all():
        shown = _order_in(texts)
        order = given.dates or (shown.pop() if len(shown) == 1 else None if shown else usual.dates)
        return pa.array([_iso(text, order, is_given=bool(given.dates)) for text in texts.to_pylist()], texts.type)
    return _numerals(texts, given, usual)
