"""The scorecard, as a risk team expects it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedweave.report.panels import FeatureReport, Panel, Table
from fedweave.report.scope import details_by_party
from fedweave.report.sealed import vertical_report
from fedweave.store.result import Result

_SUSPICIOUS = 0.5
_MOST_BINS = 300


def _card(party: str, lines: list[dict[str, Any]]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    several = len({line["label_holder"] for line in lines}) > 1
    rows = [
        [
            (line["column"] or "Base") + (f", for {line['label_holder']}" if several else ""),
            line["bin"],
            *(shown(line[key], form) for key, form in (("rows", ","), ("woe", "+.2f"), ("iv", ".3f"))),
            shown(line["points"], "+.1f"),
        ]
        for line in lines[:_MOST_BINS]
    ]
    more = f": the first {_MOST_BINS} rows of its scorecard.csv" if len(lines) > _MOST_BINS else ""
    return Table(["Column", "Bin", "Training rows", "Weight of evidence", "IV", "Points"], rows, party + more)


def _scorecard(result: Result, cards: Mapping[str, list[dict[str, Any]]]) -> Panel:
    model = result.settings["model"]
    strong = dict.fromkeys(
        line["column"] for card in cards.values() for line in card if (line["iv"] or 0) > _SUSPICIOUS
    )
    warning = (
        f"The information value of {', '.join(strong)} is over {_SUSPICIOUS}. Make sure that no such column was "
        "recorded after the outcome."
    )
    return Panel(
        "The scorecard",
        [
            f"A row's points are the base plus those of its bin in each column. {model['base_points']:g} points mean "
            f"odds of {model['base_odds']:g} to 1 against the positive class, and every {model['points_to_double']:g} "
            f"more double those. Columns with an information value (IV) under {model['min_iv']:g} are not selected."
        ],
        callouts=[("caution", warning)] if strong else [],
        tables=[_card(party, lines) for party, lines in cards.items()],
        notes=["Each party keeps its own bins and points, in scorecard.csv. Across machines it sees no other's."],
    )


def describe(result: Result) -> FeatureReport:
    cards = details_by_party(result, "scorecard")
    return replace(vertical_report(result), panels=[_scorecard(result, cards)] if cards else [])
