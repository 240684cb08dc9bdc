"""Nodes that several parties hold, and generated neighbours."""

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.panels import FeatureReport, Panel, Panels, Table, Tone
from fedweave.report.scope import details_by_party
from fedweave.store.result import Result
from fedweave.tasks.base import ERRORS


def _shared(result: Result) -> Panels:
    found = details_by_party(result, "shared_nodes")
    if found:
        keys = ("nodes", "counted_elsewhere", "held_out")
        rows = [[name, *(f"{counts[key]:,}" for key in keys)] for name, counts in found.items()]
        columns = ["Party", "Shared nodes", "Labels that another holder counts", "Of those, held out of training"]
        text = (
            "Each is counted once in the loss and in the overall metrics, and is not trained on if any holder "
            "validates or tests it. Its holders' scores are averaged; for a training node, only among those "
            "that have its label."
        )
        yield Panel("Nodes that several parties hold", [text], tables=[Table(columns, rows)])


def _generated(result: Result) -> Panels:
    tables = []
    callouts: list[tuple[Tone, str]] = []
    found = details_by_party(result, "missing_neighbours")
    if found:
        rows = [
            [name, f"{result.parties[name].counts.nodes:,}", f"{one['generated']:,}"] for name, one in found.items()
        ]
        tables.append(Table(["Party", "Nodes", "Generated neighbours"], rows))
    validation = result.details.get("missing_neighbours", {}).get("validation")
    if validation:
        names = {"mended": "With generated neighbours", "drop": "Without (drop)"}
        rows = [[name, format_metric(result.metric, validation[key])] for key, name in names.items()]
        tables.append(Table(["Model", metric_title(result.metric)], rows, "On the validation rows"))
        mended = validation["mended"]
        plain = validation["drop"]
        if None not in (mended, plain) and (mended > plain if result.metric in ERRORS else mended < plain):
            callouts.append(("caution", "The model validates better without them; remove model.missing_neighbours."))
    if tables:
        text = "Each party added the neighbours that a shared generator took its nodes to lack. None of them was sent."
        yield Panel("Generated neighbours", [text], callouts, tables)


def describe(result: Result) -> FeatureReport:
    return FeatureReport([*_shared(result), *_generated(result)], on_one_graph=True)
