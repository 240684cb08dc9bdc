"""Who taught whom, and what the baselines mean."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedweave.report.figures import counted
from fedweave.report.panels import FeatureReport, Finding, Panel, Table
from fedweave.report.sealed import is_on_shares, who_must_not_collude
from fedweave.store.result import Result


def _nothing_taught(holder: str, learner: str) -> str:
    return (
        f"{learner} was taught nothing, and every row gets the same scores: no fit to the shared rows both told the "
        f"classes apart and hid the labels of {holder}. More shared rows would help, or better columns."
    )


def _teaching(result: Result, found: Mapping[str, Any], caveats: Sequence[Finding]) -> Panel:
    holder = found["holder"]
    learner = found["learner"]
    shared = next(iter(result.parties.values())).details["overlap"][holder]
    rows = [
        [
            name,
            part,
            *(f"{count:,}" for count in (found["offers"][name]["rows"], shared, found["offers"][name]["features"])),
        ]
        for name, part in ((holder, "has the labels"), (learner, "gets predictions"))
    ]
    notes = [f"{learner} gets a prediction for each of its rows, shared or not. {holder} gets none, and gains nothing."]
    if found["tested"] is None:
        notes.append(f"Only {holder} has labels to measure those with: see its report.")
    else:
        notes.append(
            f"They are measured on {counted(found['tested'], 'shared test row')}, each scored as if it were not shared."
        )
    notes += who_must_not_collude(result) if is_on_shares(result) else []
    notes += [caveat.text for caveat in caveats]
    if "pooled" in result.test:
        notes.append(f'"Pooled" is {learner} if it were simply given the training labels of the shared rows.')
    table = Table(["Party", "Part", "Rows", "Shared", "Features"], rows)
    return Panel("Who taught whom", tables=[table], notes=notes)


def describe(result: Result) -> FeatureReport:
    found = result.details.get("transfer")
    if not found:
        return FeatureReport()
    holder = found["holder"]
    learner = found["learner"]
    tile = "the learner, simply given the shared rows' labels."
    if holder == learner:
        return FeatureReport(pooled_tile=tile)
    caveats = []
    if any(party.details.get("taught") is False for party in result.parties.values()):
        caveats.append(Finding("Nothing taught", _nothing_taught(holder, learner), "caution"))
    elsewhere = f"Only {holder} has labels to measure the predictions with: see its report."
    return FeatureReport(
        [_teaching(result, found, caveats)],
        follows="rounds",
        caveats=caveats,
        unmeasured="" if holder in result.parties else elsewhere,
        teachers=[holder],
        guessers=[learner],
        pooled_model="one trained on the shared rows' labels in the clear",
        pooled_tile=tile,
    )
