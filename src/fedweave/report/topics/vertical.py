"""Who brought what to a vertical job, and how each label holder did."""

from fedweave.report.figures import counted, format_metric, metric_title
from fedweave.report.panels import Panel, Panels, Table
from fedweave.store.result import Result


def _brings(offer: dict) -> str:
    things = [counted(offer["features"], "feature")] * bool(offer["features"])
    return ", ".join(things + ["edges"] * offer["edges"] + ["labels"] * offer["labels"]) or "nothing"


def panels(result: Result) -> Panels:
    found = result.details.get("vertical")
    if not found:
        return
    offers = [[name, f"{offer['rows']:,}", _brings(offer)] for name, offer in found["offers"].items()]
    tables = [Table(["Party", result.unit.capitalize(), "Brings"], offers)]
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
