"""What a party's embeddings give away."""

from collections.abc import Iterator

from fedweave.comm.disclosure import Kind
from fedweave.report.figures import listed
from fedweave.report.panels import FeatureReport, Finding
from fedweave.report.scope import solitary
from fedweave.store.result import Result


def _columns(result: Result) -> Iterator[Finding]:
    """Of each party whose embeddings left it with no noise."""
    for name, party in result.parties.items():
        readers = [one.to for one in party.disclosed if "embeddings" in one.topics and one.kind == Kind.EMBEDDINGS]
        noisy = any(one.get("unit") == "row of embeddings" for one in party.dp)
        if readers and not noisy and not solitary(result):
            text = (
                f"The embeddings of {name} reached {listed(readers)}. Much of its columns can be rebuilt from them, "
                "for every common row, above all by a role that knows a few rows."
            )
            yield Finding("Columns", text, "caution")


def describe(result: Result) -> FeatureReport:
    return FeatureReport(exposures=[*_columns(result)], on_one_graph=result.task.startswith("node"))
