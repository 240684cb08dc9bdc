"""A sweep as one HTML page: each setting's mean and spread, and quality against settings and leakage."""

from collections.abc import Iterator, Sequence
from typing import Any

from fedweave.report.figures import counted, format_bytes, format_gap, format_metric, metric_in_prose, significant
from fedweave.report.page import environment, stylesheet
from fedweave.report.panels import Chart, Panel, Panels, Table, Tone
from fedweave.store.sweep import BASELINES, Point, Spread, Sweep, show_settings, show_value

_MOST_SERIES = 5
_ABOUT_ATTACKS = (
    "Each attack's figure is the highest that any role reached against any party, and higher is worse. "
    "A failed attack proves nothing: a better one may succeed."
)


def _plus_minus(metric: str, spread: Spread | None) -> str:
    if spread is None:
        return "none"
    deviation = "" if spread.deviation is None else f" ± {format_gap(metric, spread.deviation, unit=False)}"
    return format_metric(metric, spread.mean) + deviation


def _names(sweep: Sweep, prefix: str) -> list[str]:
    return list(dict.fromkeys(name for point in sweep.points for name in point.figures if name.startswith(prefix)))


def _mean(point: Point, name: str) -> float | None:
    return point.figures[name].mean if name in point.figures else None


def _test(sweep: Sweep) -> str:
    """The name of the test figure."""
    return "headline" if sweep.has_headline else f"test {sweep.metric}"


def overview(sweep: Sweep) -> Table:
    metric = sweep.metric or ""
    epsilons = _names(sweep, "epsilon ")
    baselines = [arm for arm in BASELINES if any(arm in point.figures for point in sweep.points)]
    rows = []
    for index, point in enumerate(sweep.points):
        sent = _mean(point, "bytes sent")
        spent = (_mean(point, name) for name in epsilons)
        rows.append(
            [
                show_settings(point.settings) + (" (chosen)" if index == sweep.selected else ""),
                str(sum(not one.error for one in point.runs)),
                *(_plus_minus(metric, point.figures.get(name)) for name in ("validation", _test(sweep), *baselines)),
                *("none" if epsilon is None else significant(epsilon, 3) for epsilon in spent),
                "none" if sent is None else format_bytes(round(sent)),
            ]
        )
    titles = ("settings", "runs", "validation", "test", *baselines, *epsilons, "sent")
    return Table(list(map(str.capitalize, titles)), rows)


def verdict(sweep: Sweep) -> str:
    if not sweep.complete:
        return "The sweep has not finished, so nothing is chosen yet. Go on with --resume."
    if sweep.selected is None or sweep.metric is None:
        return "Nothing is chosen, since no setting has a validation figure for every seed."
    point = sweep.points[sweep.selected]
    test = _plus_minus(sweep.metric, point.figures.get(_test(sweep)))
    return (
        f"Best on validation rows: {show_settings(point.settings)}. "
        f"Its test {metric_in_prose(sweep.metric)} is {test} over {counted(len(sweep.seeds), 'seed')}."
    )


def _chart(sweep: Sweep, title: str, series: dict[str, list[tuple[Any, Point]]], **form: Any) -> Chart:
    """The test metric of points, each at its x."""
    test = _test(sweep)
    found = {
        name: [(x, one.figures[test]) for x, one in pairs if test in one.figures] for name, pairs in series.items()
    }
    means = {name: [(x, spread.mean) for x, spread in pairs] for name, pairs in found.items()}
    spreads = {name: [spread.deviation for _, spread in pairs] for name, pairs in found.items()}
    across = form.pop("across", title)
    return Chart(title, across, f"test {metric_in_prose(sweep.metric or '')}", means, spreads=spreads, **form)


def _best(sweep: Sweep, points: Sequence[Point]) -> list[Point]:
    sign = 1 if sweep.higher_is_better else -1
    ranked = [one for one in points if "validation" in one.figures]
    return [max(ranked, key=lambda point: sign * point.figures["validation"].mean)] if ranked else []


def _against_setting(sweep: Sweep, key: str) -> Chart:
    values = sweep.grid[key]
    numeric = all(type(value) in (int, float) for value in values)
    places = sorted(zip(values, values, strict=True)) if numeric else list(enumerate(values))
    series: dict[str, list[tuple[Any, Point]]] = {}
    few = len(sweep.points) <= _MOST_SERIES * len(values)
    for x, value in places:
        points = [point for point in sweep.points if point.settings[key] == value]
        for point in points if few else _best(sweep, points):
            others = {other: one for other, one in point.settings.items() if other != key}
            series.setdefault(show_settings(others) if few else "the best on validation rows", []).append((x, point))
    title = key if few else f"{key}, with the other settings that are best on validation rows"
    form = {"form": "lines"} if numeric else {"form": "bars", "x_names": list(map(show_value, values))}
    return _chart(sweep, title, series, across=key, **form)


def _against_figure(sweep: Sweep, name: str, title: str, across: str) -> Chart:
    placed = [(_mean(point, name), point) for point in sweep.points if name in point.figures]
    series = {show_settings(point.settings): [(x, point)] for x, point in placed}
    return _chart(sweep, title, series if len(series) <= _MOST_SERIES else {"": placed}, form="points", across=across)


def _attack_tables(sweep: Sweep) -> Iterator[Table]:
    for name in _names(sweep, "attack "):
        both = name, name.replace("attack", "baseline", 1)  # Like AUC, each is at most 1.
        rows = [
            [show_settings(point.settings), *(_plus_minus("auc", point.figures.get(one)) for one in both)]
            for point in sweep.points
        ]
        yield Table(["Settings", "With the messages", "Without them"], rows, name.removeprefix("attack "))


def _panels(sweep: Sweep) -> Panels:
    told: list[tuple[Tone, str]] = [("caution" if sweep.selected is None else "good", verdict(sweep))]
    told += [("caution", f"{text[:1].upper()}{text[1:]}.") for text in sweep.warnings]
    notes = [
        "Figures are the mean and the standard deviation over the seeds.",
        "The test figure is each run's headline, which ranks rows within each party. Validation ranks all as one.",
        "Only validation rows choose. To pick another setting by its test figure would overstate it.",
    ]
    yield Panel("The settings", callouts=told, tables=[overview(sweep)], notes=notes)
    if sweep.metric is None:
        return
    charts = [_against_setting(sweep, key) for key, values in sweep.grid.items() if len(values) > 1]
    charts.append(_against_figure(sweep, "bytes sent", "Traffic", "bytes that the parties sent"))
    yield Panel("Quality against each setting", charts=charts)
    charts = [_against_figure(sweep, name, name.capitalize(), "epsilon") for name in _names(sweep, "epsilon ")]
    for name in _names(sweep, "attack "):
        charts.append(_against_figure(sweep, name, name.removeprefix("attack "), "what the attack achieved"))
    if charts:
        notes = [_ABOUT_ATTACKS] if _names(sweep, "attack ") else []
        yield Panel("Quality against leakage", charts=charts, tables=list(_attack_tables(sweep)), notes=notes)


def render_sweep(sweep: Sweep) -> str:
    return environment().get_template("sweep.html").render(sweep=sweep, panels=list(_panels(sweep)), **stylesheet())
