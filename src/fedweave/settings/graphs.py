"""Jobs on whole graphs, such as molecules."""

from collections.abc import Iterator
from typing import Any

from fedweave.settings.base import Settings
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.spec import Files


def has_molecules(job: Settings) -> bool:
    return any(party.table is not None for party in job.parties.values())


class OnWholeGraphs(Horizontal):
    rows = "graphs"

    def files(self) -> Files:
        return Files(("graphs", "table"), ("nodes", "edges"))

    def keys(self) -> Keys:
        found = super().keys() - dotted(data="unlisted", model="aggregator fanout edge_loss", privacy="attention")
        found |= dotted(data="graph source target")
        return found | (
            dotted(data="smiles", training="split_by") if has_molecules(self.job) else dotted(data="directed")
        )

    def defaults(self) -> dict[str, Any]:
        return {"training.validation": 0.1, "training.test": 0.1, "training.patience": 10} | super().defaults()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        for name in job.parties:
            party = job.party(name)
            if party.table is not None and any(one is not None for one in (party.graphs, party.nodes, party.edges)):
                yield f"parties.{name}: give either a table of molecules, or graphs, nodes and edges; remove the other"
            elif party.graphs is not None:
                absent = (key for key in ("nodes", "edges") if getattr(party, key) is None)
                yield from (f"parties.{name}.{key}: this key is required beside graphs; add it" for key in absent)
                if has_molecules(job):
                    yield f"parties.{name}: has graph tables where another party has molecules; give all the same form"
        yield from super().conflicts()
