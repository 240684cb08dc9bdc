"""The encoding of a text file that names none."""

import codecs
import re

_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_BEYOND_ASCII = re.compile(r"([A-Za-z]?)([^\x00-\x7f]+)(?=([A-Za-z]?))")


def wide_encoding(start: bytes) -> str | None:
    """By a byte-order mark, or by the zero bytes of a header in plain letters."""
    marked = next((name for name, marks in _MARKS.items() if start.startswith(marks)), None)
    if marked:
        return marked
    return next(
        (
            name
            for name, pattern in (("utf-16-le", b"(.\0){2}"), ("utf-16-be", b"(\0.){2}"))
            if re.match(pattern, start) and b"\0\0" not in start[:4]
        ),
        None,
    )


def _is_western(text: str) -> bool:
    """Accents stand beside plain letters, and signs such as the euro's stand alone."""
    runs = [
        len(run := found[2].replace("\xa0", "")) <= 1
        or (len(run) <= 3 and run.isalpha() and bool(found[1] or found[3]))
        for found in _BEYOND_ASCII.finditer(text)
    ]
    return sum(runs) >= 0.9 * len(runs)


def _is_chinese(text: str) -> bool:
    """Western bytes that happen to pair up give rare characters, which GB2312 lacks."""
    beyond = [character for character in text if not character.isascii()]
    common = [one for one in beyond if one.encode("gb2312", "ignore") or ord(one) < 0x250 or one == "€"]
    return len(common) >= 0.9 * len(beyond)


def legacy_encoding(lines: bytes) -> str | None:
    """Windows-1252 or GB18030, if these lines read well in just one of them.

    General detectors need prose. On a few accented cells they take one for the other, or reject both.
    """
    fitting = []
    for name, reads_well in (("cp1252", _is_western), ("gb18030", _is_chinese)):
        try:
            fitting += [name] * reads_well(lines.decode(name))
        except UnicodeError:
            continue
    return fitting[0] if len(fitting) == 1 else None
