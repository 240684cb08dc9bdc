"""Which columns boosted trees rely on."""

from fedweave.core.tree_notes import EXACT_SUMS, GAIN_COLUMNS, leading_columns
from fedweave.report.figures import counted
from fedweave.report.panels import FeatureReport, Panel, Panels, Table
from fedweave.store.result import Result


def _panels(result: Result) -> Panels:
    found = result.details.get("trees")
    if not found:
        return
    rows = leading_columns(found["gains"])
    used = sum(map(bool, found["gains"].values()))
    yield Panel(
        "The trees",
        [f"The model has {counted(found['trees'], 'tree')}, which split on {counted(used, 'column')}."],
        tables=[Table(GAIN_COLUMNS, rows)] if rows else [],
        notes=[
            "The coordinator saw, for each node, the rows' count and gradients summed by column and bin. "
            "A bin that holds one row shows that row's label, though not which party has it."
        ],
    )


def describe(result: Result) -> FeatureReport:
    on_nodes = result.task.startswith("node")
    return FeatureReport([*_panels(result)], follows="rounds", privacy_cautions=[EXACT_SUMS], on_one_graph=on_nodes)
