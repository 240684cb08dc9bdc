"""Forecasts against the truth, and their errors by horizon and by sensor."""

from typing import Any

from fedweave.report.figures import counted, defined, format_metric, metric_title
from fedweave.report.findings import simpler_models
from fedweave.report.panels import Chart, FeatureReport, Panel, Panels, Table
from fedweave.report.scope import among_peers
from fedweave.store.result import ARMS, Result

_LAST_VALUE = "The last value"
_SENSORS_IN_A_TABLE = 250
_LINES = 5
_MOST_BARS = 8


def _title(model: str) -> str:
    return model.capitalize() if model in ARMS else model


def _examples(result: Result, details: dict[str, Any]) -> Panel:
    model = result.settings["model"]
    period = details["period"]
    text = (
        f"Each forecast reads {counted(model['history'], 'step')} and looks up to {model['horizon']:,} ahead. "
        f"The steps are {details['steps']}. "
        + (f"Their period is {period:,} steps." if period else "No period is used, so the seasonal mean is the mean.")
    )
    charts = [
        Chart(
            f"{one['sensor']}, with the {kind} error",
            "steps since {}".format(*details["plotted"]),
            f"{counted(model['horizon'], 'step')} ahead",
            {"Forecast": list(enumerate(one["forecast"])), "Truth": list(enumerate(one["truth"]))},
        )
        for kind, one in reversed(details.get("examples", {}).items())
        if details["plotted"]
    ]
    return Panel("Forecasts against the truth", [text], charts=charts)


def _by_horizon(result: Result, errors: dict[str, list[float | None]]) -> Panel:
    metric = result.metric
    horizons = range(1, len(errors["federated"]) + 1)
    rows = [[f"{ahead:,}", *(format_metric(metric, one[ahead - 1]) for one in errors.values())] for ahead in horizons]
    drawn = [model for model in errors if model != "pooled" or len(errors) <= _LINES]
    bars = len(horizons) <= _MOST_BARS
    points = {_title(model): list(enumerate(errors[model], 0 if bars else 1)) for model in drawn}
    chart = Chart(
        "Each model", "steps ahead", metric_title(metric), points, "bars" if bars else "lines", list(map(str, horizons))
    )
    return Panel("Error by horizon", tables=[Table(["Steps ahead", *map(_title, errors)], rows)], charts=[chart])


def _by_sensor(result: Result, sensors: list[str], errors: dict[str, list[Any]]) -> Panel:
    metric = result.metric
    own = errors["federated"]
    plain = errors[_LAST_VALUE]
    ranked = sorted((index for index, error in enumerate(own) if defined(error)), key=own.__getitem__, reverse=True)
    wins = sum(own[index] < plain[index] for index in ranked)
    text = f"The model beats the last value at {wins:,} of {counted(len(ranked), 'sensor')} with test readings."
    rows = [
        [sensors[index], *(format_metric(metric, one[index]) for one in errors.values())]
        for index in ranked[:_SENSORS_IN_A_TABLE]
    ]
    points = {"federated": [(plain[index], own[index]) for index in ranked]}
    title = metric_title(metric)
    chart = Chart("Each sensor", f"{title} of the last value", f"{title} of the model", points, "points", diagonal=True)
    notes = [f"The table has the {len(rows):,} worst sensors; result.json has all."] if len(rows) < len(ranked) else []
    return Panel(
        "Error by sensor", [text], tables=[Table(["Sensor", *map(_title, errors)], rows)], charts=[chart], notes=notes
    )


def _panels(result: Result) -> Panels:
    details = result.details.get("forecasts")
    if details:
        yield _examples(result, details)
        if "by_horizon" in details:
            yield _by_horizon(result, details["by_horizon"])
            yield _by_sensor(result, details["sensors"], details["by_sensor"])


def describe(result: Result) -> FeatureReport:
    receivers = "its neighbours" if among_peers(result) else "the coordinator and its neighbours"
    return FeatureReport(
        [*_panels(result)],
        caveats=[*simpler_models(result)],
        raw_data=f"Treat each sensor's readings as shared with {receivers}.",
        takes_epsilon=False,
    )
