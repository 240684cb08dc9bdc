"""Where the federated model is right and wrong, in classification and regression."""

from typing import Any

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.store.result import Result

_CLASSES_IN_A_TABLE = 8


def _ranking(curves: dict[str, Any]) -> list[Chart]:
    roc, precision = ({"federated": curves[name]} for name in ("roc", "precision_recall"))
    return [
        Chart("ROC curve", "share of the other rows flagged", "share of true cases found", roc, diagonal=True),
        Chart("Precision and recall", "share of true cases found", "share of flags that are right", precision),
    ]


def _confusion(names: list[str], counts: list[list[int]]) -> tuple[list[Table], list[Chart]]:
    rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
    table = Table(["True class", *(f"Predicted {name}" for name in names)], rows)
    found = [(index, row[index] / sum(row)) for index, row in enumerate(counts) if sum(row)]
    chart = Chart("By class", "true class", "share of its rows found", {"federated": found}, "bars", names)
    return [table] * (len(names) <= _CLASSES_IN_A_TABLE), [chart] * (len(names) > 2)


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


def panels(result: Result) -> Panels:
    details = result.details
    tables: list[Table] = []
    charts = _ranking(details["ranking"]) if "ranking" in details else []
    confusion = details.get("confusion")
    if confusion:
        tables, bars = _confusion(confusion["classes"], confusion["counts"])
        charts += bars
    if "labels" in details:
        table, chart = _labels(result, details["labels"])
        tables = [*tables, table]
        charts = [*charts, chart]
    charts += _fit(details["fit"]) if "fit" in details else []
    if tables or charts:
        yield Panel("Right and wrong", ["The federated model on the test rows."], tables=tables, charts=charts)
    if "alerts" in details:
        yield _alerts(details["alerts"])
