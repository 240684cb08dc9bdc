"""What a report says of horizontal boosted trees, whatever their rows stand for."""

from fedweave.report.figures import counted
from fedweave.report.panels import FeatureReport, Finding, Panel, Table
from fedweave.report.sealed import is_on_shares, splits_table, who_must_not_collude
from fedweave.settings.trees import EXACT_SUMS
from fedweave.store.result import Result

_ON_SHARES = "The histograms stayed on secret shares. Only the bins, the splits, the leaves and the loss were opened."


def _with_network(trees: float, mean: float) -> str:
    kept = "the mean predicts" if mean < trees else "the trees predict by themselves"
    return f"Their validation loss is {trees:.4g}, and that of their mean with a gin network {mean:.4g}, so {kept}."


def _panel(result: Result, *, on_one_graph: bool) -> Panel:
    found = result.details["trees"]
    gains = {name: gain for name, gain in found["gains"].items() if gain}
    size = f"The model has {counted(found['trees'], 'tree')}, which split on {counted(len(gains), 'column')}."
    lines = [size, _with_network(**found["with_network"])] if "with_network" in found else [size]
    tables = splits_table(gains, on_one_graph=on_one_graph)
    if is_on_shares(result):
        return Panel("The trees", lines, tables=tables, notes=[_ON_SHARES])
    tables = [Table(["Column", "Share of the fall in training loss"], one.rows) for one in tables]
    return Panel("The trees", lines, tables=tables)


def trees_report(result: Result, *, on_one_graph: bool) -> FeatureReport:
    trust = who_must_not_collude(result) if is_on_shares(result) else []
    return FeatureReport(
        [_panel(result, on_one_graph=on_one_graph)] if result.details.get("trees") else [],
        follows="rounds",
        on_one_graph=on_one_graph,
        privacy_cautions=trust or [EXACT_SUMS],
        exposures=[Finding("Collusion", text) for text in trust],
    )
