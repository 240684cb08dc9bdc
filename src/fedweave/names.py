"""Names that users write: matching their spellings, and listing them in messages."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

Value = TypeVar("Value")

COORDINATOR = "coordinator"
"""The name of the role that sums, which no party may take."""


def some(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """The first few, and a count of the rest."""
    names = list(names)
    shown = ", ".join(f"{name!r:.60}" if quoted else name for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def folded(name: str) -> str:
    """Equal for the spellings of one column's name, such as `Account ID` and `account_id`."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    return "_".join((plain.lstrip("#") or plain).split())


def value_key(word: str) -> str:
    """Equal for the spellings of one category or class: `Late`, `LATE` and `late.`, or `3` and `3.0`.

    A single letter keeps its case, which may be all that tells it from another.
    """
    plain = " ".join(unicodedata.normalize("NFKC", word).split())
    if re.fullmatch(r"[+-]?\d+\.0*", plain):
        return plain.partition(".")[0].removeprefix("+")
    plain = re.sub(r"(?<=\w)\.$", "", plain)
    return plain.casefold() if len(plain) > 1 else plain


def spelt_once(words: Iterable[str]) -> list[str]:
    """Sorted, and each value in one spelling: the shortest, else the commonest."""
    counts = Counter(words)
    worst_first = sorted(counts, key=lambda word: (len(word), -counts[word], word.isupper(), word), reverse=True)
    return sorted({value_key(word): word for word in worst_first}.values())


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted so that their spelling makes no difference."""
    return sorted(names, key=lambda name: (folded(name), name))


def respelt(names: Iterable[str], usual: Iterable[str]) -> dict[str, str]:
    """For each name, its `usual` spelling. Names that differ in nothing but spelling keep theirs."""
    names = list(names)
    usual = list(usual)
    counts = Counter(map(folded, names))
    exact = set(usual)
    spellings = {folded(name): name for name in reversed(usual)}
    return {
        name: name if name in exact or counts[folded(name)] > 1 else spellings.get(folded(name), name) for name in names
    }


class ByName(dict[str, Value]):
    """Columns by name. One that is not there as spelt is looked for under other spellings."""

    _folded: dict[str, str] = {}
    _size = 0

    def spelling(self, name: object) -> object:
        if not isinstance(name, str) or super().__contains__(name):
            return name
        if self._size != len(self):
            counts = Counter(map(folded, self))
            self._folded = {folded(one): one for one in self if counts[folded(one)] == 1}
            self._size = len(self)
        return self._folded.get(folded(name), name)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self.spelling(name))

    def __missing__(self, name: str) -> Value:
        if name not in self:
            raise KeyError(name)
        return self[str(self.spelling(name))]


def name_problem(name: str) -> str | None:
    """Why this text cannot name a party, if so. A party's name is also that of its folder."""
    if name.casefold() == COORDINATOR:
        return "is the name of the role that sums the updates"
    if not 0 < len(name.encode(errors="replace")) <= 200 or name != name.strip() or name.startswith("."):
        return "must be 1 to 200 bytes long, and neither start with a dot nor start or end with a space"
    if any(character in "/\\" or not character.isprintable() for character in name):
        return "must hold no slash and no control character, since it also names a folder"
    if sys.platform == "win32" and re.search(r'(?i)[<>:"|?*]|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', name):
        return "cannot name a folder on Windows"
    return None
