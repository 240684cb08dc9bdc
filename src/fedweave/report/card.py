"""The model card: one section with what a validator files."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.data.drift import DRIFTED
from fedweave.report import scope
from fedweave.report.figures import counted, format_metric, listed, metric_in_prose, metric_title, significant
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.report.privacy import kind_totals
from fedweave.store.card import Group, ModelCard
from fedweave.store.result import Result

_SETTINGS = {
    "model": "depth leaf_rows bins l2 monotone scorecard hidden layers",
    "training": "rounds learning_rate patience class_weight",
    "data": "sample_weight as_of window time val_from test_from",
    "privacy": "min_count unit epsilon",
    "report": "alert_budget",
}
_OF_TREES = ("depth", "leaf_rows", "bins", "l2", "monotone", "scorecard")
_OUTCOMES = {
    "rate": ("Observed rate", "Mean score"),
    "number": ("Mean label", "Mean prediction"),
    "accuracy": ("Right", "Mean confidence"),
}
_INPUTS = {
    "contribution": "Share of the contributions to the scores",
    "alerts": "Share of the alerts that it is a reason for",
}
_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}


def _settings(result: Result) -> Iterator[str]:
    model = result.settings.get("model", {})
    is_network = not any(model.get(key) for key in _OF_TREES)
    for table, keys in _SETTINGS.items():
        given: dict[str, Any] = result.settings.get(table, {})
        for key in keys.split():
            if given.get(key) and (is_network or key not in ("hidden", "layers")):
                yield f"{table}.{key} = {json.dumps(given[key], ensure_ascii=False)}"


def _purpose(result: Result) -> Table:
    data = result.settings.get("data", {})
    label = listed(data.get("label", ()))
    curve = result.curves.get("federated")
    rows = [
        ["Predicts", f"whether {label} is {result.positive}" if result.positive else label],
        ["Task", f"{result.task.replace('-', ' ')}, {result.settings.get('setting', 'horizontal')}"],
        ["Model", result.model + (f", as after round {curve.best_round}" if curve else "")],
        [
            "Version",
            f"{result.model_version}, made by fedweave {result.version} with seed {result.settings.get('seed')}",
        ],
        ["Trained by", listed(scope.members(result), 20)],
        ["Chosen by", f"validation {'loss' if curve and curve.by_loss else metric_in_prose(result.metric)}"],
        ["Main settings", "; ".join(_settings(result))],
        ["Columns left out", listed(data["ignore"], 20) if data.get("ignore") else "none"],
    ]
    return Table(["Item", "This model"], rows, "The model", figures=False)


def _data(result: Result, card: ModelCard) -> Iterator[Table]:
    copies = result.headline.parties if result.headline else {}
    rows = []
    for name, own in card.parties.items():
        counts = result.parties[name].counts
        numbers = [counts.nodes, counts.train, counts.val, counts.test, own.unlabelled, own.unscored]
        numbers.append(copies[name].copies if name in copies else 0)
        rows.append([name, *(f"{number:,}" for number in numbers)])
    titles = ["Party", result.unit.capitalize(), *_SPLITS.values(), "No label", "No score", "Test copies"]
    if rows:
        yield Table(titles, rows, "Data and exclusions")


def _mean(card: ModelCard, value: float | None) -> str:
    if value is None:
        return ""
    return significant(value, 4) if card.outcome == "number" else f"{value:.1%}"


def _figures(result: Result, card: ModelCard, title: str, first: str, groups: Sequence[Group]) -> Iterator[Table]:
    if not groups:
        return
    wanted = (result.metric, "average_precision", "recall_at_budget", "macro_f1", "mae")
    metrics = [name for name in dict.fromkeys(wanted) if name in groups[0].metrics][:3]
    columns = {
        first: [_SPLITS[one.split] if groups is card.splits else one.title for one in groups],
        "Rows": [f"{one.rows:,}" for one in groups],
    }
    if groups is card.periods:
        columns = {first: columns[first], "Split": [_SPLITS[one.split] for one in groups]} | columns
    if card.outcome:
        observed, predicted = _OUTCOMES[card.outcome]
        columns[observed] = [_mean(card, one.observed) for one in groups]
        columns[predicted] = [_mean(card, one.predicted) for one in groups]
    columns |= {metric_title(name): [format_metric(name, one.metrics[name]) for one in groups] for name in metrics}
    if any(one.covered is not None for one in groups):
        columns["In interval"] = ["" if one.covered is None else f"{one.covered:.1%}" for one in groups]
    if groups is card.splits or groups is card.periods:
        columns["Score stability"] = ["" if one.stability is None else f"{one.stability:.3f}" for one in groups]
    yield Table(list(columns), list(zip(*columns.values(), strict=True)), title)


def _intervals(result: Result, card: ModelCard) -> Iterator[Table]:
    rows = [
        [name, column, "too few validation rows" if width is None else f"± {significant(width, 2)}"]
        for name, own in card.parties.items()
        for column, width in own.half_widths.items()
    ]
    if rows:
        coverage = result.settings["report"]["coverage"]
        yield Table(["Party", "Column", "Interval"], rows, f"Intervals, to hold {100 * coverage:g}% of the labels")


def _inputs(card: ModelCard) -> Iterator[Table]:
    if card.inputs_by:
        rows = [[one.title, f"{one.weight:.1%}"] for one in card.inputs]
        yield Table(["Input", _INPUTS[card.inputs_by]], rows, f"Leading inputs of {card.inputs_of or 'the model'}")
    if card.drift:
        rows = [[one.title, f"{one.weight:.2f}"] for one in card.drift]
        yield Table(["Input", "Stability index beyond chance, training to test rows"], rows, "The least stable inputs")


def _disclosures(result: Result) -> Table:
    rows = [[total.kind, MEANING[Kind(total.kind)]] for total in kind_totals(result) if total.kind in set(Kind)]
    return Table(
        ["Kind", "What its receiver learns"], [["In all", result.statement], *rows], "Disclosures", figures=False
    )


def _notes(result: Result, card: ModelCard) -> Iterator[str]:
    if result.scope == "coordinator":
        yield "Figures by period and by group stay at the sites, in the model card of each one's own report."
    if not card.splits:
        return
    least = result.settings.get("privacy", {}).get("min_count")
    yield (
        f"The figures are of the labelled rows of {listed(card.measured_at)}, in one list. A group has {least} rows "
        "or more, and none or that many outside each party (privacy.min_count). Smaller groups are joined."
    )
    yield "Training rows flatter a model, and validation rows have chosen it. Only test rows measure it."
    yield (
        "Stability is the population stability index against the training rows: under 0.1 is stable, and over "
        f"{DRIFTED} a clear shift. Few rows raise that of the scores by chance."
        + ("" if card.drift else " No input has shifted by more than chance would give.")
    )
    if not card.inputs_by:
        yield "This model shows no input's contribution. With report.alert_budget, the card counts the alerts' reasons."
    if not card.groups:
        yield "report.by names a column by which the test rows are measured apart."


def panels(result: Result) -> Panels:
    card = result.card
    if card is None:
        return
    column = result.settings.get("report", {}).get("by") or ""
    tables = [
        _purpose(result),
        *_data(result, card),
        *_figures(result, card, "By split", "Split", card.splits),
        *_figures(result, card, "By period", "Period", card.periods),
        *_figures(result, card, f"Test rows by {column}", "Group", card.groups),
        *_figures(result, card, "Calibration of the test rows", "Band of scores, the lowest first", card.calibration),
        *_intervals(result, card),
        *_inputs(card),
        _disclosures(result),
    ]
    points = {"federated": [(one.predicted, one.observed) for one in card.calibration]}
    charts = []
    if card.outcome and len(card.calibration) > 2 and "risk" not in result.details and "fit" not in result.details:
        observed, predicted = _OUTCOMES[card.outcome]
        charts = [Chart("Calibration", predicted.lower(), observed.lower(), points, "points", diagonal=True)]
    alerts = sum(own.alerts or 0 for own in card.parties.values())
    queued = [f"The queues in alerts.csv hold {counted(alerts, 'alert')}."] if alerts else []
    text = "What the model is, what it was trained on, how it does, and what its training showed to others."
    yield Panel(
        "Model card", [" ".join([text, *queued])], tables=tables, charts=charts, notes=list(_notes(result, card))
    )
