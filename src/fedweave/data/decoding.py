"""From a file's bytes to its text."""

import io
import zlib
from pathlib import Path

import charset_normalizer

from fedweave.data import limits
from fedweave.data.limits import refuse_large, unpacked
from fedweave.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "gb18030"]
"""The library accepts sound UTF-8 at once only if it may also try ASCII."""
REMEDY = 'save the file as UTF-8, or name its data.encoding, such as "cp1252", "utf-16" or "gb18030"'


def encoding_of(path: Path) -> str:
    """Going by the start of the file."""
    with unpacked(path) as file:
        sample = file.read(limits.HEADER_BYTES)
    if len(sample) == limits.HEADER_BYTES:
        # An even length at the end of a line cuts no character in two.
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        sample = sample[: end - end % 2]
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise InputError(f"{path}: not text in a known encoding; {REMEDY}")
    return "utf-8" if match.encoding == "ascii" else match.encoding.replace("_", "-")


def read_text(path: Path, encoding: str | None, most_bytes: int | None = None) -> str:
    """The whole file, with no byte-order mark, and with each line ending in a line feed."""
    try:
        refuse_large(path, most_bytes)
        encoding = encoding or encoding_of(path)
        with unpacked(path) as file:
            return io.TextIOWrapper(file, encoding).read().lstrip("\ufeff")
    except UnicodeError:
        raise InputError(f"{path}: not {encoding} text; {REMEDY}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error!s:.200}); check the file, or export it again") from None
