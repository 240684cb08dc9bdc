"""Classification and regression of whole graphs, such as molecules."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fedweave.settings import aggregation
from fedweave.settings.graphs import OnWholeGraphs, has_molecules
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.messages import apart, when
from fedweave.settings.models import GRAPH_NETWORKS, OTHER, Network
from fedweave.settings.section import Section

_OWN = 'privacy.labels = "own"'


class Training(Section):
    own_prior: bool | None = None


class Privacy(Section):
    labels: Literal["shared", "own"] = "shared"


class GraphSpec(OnWholeGraphs):
    title = "graph-classification and graph-regression"
    tasks = ("graph-classification", "graph-regression")
    regression = ("graph-regression",)
    extensible = tasks
    models = tuple(dict.fromkeys(["gin", *GRAPH_NETWORKS]))
    tables = {"training": Training, "privacy": Privacy}
    kept = ("privacy.labels",)
    default_unit = "record"

    def feature(self) -> str:
        return "feature:Graphs"

    @property
    def network(self) -> Network:
        return GRAPH_NETWORKS.get(self.job.model.title, OTHER)

    @property
    def own_labels(self) -> bool:
        return self.job.privacy.labels == "own"

    def keys(self) -> Keys:
        found = super().keys()
        if self.job.model.name == "gin":
            found -= dotted(model="root_weight")
        if has_molecules(self.job) and self.job.model.built_in:
            found |= dotted(model="descriptors fingerprint")
        return found

    def unread(self) -> Mapping[str, str]:
        return {"training.own_prior": "graph-classification"} if self.job.is_regression else {}

    def units(self) -> tuple[str, ...]:
        return ("record", "party") if self.job.is_regression else ("record", "party", "label")

    def defaults(self) -> dict[str, Any]:
        job = self.job
        # Matched by position, two different assays would be trained as one.
        labels_differ = len({frozenset(party.label) for party in job.all_parties()}) > 1
        if job.privacy.given().get("labels", "own" if labels_differ else "shared") == "shared":
            return {"training.rounds": 2000} | super().defaults()
        return {"privacy.labels": "own", "training.rounds": 600} | super().defaults()  # Nothing stops these early.

    def _against_own_labels(self) -> Iterator[str]:
        job = self.job
        if job.privacy.unit:
            yield f"{_OWN}: a head that learns without noise would void privacy.epsilon; use one or the other"
        if job.training.selection != "uniform":
            yield f"training.selection: it asks for the parties' losses, which stay with them under {_OWN}; remove it"
        yield from apart(aggregation.sfl(job), _OWN, "each party has a personal head already")
        yield from apart(aggregation.contributions(job), _OWN, "the parties share no validation metric")

    def conflicts(self) -> Iterator[str]:
        job = self.job
        if self.own_labels:
            yield from self._against_own_labels()
        if job.training.own_prior:
            why = "a personal model has learned its party's class shares"
            yield from apart(aggregation.sfl(job), "training.own_prior", why)
            if job.privacy.unit or self.own_labels or job.training.fine_tune:
                yield f"training.own_prior: goes with none of privacy.epsilon, training.fine_tune and {_OWN}; remove it"
        yield from super().conflicts()

    def own_code_obstacle(self, key: str) -> str | None:
        return when(key == "task" and self.own_labels, _OWN)

    def unsendable(self) -> Iterator[str]:
        sections = [self.job.data, *self.job.parties.values()]
        if self.own_labels and any(one.label != ["label"] or one.positive for one in sections):
            yield (
                f"under {_OWN} the names of labels and classes stay at their sites, but every site reads the job; "
                f"remove the keys label and positive, and set {_OWN}, so that each site takes its own label columns"
            )


SPECS = (GraphSpec,)
