"""Whose models went into each personal one."""

from fedweave.report.figures import listed
from fedweave.report.panels import Panel, Panels, Table
from fedweave.store.result import Result

_NOTABLE = 0.01


def panels(result: Result) -> Panels:
    graph = result.details.get("client_graph")
    if not graph:
        return
    rows = []
    for party, row in zip(graph["parties"], graph["mixing"], strict=True):
        shares = dict(zip(graph["parties"], row, strict=True))
        own = shares.pop(party)
        ranked = sorted(shares, key=shares.__getitem__, reverse=True)
        others = [f"{name} ({shares[name]:.0%})" for name in ranked if shares[name] >= _NOTABLE]
        rows.append([party, f"{own:.0%}", listed(others)])
    source = "the job's graph" if result.settings["training"]["peer_graph"] else "a graph learned from their distances"
    text = f"Each party's model is a mix of the parties' models, along {source}. The kept round had these shares."
    yield Panel("Personal models", [text], tables=[Table(["Party", "Own", "Others"], rows, figures=False)])
