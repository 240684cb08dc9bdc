"""Which columns boosted trees rely on."""

from fedweave.report.figures import counted
from fedweave.report.panels import FeatureReport, Panel, Panels, Table
from fedweave.store.result import Result

_EXACT_SUMS = (
    "Boosted trees sum exact histograms. A bin that holds one row shows the coordinator the label with which that "
    "row trained, though not whose it is."
)
_SHOWN = 15


def _panels(result: Result) -> Panels:
    found = result.details.get("trees")
    if not found:
        return
    ranked = sorted(((name, gain) for name, gain in found["gains"].items() if gain), key=lambda item: -item[1])
    total = sum(found["gains"].values())
    rows = [[name, f"{gain / total:.1%}"] for name, gain in ranked[:_SHOWN]]
    yield Panel(
        "The trees",
        [f"The model has {counted(found['trees'], 'tree')}, which split on {counted(len(ranked), 'column')}."],
        tables=[Table(["Column", "Share of the fall in training loss"], rows)] if rows else [],
        notes=[
            "The coordinator saw, for each node, the rows' count and gradients summed by column and bin. "
            "A bin that holds one row shows that row's label, though not which party has it."
        ],
    )


def describe(result: Result) -> FeatureReport:
    on_nodes = result.task.startswith("node")
    return FeatureReport([*_panels(result)], follows="rounds", privacy_cautions=[_EXACT_SUMS], on_one_graph=on_nodes)
