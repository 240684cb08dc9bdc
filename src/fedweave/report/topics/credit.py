"""What a risk team expects: ranking, lift, calibration and stability of the score, and the scorecard."""

from collections.abc import Mapping
from typing import Any

from fedweave.report.figures import format_metric
from fedweave.report.panels import Chart, Panel, Panels, Table, Tone
from fedweave.store.result import Result

_SHIFTING = 0.1
_SHIFTED = 0.25
_SUSPICIOUS = 0.5
_MOST_BINS = 300


def _risk(result: Result, found: Mapping[str, Any]) -> Panel:
    bands = found["bands"]
    test = result.test["federated"]
    index = found["stability"]
    numbers = [str(number + 1) for number in range(len(bands))]
    figures = [
        *([name.upper(), format_metric(name, test.get(name))] for name in ("auc", "ks")),
        ["Lift in the riskiest band", f"{bands[0]['lift']:.2f}"],
        ["Brier score", f"{found['brier']:.4f}"],
        ["Mean gap between predicted and observed", f"{found['calibration_error']:.1%}"],
        ["Stability index, training to test rows", f"{index:.3f}"],
    ]
    rows = [
        [
            number,
            f"{band['from']:.1%}",
            f"{band['rows']:,}",
            *(f"{band[key]:.1%}" for key in ("predicted", "observed")),
            f"{band['lift']:.2f}",
            f"{band['caught']:.1%}",
            f"{band['ks']:.3f}",
        ]
        for number, band in zip(numbers, bands, strict=True)
    ]
    titles = ["Band", "Score from", "Rows", "Predicted", "Observed", "Lift", "Cases found so far", "KS"]
    lift = {"federated": list(enumerate(band["lift"] for band in bands))}
    rates = {"federated": [(band["predicted"], band["observed"]) for band in bands]}
    shares = {f"{name} rows": list(enumerate(one, 1)) for name, one in found["shares"].items()}
    clear = index - 2 * len(bands) / sum(band["rows"] for band in bands)  # Less what chance could give.
    tone: Tone = "bad" if clear > _SHIFTED else "caution"
    return Panel(
        "The score as a measure of risk",
        [f"The test rows in tenths of their probability of class {result.positive}, the highest first."],
        callouts=[(tone, "The test rows score differently from the training rows.")] * (clear > _SHIFTING),
        tables=[Table(["Figure", "Test rows"], figures), Table(titles, rows)],
        charts=[
            Chart("Lift", "band", "rate of cases, against all rows", lift, "bars", numbers),
            Chart("Calibration", "predicted rate", "observed rate", rates, "points", diagonal=True),
            Chart("Score stability", "tenth of the training scores, the highest first", "share of the rows", shares),
        ],
        notes=[
            f"A population stability index under {_SHIFTING} is stable, and one over {_SHIFTED} a clear shift. Few "
            "rows raise it by chance. Each later prediction writes its own to stability.csv."
        ],
    )


def _card(party: str, lines: list[dict[str, Any]]) -> Table:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    several = len({line["label_holder"] for line in lines}) > 1
    rows = [
        [
            (line["column"] or "Base") + f", for {line['label_holder']}" * several,
            line["bin"],
            *(shown(line[key], form) for key, form in (("rows", ","), ("woe", "+.2f"), ("iv", ".3f"))),
            shown(line["points"], "+.1f"),
        ]
        for line in lines[:_MOST_BINS]
    ]
    more = f": the first {_MOST_BINS} rows of its scorecard.csv" * (len(lines) > _MOST_BINS)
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


def panels(result: Result) -> Panels:
    found = result.details.get("risk")
    if found:
        yield _risk(result, found)
    cards = {name: one.details["scorecard"] for name, one in result.parties.items() if "scorecard" in one.details}
    if cards:
        yield _scorecard(result, cards)
