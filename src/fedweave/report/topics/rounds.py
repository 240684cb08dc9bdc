"""What the rounds cost: quality against time and against bytes, and whose updates were used."""

from fedweave.report.figures import format_bytes, format_seconds, metric_title
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.store.result import Result

_PARTIES_IN_A_TABLE = 20


def _who(result: Result, updates: dict[str, int]) -> tuple[list[Table], list[str]]:
    if len(set(updates.values())) == 1:
        return [], []
    if len(updates) > _PARTIES_IN_A_TABLE:
        return [], [f"Between {min(updates.values())} and {max(updates.values())} updates of each party were used."]
    rows = [[name, f"{count:,}", f"{result.missed_rounds.get(name, 0):,}"] for name, count in updates.items()]
    return [Table(["Party", "Updates used", "Late or absent"], rows)], []


def panels(result: Result) -> Panels:
    course = result.details.get("rounds")
    if not course:
        return
    simulated = any(value is not None for value in result.settings.get("simulation", {}).values())
    uploaded, downloaded, seconds = (course[name][-1] for name in ("uploaded", "downloaded", "seconds"))
    text = f"In the rounds the parties uploaded {format_bytes(uploaded)} and downloaded {format_bytes(downloaded)}."
    if seconds:
        text += f" That took {format_seconds(seconds)}{' on the simulated clock' if simulated else ''}."
    quality = f"validation {metric_title(result.metric)}"
    charts = []
    if seconds:
        points = list(zip(course["seconds"], course["metric"], strict=True))
        unit = "simulated seconds" if simulated else "seconds"
        charts.append(Chart("Quality against time", unit, quality, {"federated": points}))
    points = [(count / 1e6, metric) for count, metric in zip(course["uploaded"], course["metric"], strict=True)]
    charts.append(Chart("Quality against bytes", "MB uploaded by all parties", quality, {"federated": points}))
    tables, notes = _who(result, course["updates"])
    drawn = [chart for chart in charts if chart.drawn()]
    yield Panel("Time and traffic", [text], tables=tables, charts=drawn, notes=notes)
