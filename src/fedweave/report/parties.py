"""The sections on each party's part in the run, for any job that has their figures."""

import statistics
from collections.abc import Mapping
from typing import Any

from fedweave.report.figures import (
    counted,
    defined,
    format_bytes,
    format_gap,
    format_metric,
    format_seconds,
    listed,
    metric_in_prose,
    metric_title,
)
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.report.scope import judged
from fedweave.store.result import ARMS, Result

_NOTABLE = 0.01
_PARTIES_IN_A_TABLE = 20


def personal_models(result: Result) -> Panels:
    """Whose models went into each personal one."""
    graph = result.details.get("client_graph")
    if not graph:
        return
    rows = []
    for party, row in zip(graph["parties"], graph["mixing"], strict=True):
        shares = dict(zip(graph["parties"], row, strict=True))
        own = shares.pop(party)
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        others = [f"{name} ({shares[name]:.0%})" for name in ranked if shares[name] >= _NOTABLE]
        rows.append([party, f"{own:.0%}", listed(others)])
    source = "the job's graph" if result.settings["training"]["peer_graph"] else "a graph learned from their distances"
    text = f"Each party's model is a mix of the parties' models, along {source}. The kept round had these shares."
    yield Panel("Personal models", [text], tables=[Table(["Party", "Own", "Others"], rows, figures=False)])


def _gain(found: Mapping[str, Any]) -> str:
    start = format_metric(found["metric"], found["start"])
    end = format_metric(found["metric"], found["end"])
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
            format_gap(metric, one["shapley"], signed=True)
            + (f" ± {format_gap(metric, one['error'])}" if sampled else ""),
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


def contributions(result: Result) -> Panels:
    """Who contributed what, and how evenly the model serves the parties."""
    # A site's own report has its own value alone.
    views = (result.details, *(party.details for party in result.parties.values()))
    by_holder: dict[str | None, Mapping[str, Any]] = {}
    for found in (view[key] for view in views for key in view if key.startswith("contributions")):
        if len(found["parties"]) > len(by_holder.get(found.get("holder"), {}).get("parties", ())):
            by_holder[found.get("holder")] = found
    yield from (_contributions(result, found) for found in by_holder.values())
    yield from _evenness(judged(result))


def _who(result: Result, updates: dict[str, int]) -> tuple[list[Table], list[str]]:
    if len(set(updates.values())) == 1:
        return [], []
    if len(updates) > _PARTIES_IN_A_TABLE:
        return [], [f"Between {min(updates.values())} and {max(updates.values())} updates of each party were used."]
    rows = [[name, f"{count:,}", f"{result.missed_rounds.get(name, 0):,}"] for name, count in updates.items()]
    return [Table(["Party", "Updates used", "Late or absent"], rows)], []


def rounds(result: Result) -> Panels:
    """What the rounds cost: quality against time and against bytes, and whose updates were used."""
    course = result.details.get("rounds")
    if not course:
        return
    simulated = any(value is not None for value in result.settings.get("simulation", {}).values())
    uploaded = course["uploaded"][-1]
    downloaded = course["downloaded"][-1]
    seconds = course["seconds"][-1]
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


def _brings(offer: Mapping[str, Any]) -> str:
    things = [counted(offer["features"], "feature")] if offer["features"] else []
    things += [name for name in ("edges", "labels") if offer[name]]
    return ", ".join(things) or "nothing"


def offers(result: Result) -> Panels:
    """Who brought what to a vertical job, and how each label holder did."""
    found = result.details.get("vertical")
    if not found:
        return
    brought = [[name, f"{offer['rows']:,}", _brings(offer)] for name, offer in found["offers"].items()]
    tables = [Table(["Party", result.unit.capitalize(), "Brings"], brought)]
    holders = found["holders"]
    rows = [
        [name, f"{result.parties[name].details['overlap'][name]:,}", metric_title(one["metric"])]
        + [format_metric(one["metric"], one["test"][arm]) for arm in result.test]
        for name, one in holders.items()
    ]
    if rows:
        tables.append(Table(["Label holder", "Common ids", "Metric", *(arm.capitalize() for arm in result.test)], rows))
    notes = [
        "Only a label holder gets predictions, for the ids that all parties with columns or edges hold. Every model is "
        "measured on its test rows among those."
    ]
    if len(holders) > 1:
        notes.append(f"Each holder has a model of its own. The overall figures on this page are those of {rows[0][0]}.")
    yield Panel("Who brought what", tables=tables, notes=notes)
