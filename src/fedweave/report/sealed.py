"""For the page of a job on shares: who held them, what was opened, and on what the trees rely."""

from collections.abc import Mapping
from typing import Any

from fedweave.core.attribution.titles import plain
from fedweave.report.figures import counted
from fedweave.report.panels import FeatureReport, Finding, Panel, Panels, Table
from fedweave.report.scope import members
from fedweave.settings.sealed import RESULTS_TELL, SCORES_TELL, collusion, computing_among
from fedweave.store.result import Result

_SHOWN = 15


def is_on_shares(result: Result) -> bool:
    """For a model that can be. The key is None if it was trained on trial, and absent from a result of 0.2.0."""
    return len(members(result)) > 1 and result.settings["privacy"].get("sealed", False) is not False


def who_must_not_collude(result: Result) -> list[str]:
    parties = members(result)
    return [collusion(computing_among(parties, result.settings["privacy"].get("computing")))] if parties[1:] else []


def splits_table(splits: Mapping[str, float], *, on_one_graph: bool) -> list[Table]:
    ranked = sorted(splits.items(), key=lambda item: -item[1])
    title = plain if on_one_graph else str
    rows = [[title(name), f"{count / sum(splits.values()):.1%}"] for name, count in ranked[:_SHOWN]]
    return [Table(["Column", "Share of the splits"], rows)] if rows else []


def _model(found: Mapping[str, Any]) -> str:
    if "trees" in found:
        columns = counted(len(found["splits"]), "column")
        return f"The model has {counted(found['trees'], 'tree')}, which split on {columns}."
    if "columns" in found:
        return f"The model is linear, on the ranks of {counted(found['columns'], 'column')}."
    if found["steps"]:
        return f"The model is linear, on features that are propagated over {counted(found['steps'], 'edge')}."
    return "The model is linear, on each node's own features: validation found no gain in propagating them."


def _panels(result: Result) -> Panels:
    found = result.details.get("sealed") or next((one.details.get("sealed") for one in result.parties.values()), None)
    if not found:
        return
    paragraphs = [_model(found)]
    if members(result)[1:]:
        paragraphs.append(
            "It was trained and applied on secret shares. Each party learnt the model and its own rows' margins, "
            f"rounded to steps of {found['step']:g}, and no sum over neighbours, gradient or path."
        )
    yield Panel("The sealed model", paragraphs, tables=splits_table(found.get("splits", {}), on_one_graph=True))


def sealed_report(result: Result) -> FeatureReport:
    trust = who_must_not_collude(result)
    return FeatureReport(
        [*_panels(result)],
        follows="rounds",
        on_one_graph=True,
        takes_epsilon=False,
        privacy_cautions=[*trust, RESULTS_TELL] if trust else [],
        exposures=[Finding("Collusion", text) for text in trust],
    )


def vertical_report(result: Result) -> FeatureReport:
    """Of vertical trees or a vertical linear model."""
    trust = who_must_not_collude(result) if is_on_shares(result) else []
    return FeatureReport(
        follows="risk",
        on_one_graph=result.unit == "nodes",
        takes_epsilon=not trust,
        privacy_cautions=[*trust, SCORES_TELL] if trust else [],
        exposures=[Finding("Collusion", text) for text in trust],
    )
