"""Lists of users' names in messages."""

from collections.abc import Iterable


def some(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """The first few, and a count of the rest."""
    names = list(names)
    shown = ", ".join(f"{name!r:.60}" if quoted else name for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
