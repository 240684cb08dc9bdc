"""Cuts rows into groups whose figures can be handed on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

SMALLER = "(smaller groups)"
MOST_GROUPS = 24
_CALENDAR = 700_000
"""Days on either side of 1970 that a date can hold."""

Titled = tuple[str, np.ndarray]
"""A group's title, and its rows."""


@dataclass(frozen=True)
class Hiding:
    party: np.ndarray
    """The number of each row's."""
    least: int

    def __call__(self, rows: np.ndarray) -> bool:
        """A party can take its own rows out of a figure, so those of the others must be none or enough, too."""
        outside = len(rows) - np.bincount(self.party[rows])
        return len(rows) >= self.least and bool(np.all((outside == 0) | (outside >= self.least)))


def _members(codes: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = rows[np.argsort(codes[rows], kind="stable")]
    distinct, starts = np.unique(codes[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def by_name(names: np.ndarray, rows: np.ndarray, hides: Hiding) -> list[Titled]:
    """The largest first. The rest make one group, which grows until it hides its rows: the total would give it away."""
    titles, codes = np.unique(names, return_inverse=True)
    groups = sorted(_members(codes, rows), key=lambda group: -len(group[1]))
    shown = [(str(titles[code]), members) for code, members in groups[:MOST_GROUPS] if hides(members)]
    rest = np.setdiff1d(rows, np.concatenate([rows[:0], *(members for _, members in shown)]))
    while len(rest) and shown and not hides(rest):
        rest = np.append(rest, shown.pop()[1])
    return [*shown, (SMALLER, rest)] if len(rest) and hides(rest) else shown


def in_order(codes: np.ndarray, title: Callable[[int, int], str], rows: np.ndarray, hides: Hiding) -> list[Titled]:
    """Neighbouring groups join until they hide their rows.

    `title` takes the first code and the last of those that hide their rows by themselves: another may be one row's.
    """

    def titled(run: np.ndarray) -> str:
        named = [code for code, members in _members(codes, run) if hides(members)]
        if not named:
            return SMALLER
        is_all = (named[0], named[-1]) == (codes[run[0]], codes[run[-1]])
        return title(named[0], named[-1]) + ("" if is_all else ", with smaller groups")

    runs: list[np.ndarray] = []
    for _, members in _members(codes, rows):
        runs.append(np.append(runs.pop(), members) if runs and not hides(runs[-1]) else members)
    while len(runs) > 1 and not hides(runs[-1]):
        runs[-2:] = [np.concatenate(runs[-2:])]
    return [(titled(run), run) for run in runs if hides(run)]


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def calendar_steps(days: np.ndarray) -> tuple[np.ndarray, Callable[[int, int], str]]:
    """For `in_order`: days, months, quarters or years, whichever are the shortest of which there are few enough."""
    dates = np.floor(days.clip(-_CALENDAR, _CALENDAR)).astype("datetime64[D]")
    months = dates.astype("datetime64[M]").astype(int)
    steps: list[tuple[np.ndarray, Callable[[int], str]]] = [
        (dates.astype(int), lambda day: str(np.datetime64(int(day), "D"))),
        (months, lambda month: str(np.datetime64(int(month), "M"))),
        (months // 3, lambda quarter: f"{1970 + quarter // 4} Q{quarter % 4 + 1}"),
        (months // 12, lambda year: str(1970 + year)),
    ]
    codes, name = next((one for one in steps if len(np.unique(one[0])) <= MOST_GROUPS), steps[-1])
    return codes, lambda first, last: _span(name(first), name(last))


def number_steps(values: np.ndarray) -> tuple[np.ndarray, Callable[[int, int], str]]:
    """For `in_order`: each of a few values, or else ranges between round numbers."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= MOST_GROUPS:
        return codes, lambda first, last: _span(f"{distinct[first]:.12g}", f"{distinct[last]:.12g}")
    low, high = np.quantile(distinct, [0.02, 0.98])
    power = 10.0 ** math.floor(math.log10((high - low) / 12))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple * 12 >= high - low)
    ends = math.floor(low / step), math.floor(high / step)

    def title(first: int, last: int) -> str:
        start = f"from {first * step:.12g}" if first > ends[0] else ""
        end = f"under {(last + 1) * step:.12g}" if last < ends[1] else ""
        return " to ".join(filter(None, (start, end))) or "all"

    return np.floor(values / step).clip(*ends).astype(int), title
