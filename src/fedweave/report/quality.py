"""The sections on how good the model is, for any job that has their figures."""

from typing import Any

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.panels import Chart, Panel, Panels, Table, Tone
from fedweave.report.scope import judged
from fedweave.store.result import Result

_SHIFTING = 0.1
_SHIFTED = 0.25
_CLASSES_IN_A_TABLE = 8


def risk(result: Result) -> Panels:
    """What a risk team expects: ranking, lift, calibration and stability of the score."""
    found = result.details.get("risk")
    if not found:
        return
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
    yield Panel(
        "The score as a measure of risk",
        [f"The test rows in tenths of their probability of class {result.positive}, the highest first."],
        callouts=[(tone, "The test rows score differently from the training rows.")] if clear > _SHIFTING else [],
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


def _ranking(curves: dict[str, Any]) -> list[Chart]:
    roc = {"federated": curves["roc"]}
    precision = {"federated": curves["precision_recall"]}
    return [
        Chart("ROC curve", "share of the other rows flagged", "share of true cases found", roc, diagonal=True),
        Chart("Precision and recall", "share of true cases found", "share of flags that are right", precision),
    ]


def _confusion(names: list[str], counts: list[list[int]]) -> tuple[list[Table], list[Chart]]:
    rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
    table = Table(["True class", *(f"Predicted {name}" for name in names)], rows)
    found = [(index, row[index] / sum(row)) for index, row in enumerate(counts) if sum(row)]
    chart = Chart("By class", "true class", "share of its rows found", {"federated": found}, "bars", names)
    tables = [table] if len(names) <= _CLASSES_IN_A_TABLE else []
    charts = [chart] if len(names) > 2 else []
    return tables, charts


def _labels(result: Result, measured: list[dict[str, Any]]) -> tuple[Table, Chart]:
    names = list(result.settings.get("data", {}).get("label", ()))
    if len(names) != len(measured):
        names = [f"label {number}" for number in range(1, len(measured) + 1)]
    metrics = ("auc", "average_precision")
    rows = [
        [name, f"{one['rows']:,}", *(format_metric(metric, one[metric]) for metric in metrics)]
        for name, one in zip(names, measured, strict=True)
    ]
    bars = {"federated": [(index, one["auc"]) for index, one in enumerate(measured)]}
    table = Table(["Label", "Test rows", *map(metric_title, metrics)], rows)
    return table, Chart("By label", "label", "AUC", bars, "bars", names)


def _fit(fit: dict[str, Any]) -> list[Chart]:
    means = {"federated": fit["means"]}
    errors = {"federated": fit["errors"]}
    return [
        Chart(
            "Truth against prediction", "a group's mean prediction", "its mean label", means, "points", diagonal=True
        ),
        Chart("Sizes of the errors", "share of rows with a smaller error", "error", errors),
    ]


def _alerts(alerts: dict[str, Any]) -> Panel:
    metrics = ("precision_at_budget", "recall_at_budget")
    rows = [
        [f"{100 * one['share']:g}%", *(format_metric(metric, one[metric]) for metric in metrics)]
        for one in alerts["budgets"]
    ]
    text = (
        f"If only the rows most likely to be of class {alerts['class']} are looked into, this is what they hold. "
        f"The alert metrics elsewhere on this page are at {100 * alerts['budget']:g}% of the rows "
        "(report.alert_budget)."
    )
    return Panel("Alerts", [text], tables=[Table(["Rows looked into", *map(metric_title, metrics)], rows)])


def errors(result: Result) -> Panels:
    """Where the federated model is right and wrong, in classification and regression."""
    details = result.details
    tables: list[Table] = []
    charts = _ranking(details["ranking"]) if "ranking" in details else []
    confusion = details.get("confusion")
    if confusion:
        tables, bars = _confusion(confusion["classes"], confusion["counts"])
        charts += bars
    if "labels" in details:
        table, chart = _labels(result, details["labels"])
        tables.append(table)
        charts.append(chart)
    charts += _fit(details["fit"]) if "fit" in details else []
    if tables or charts:
        yield Panel("Right and wrong", ["The federated model on the test rows."], tables=tables, charts=charts)
    if "alerts" in details:
        yield _alerts(details["alerts"])


def variants(result: Result) -> Panels:
    """Other models that a run came by, beside the one that it kept."""
    result = judged(result)
    if result.variants:
        kept = result.test["federated"]
        models = {"The model that was kept": kept, **result.variants}
        rows = [[name, *(format_metric(metric, test.get(metric)) for metric in kept)] for name, test in models.items()]
        table = Table(["Model", *map(metric_title, kept)], rows)
        yield Panel(
            "Other models of this run", ["All are measured on the same test rows, as the headline is."], tables=[table]
        )
