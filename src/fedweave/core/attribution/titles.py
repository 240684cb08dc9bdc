"""Plain words for the inputs that fedweave derives from a graph."""

import re

_EDGES = {None: "edges", " in": "incoming edges", " out": "outgoing edges"}
_NEIGHBOURS = {None: "neighbours", " in": "senders", " out": "receivers"}
_STATISTICS = {
    "sum": "total",
    "mean": "mean",
    "least": "lowest",
    "most": "highest",
    "range": "range of",
    "deviation": "spread of",
    "mean rank": "mean rank of",
    "high end": "high end of",
    "low end": "low end of",
}
_SIDE = "(?P<side> in| out)?"
_STATISTIC = f"(?P<statistic>{'|'.join(_STATISTICS)}) of (?P<column>.*?)"
_COUNT = re.compile(f"derived: (?P<what>edges|neighbours){_SIDE}(?P<relation>, .*)?", re.DOTALL)
_SUMMARY = re.compile(f"derived: {_STATISTIC}{_SIDE}", re.DOTALL)
AGGREGATE = re.compile(f"{_STATISTIC} over (?P<group>(?:(?! over ).)*)", re.DOTALL)
OF_AN_END = re.compile(
    r"(?!.* of earlier edges )(?P<column>.*?)(?: in nodes\b.*)? of (?P<end>the (?:source|target|\w+ end))", re.DOTALL
)
_TWO_AWAY = re.compile("mean rank of (?P<column>.*) two edges away", re.DOTALL)


def plain(name: str) -> str:
    """The name of an input that fedweave derives. Any other stays as it is."""
    end = OF_AN_END.fullmatch(name)
    if end:
        return f"{plain(end['column'])} at {end['end']}"
    count = _COUNT.fullmatch(name)
    if count:
        things = _EDGES if count["what"] == "edges" else _NEIGHBOURS
        return f"number of {things[count['side']]}{count['relation'] or ''}"
    summary = _SUMMARY.fullmatch(name)
    if summary:
        return f"{_STATISTICS[summary['statistic']]} {summary['column']} of {_EDGES[summary['side']]}"
    aggregate = AGGREGATE.fullmatch(name)
    if aggregate:
        group = re.sub(r"neighbours( in| out)\b", lambda found: _NEIGHBOURS[found[1]], aggregate["group"])
        return f"{_STATISTICS[aggregate['statistic']]} {plain(aggregate['column'])} among its {group}"
    far = _TWO_AWAY.fullmatch(name)
    if far:
        return f"mean rank of {plain(far['column'])} two edges away"
    return name.removeprefix("derived: ")
