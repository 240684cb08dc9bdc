"""Classification and regression of nodes."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import aggregation, keys
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.messages import apart, refusals, when
from fedweave.settings.models import GRAPH_NETWORKS, RELATIONAL_NETWORKS
from fedweave.settings.networks import OnNodes, beyond_plain, hides_edges, is_set, is_typed, set_at_some_parties
from fedweave.settings.section import Effect, Section

_SHARED = "privacy.shared_nodes = true"
_OF_NOISY_SUMS = ("name", "hidden", "layers", "dropout")


class Model(Section):
    missing_neighbours: Annotated[int, Field(ge=0, le=50)] = 0
    learned_edges: Annotated[int, Field(ge=0, le=1000)] = 0


class Privacy(Section):
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    shared_nodes: bool = False


def aggregates_once(job: Settings) -> bool:
    """Whether the job is trained as `PrivateNodes`, in which no message is passed during training."""
    return job.privacy.unit in ("record", "edge", "node")


def _beyond_plain(job: Settings) -> Iterator[str]:
    model = job.model
    reason = beyond_plain(job)
    yield from set_at_some_parties(job)
    cause = reason or when(is_set(job, "derive"), "data.derive")
    if hides_edges(job) and cause:
        yield f'privacy.unit = "{job.privacy.unit}" has no guarantee with {cause}; remove one of the two'
    if reason is None:
        return
    others = {
        "model.knn": model.knn,
        "model.missing_neighbours": model.missing_neighbours,
        "privacy.shared_nodes": job.privacy.shared_nodes,
        "model.learned_edges": model.learned_edges,
    }
    yield from (f"{key}: cannot be used with {reason}; remove the key" for key in others if others[key])
    if is_set(job, "time"):
        if job.cross_edges != "drop":
            yield (
                f'privacy.cross_edges = "{job.cross_edges}" would carry later nodes into earlier scores, since no '
                'party knows the times of the others\' nodes; use "drop" with data.time'
            )
        if model.name == "nodeformer" and model.attention:
            yield "model.name: nodeformer attends to later nodes too; use another model with data.time"
    elif job.cross_edges == "exact":
        yield f'privacy.cross_edges = "exact" would not equal pooled training with {reason}; use "drop" or "scores"'


def _shared_nodes(job: Settings) -> Iterator[str]:
    obstacles = {
        "under privacy.cross_edges an edge's far end must have one owner": job.cross_edges != "drop",
        'privacy.attention = "global" would attend to such a node once for each holder': job.shares_attention,
        "privacy.unit bounds what one party's data shows, and such a node is in several": job.privacy.unit,
    }
    return refusals(_SHARED, obstacles)


def _missing_neighbours(job: Settings) -> Iterator[str]:
    model = job.model
    setting = "model.missing_neighbours"
    obstacles = {
        f"model.name = {model.title!r} does not average over neighbours": model.name in ("mlp", "nodeformer"),
        "it stands in for the edges that privacy.cross_edges would use": job.cross_edges != "drop",
        "its generator trains on a party's whole graph, and training.batch_size asks for less": job.training.batch_size,
        "privacy.encryption hides one model from the coordinator, and this trains three": aggregation.paillier(job),
        "privacy.unit does not cover its generator": job.privacy.unit,
    }
    yield from refusals(setting, obstacles)
    yield from apart(aggregation.sfl(job), setting, aggregation.ONE_MODEL)
    yield from apart(aggregation.contributions(job), setting, "no update accounts for the generator's gain")


def _under_privacy(job: Settings) -> Iterator[str]:
    unit = job.privacy.unit
    setting = f'privacy.unit = "{unit}"'
    model = job.model
    if unit == "scores" and job.privacy.cross_edges != "scores":
        yield f'{setting} adds noise to what privacy.cross_edges = "scores" sends; set that, or another unit'
    elif unit not in ("label", "scores") and job.cross_edges != "drop":
        yield f'privacy.cross_edges: "{job.cross_edges}" tells peers of single nodes, past {setting}; use "drop"'
    if unit == "record" and model.name != "mlp":
        yield (
            f"{setting}: in {model.title}, messages or attention pass between nodes, so one node enters the gradients "
            'of many; use privacy.unit = "node" or "edge", or model.name = "mlp"'
        )
    elif aggregates_once(job) and model.name not in ("gcn", "sage", "mlp"):
        yield f"model.name: {setting} sums over neighbours once, with noise, which {model.title} cannot; remove the key"
    elif aggregates_once(job):
        for key, value in model:
            if value and model.changes(key) and key not in _OF_NOISY_SUMS:
                yield f"model.{key}: has no effect under {setting}; remove it"
    if unit == "record" and (beyond_plain(job) or is_set(job, "derive")):
        yield f"{setting}: types and derived features bring a node's neighbours into its record; use plain tables"
    if aggregates_once(job) and is_set(job, "weight"):
        yield f"data.weight: under {setting} every edge counts once; remove the key"


class NodeSpec(OnNodes):
    title = "node classification and regression"
    tasks = ("node-classification", "node-regression")
    regression = ("node-regression",)
    extensible = tasks
    models = (*GRAPH_NETWORKS, *RELATIONAL_NETWORKS)
    tables = {"model": Model, "privacy": Privacy}
    kept = ("privacy.shared_nodes",)
    checked_for_privacy = dotted(model="learned_edges")

    def feature(self) -> str:
        if aggregates_once(self.job):
            return "private:PrivateNodes"
        return "feature:SharedNodes" if self.job.privacy.shared_nodes else "feature:Nodes"

    def keys(self) -> Keys:
        return super().keys() | keys.TYPES | keys.TIME | keys.SAMPLE_WEIGHT | dotted(data="label_type counterparties")

    def unread(self) -> Mapping[str, str]:
        attends = self.network.attends and self.job.model.attention
        return {} if attends else {"model.learned_edges": 'model.name = "nodeformer" with attention'}

    def units(self) -> tuple[str, ...]:
        labels = () if self.job.is_regression else ("label",)
        return ("record", "party", "edge", "node", *labels, "scores")

    @property
    def noisy_hops(self) -> int:
        return self.job.model.layers if aggregates_once(self.job) and self.network.reads_edges else 0

    def default_model(self) -> str:
        if self.unit == "record":
            return "mlp"
        return "rgcn" if is_typed(self.job) or is_set(self.job, "counterparties") else "gcn"

    def defaults(self) -> dict[str, Any]:
        by_unit: dict[str | None, dict[str, Any]] = {
            # A delta must be well under one in the number of units, and edges are many.
            "edge": {"model.hidden": 16, "model.layers": 2, "privacy.delta": 1e-7},
            "node": {"model.hidden": 16, "model.layers": 1},
            "scores": {"privacy.cross_edges": "scores"},
        }
        return super().defaults() | by_unit.get(self.unit, {})

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from _beyond_plain(job)
        if job.privacy.shared_nodes:
            yield from _shared_nodes(job)
        if job.model.missing_neighbours:
            yield from _missing_neighbours(job)
        yield from super().conflicts()
        if job.privacy.unit in self.units():
            yield from _under_privacy(job)

    def cross_effects(self) -> Iterator[Effect]:
        yield from super().cross_effects()
        if self.job.privacy.shared_nodes and len(self.job.parties) > 1:
            yield Effect(_SHARED, ("overlap", "scores"), needs_everyone=True, joint=True)
        if self.job.model.missing_neighbours:
            yield Effect("model.missing_neighbours", needs_everyone=True)

    def baseline_cross_edges(self) -> str:
        return "scores" if self.job.cross_edges == "scores" else "drop"

    def baseline(self) -> dict[str, Any]:
        """The baselines are plain models."""
        return super().baseline() | {"privacy.shared_nodes": False, "model.missing_neighbours": 0}


SPECS = (NodeSpec,)
