"""Clusters, nodes that several parties hold, and generated neighbours."""

from typing import Any

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.panels import Chart, Panel, Panels, Table, Tone
from fedweave.store.result import Result
from fedweave.tasks.base import ERRORS


def _by_party(result: Result, topic: str) -> dict[str, Any]:
    return {name: party.details[topic] for name, party in result.parties.items() if topic in party.details}


def _clusters(result: Result) -> Panels:
    found = result.details.get("clusters") or next(iter(_by_party(result, "clusters").values()), None)
    if not found:
        return
    shares = found["shares"]
    asked = found["asked"]
    sizes = {"federated": [(number, 100 * share) for number, share in enumerate(shares)]}
    charts = [Chart("Sizes", "Cluster", "Percent of nodes", sizes, "bars", list(map(str, range(len(shares)))))]
    text = f"k-means found {len(shares)} clusters without any label."
    if not asked:
        text += " The silhouette chose their number; model.clusters fixes it."
        charts.append(Chart("Choice of the number", "Clusters", "Silhouette", {"federated": found["silhouettes"]}))
    callouts: list[tuple[Tone, str]] = []
    if asked and len(shares) < asked:
        callouts.append(("caution", f"{asked} were asked for; the others had fewer nodes than privacy.min_count."))
    tables = []
    labelled = result.details.get("clusters_of_all_labelled")
    if labelled:
        rows = [[arm.capitalize(), format_metric("nmi", test["nmi"])] for arm, test in labelled["test"].items()]
        tables.append(Table(["Model", "NMI"], rows, f"Against the labels of all {labelled['rows']:,} labelled nodes"))
    notes = ["Each party's embeddings are in embeddings.csv, beside its predictions."]
    if "alone" in result.test:
        notes.append("Alone, every party has clusters of its own, and they are measured as distinct ones.")
    yield Panel("Clusters", [text], callouts, tables, charts, notes)


def _shared(result: Result) -> Panels:
    found = _by_party(result, "shared_nodes")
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
    callouts = list[tuple[Tone, str]]()
    found = _by_party(result, "missing_neighbours")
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


def panels(result: Result) -> Panels:
    for topic in (_clusters, _shared, _generated):
        yield from topic(result)
