"""Who taught whom in a transfer job, and what its baselines mean."""

from fedweave.report.figures import counted
from fedweave.report.panels import Panel, Panels, Table
from fedweave.store.result import Result


def nothing_taught(holder: str, learner: str) -> str:
    return (
        f"{learner} was taught nothing, and every row gets the same scores: no fit to the shared rows both told the "
        f"classes apart and hid the labels of {holder}. More shared rows would help, or better columns."
    )


def panels(result: Result) -> Panels:
    found = result.details.get("transfer")
    if not found or found["holder"] == found["learner"]:
        return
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
    if any(party.details.get("taught") is False for party in result.parties.values()):
        notes.append(nothing_taught(holder, learner))
    if "pooled" in result.test:
        notes.append(f'"Pooled" is {learner} if it were simply given the training labels of the shared rows.')
    table = Table(["Party", "Part", "Rows", "Shared", "Features"], rows)
    yield Panel("Who taught whom", tables=[table], notes=notes)
