"""Generation of new graphs, such as molecules."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import aggregation
from fedweave.settings.graphs import OnWholeGraphs
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.messages import apart
from fedweave.settings.section import Section


class Model(Section):
    max_nodes: Annotated[int, Field(ge=2, le=256)] | None = None


class GenerationSpec(OnWholeGraphs):
    title = 'task = "graph-generation"'
    tasks = ("graph-generation",)
    models = ("mlp",)
    takes_own_model = False
    generates = True
    metrics = ()
    tables = {"model": Model}
    written = dotted(data="source target")

    def feature(self) -> str:
        return "feature:Generation"

    def keys(self) -> Keys:
        return super().keys() - dotted(
            data="directed positive", model="input_dropout", training="class_weight", report="alert_budget"
        )

    def defaults(self) -> dict[str, Any]:
        return {"model.max_nodes": 64, "training.rounds": 600} | super().defaults()

    def conflicts(self) -> Iterator[str]:
        yield from apart(aggregation.contributions(self.job), self.title, "it has no validation metric to share out")
        yield from super().conflicts()


SPECS = (GenerationSpec,)
