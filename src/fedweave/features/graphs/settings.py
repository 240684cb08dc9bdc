"""Whole graphs, such as molecules: predicting their labels, and generating new ones."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

LABELLED = ("graph-classification", "graph-regression")
GENERATION = "graph-generation"
TASKS = (*LABELLED, GENERATION)
MODEL_NAMES = ("gin", "gcn", "sage", "gat", "mlp", "nodeformer")
KEPT = ("privacy.labels",)

_OWN = 'privacy.labels = "own"'


class DataKeys(Section):
    graph: str = "graph_id"
    smiles: str = "smiles"


class Model(Section):
    descriptors: bool | None = None
    fingerprint: Annotated[int, Field(ge=0, le=16384)] | None = None
    max_nodes: Annotated[int, Field(ge=2, le=256)] | None = None


class Training(Section):
    split_by: Literal["random", "scaffold"] = "random"
    own_prior: bool | None = None


class Privacy(Section):
    labels: Literal["shared", "own"] = "shared"


def has_molecules(job: "Settings") -> bool:
    return any(party.table is not None for party in job.parties.values())


def _labels_differ(job: "Settings") -> bool:
    return len({frozenset(job.party(name).label) for name in job.parties}) > 1


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task not in TASKS:
        return {}
    keys: dict[str, Any] = {"training.validation": 0.1, "training.test": 0.1, "training.patience": 10}
    if job.task == GENERATION:
        return keys | {"model.name": "mlp", "model.max_nodes": 64, "training.rounds": 600}
    keys |= {"model.name": "gin", "training.rounds": 2000}
    # Matched by position, two different assays would be trained as one.
    if job.privacy.given().get("labels", "own" if _labels_differ(job) else "shared") == "own":
        keys |= {"privacy.labels": "own", "training.rounds": 600}  # Nothing stops these rounds early.
    return keys


def _out_of_place(job: "Settings") -> Iterator[str]:
    model = job.model
    training = job.training
    parties = [job.party(name) for name in job.parties]
    molecules = job.task in TASKS and has_molecules(job)
    built_in = molecules and job.task in LABELLED and model.built_in
    chemical = "a built-in model whose parties each name a table of molecules"
    uses = {
        "data.graph": (any(one.graph != "graph_id" for one in parties), job.task in TASKS, "whole graphs"),
        "data.smiles": (any(one.smiles != "smiles" for one in parties), molecules, "a table of molecules"),
        "model.descriptors": (model.descriptors, built_in, chemical),
        "model.fingerprint": (model.fingerprint, built_in, chemical),
        "model.max_nodes": (model.max_nodes, job.task == GENERATION, GENERATION),
        "training.split_by": (training.split_by != "random", molecules, "a table of molecules"),
        "training.own_prior": (training.own_prior, job.task == LABELLED[0], LABELLED[0]),
        "privacy.labels": (job.privacy.labels == "own", job.task in LABELLED, " and ".join(LABELLED)),
    }
    for key, (is_set, applies, scope) in uses.items():
        if is_set and not applies:
            yield f"{key}: applies only to {scope}; remove the key"


def _files(job: "Settings") -> Iterator[str]:
    models = ("mlp",) if job.task == GENERATION else MODEL_NAMES
    yield from files_and_model(job, one_of=["graphs", "table"], optional=["nodes", "edges"], models=models)
    for name in job.parties:
        party = job.party(name)
        if party.table is not None and any(one is not None for one in (party.graphs, party.nodes, party.edges)):
            yield f"parties.{name}: give either a table of molecules, or graphs, nodes and edges; remove the other"
        elif party.graphs is not None:
            absent = (key for key in ("nodes", "edges") if getattr(party, key) is None)
            yield from (f"parties.{name}.{key}: this key is required beside graphs; add it" for key in absent)
            if has_molecules(job):
                yield f"parties.{name}: has graph tables where another party has molecules; give all the same form"
        for key in ("weight", "owner", "unlisted"):
            if getattr(party, key):
                yield f"data.{key}: has no meaning for whole graphs, whose edge columns are features; remove the key"
        if party.directed and (party.table is not None or job.task == GENERATION):
            yield "data.directed: bonds and generated edges have no direction; remove the key"


def _settings(job: "Settings") -> Iterator[str]:
    model = job.model
    privacy = job.privacy
    if privacy.cross_edges != "drop":
        yield "privacy.cross_edges: no edge joins two whole graphs; remove the key"
    if privacy.attention == "global":
        yield "privacy.attention: attention stays within each whole graph; remove the key"
    for key in ("knn", "learned_edges", "edge_loss"):
        if getattr(model, key):
            yield f"model.{key}: applies only to the nodes of one graph; remove the key"
    if job.task == GENERATION and not model.built_in:
        yield f"model.name: {GENERATION} has only its built-in model; remove the key"
    if job.task == GENERATION and job.training.metric:
        yield f"training.metric: {GENERATION} picks its best round by the likelihood; remove the key"
    private = privacy.unit is not None
    if privacy.labels == "own" and private:
        yield f"{_OWN}: a head that learns without noise would void privacy.epsilon; use one or the other"
    if privacy.labels == "own" and job.training.selection != "uniform":
        yield f"training.selection: it asks for the parties' losses, which stay with them under {_OWN}; remove the key"
    if job.training.own_prior and (private or privacy.labels == "own" or job.training.fine_tune):
        yield f"training.own_prior: goes with none of privacy.epsilon, training.fine_tune and {_OWN}; remove the key"


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _out_of_place(job)
    if job.task in TASKS:
        yield from _files(job)
        yield from _settings(job)


def unsendable(job: "Settings") -> Iterator[str]:
    sections = [job.data, *job.parties.values()]
    if job.privacy.labels == "own" and any(one.label != ["label"] or one.positive for one in sections):
        yield (
            f"under {_OWN} the names of labels and classes stay at their sites, but every site reads the job; "
            f"remove the keys label and positive, and set {_OWN}, so that each site takes its own label columns"
        )


def effects(job: "Settings") -> Iterator[Effect]:
    if job.privacy.labels == "own":
        yield Effect(_OWN, resumable=False)
