"""The clusters that were found."""

from fedweave.report.figures import format_metric
from fedweave.report.panels import Chart, FeatureReport, Panel, Panels, Table, Tone
from fedweave.report.scope import details_by_party
from fedweave.store.result import Result


def _clusters(result: Result) -> Panels:
    found = result.details.get("clusters") or next(iter(details_by_party(result, "clusters").values()), None)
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


def describe(result: Result) -> FeatureReport:
    return FeatureReport([*_clusters(result)], on_one_graph=True)
