"""Who contributed what, and how evenly the model serves the parties."""

import statistics
from collections.abc import Mapping
from typing import Any

from fedweave.report.figures import counted, defined, format_gap, format_metric, metric_in_prose
from fedweave.report.headline import judged
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.store.result import ARMS, Result


def _gain(found: Mapping[str, Any]) -> str:
    start, end = (format_metric(found["metric"], found[key]) for key in ("start", "end"))
    return f"the validation {metric_in_prose(found['metric'])} went from {start} to {end}"


def _of_updates(found: Mapping[str, Any]) -> tuple[str, str, list[str]]:
    text = (
        f"Over {counted(found['rounds'], 'round')}, {_gain(found)}. The Shapley values of all parties add up to that "
        "gain: each is what the party's updates added, on average, to a group of the others."
    )
    notes = [
        "The values judge each round's updates, not what training afresh without a party would give.",
        "The payout is in proportion to the positive values. A party can gain by splitting into copies, "
        "and the parties' own validation rows are the judge.",
    ]
    return "Who contributed what", text, notes


def _of_inputs(found: Mapping[str, Any]) -> tuple[str, str, list[str]]:
    gain = "" if found["start"] is None else f"From no party's inputs to all, {_gain(found)}. "
    text = f"{gain}A Shapley value is what a party's inputs added, on average, to those of a group of the others."
    notes = [
        "The values judge the trained model, not what training afresh without a party would give.",
        "The payout is in proportion to the positive values, and gives nothing for the labels. The label holder "
        "works it out, and nobody else can check it.",
    ]
    return f"Who contributed what to the model of {found['holder']}", text, notes


def _contributions(result: Result, found: Mapping[str, Any]) -> Panel:
    metric = found["metric"]
    sampled = not found["exact"]
    ranked = sorted(found["parties"].items(), key=lambda item: -item[1]["shapley"])
    rows = [
        [
            name,
            format_gap(metric, one["shapley"], signed=True) + f" ± {format_gap(metric, one['error'])}" * sampled,
            format_gap(metric, one["leave_one_out"], signed=True),
            f"{one['payout']:.1%}",
        ]
        for name, one in ranked
    ]
    chart = Chart(
        "Shapley values",
        "party",
        f"gain in validation {metric_in_prose(metric)}",
        {"federated": [(place, one["shapley"]) for place, (_, one) in enumerate(ranked)]},
        form="bars",
        x_names=[name for name, _ in ranked],
        spreads={"federated": [one["error"] for _, one in ranked] if sampled else []},
    )
    how = "Orders of the parties were sampled, and ± is one standard error." if sampled else "Every group was valued."
    title, text, notes = (_of_inputs if "holder" in found else _of_updates)(found)
    return Panel(
        title,
        [f"{text} {how}"],
        tables=[Table(["Party", "Shapley value", "Lost without it", "Share of a payout"], rows)],
        charts=[chart] if len(ranked) > 1 else [],
        notes=notes,
    )


def _evenness(result: Result) -> Panels:
    metric = result.metric
    rows = []
    for arm in ARMS:
        found = {name: party.test.get(arm, {}).get(metric) for name, party in result.parties.items()}
        scores = {name: value for name, value in found.items() if defined(value)}
        if len(scores) < 2:
            continue
        worst, *_, best = sorted(scores, key=scores.__getitem__, reverse=not result.higher_is_better)
        ends = (f"{format_metric(metric, scores[name])} ({name})" for name in (worst, best))
        rows.append([arm.capitalize(), *ends, format_gap(metric, statistics.pstdev(scores.values()))])
    if rows:
        yield Panel(
            "The worst party, and the spread",
            [f"The {metric_in_prose(metric)} on each party's own test rows, where it is defined."],
            tables=[Table(["Model", "Worst party", "Best party", "Standard deviation"], rows, figures=False)],
        )


def panels(result: Result) -> Panels:
    # A site's own report has its own value alone.
    views = (result.details, *(party.details for party in result.parties.values()))
    by_holder: dict[str | None, Mapping[str, Any]] = {}
    for found in (view[key] for view in views for key in view if key.startswith("contributions")):
        if len(found["parties"]) > len(by_holder.get(found.get("holder"), {}).get("parties", ())):
            by_holder[found.get("holder")] = found
    yield from (_contributions(result, found) for found in by_holder.values())
    yield from _evenness(judged(result))
