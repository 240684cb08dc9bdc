"""Keys that a job sets, but that nothing in it would read.

They are refused when training starts, and not when a job file is opened: a model that was trained
beside such a key has it among its settings, and still predicts.
"""

from collections.abc import Iterator
from typing import Any

from fedweave.features.graphs import settings
from fedweave.features.links import settings as links
from fedweave.features.nodes import settings as nodes
from fedweave.features.rows import settings as rows
from fedweave.job.job import Job
from fedweave.settings.section import Section
from fedweave.settings.tables import Party

_OF_NODEFORMER = (
    "attention",
    "random_features",
    "samples",
    "temperature",
    "orders",
    "bias_transform",
    "edge_loss",
    "activation",
    "jumping_knowledge",
)
_OF_EDGES = ("source", "target", "directed", "weight", "owner", "derive", "edge_type", "ends")


def _is_set(section: Section, key: str) -> bool:
    """Turning off what is off anyway asks for nothing."""
    usual = type(section).model_fields[key].get_default(call_default_factory=True)
    value = section.given().get(key, usual)
    return bool(value != usual and (value or usual))


def _has_edges(party: Party) -> bool:
    """A PyG `Data` brings its own."""
    return party.edges is not None or hasattr(party.nodes, "edge_index")


def _has_classes(job: Job, party: Party) -> bool:
    return (party.own_task or job.task).endswith("classification") or job.extensions.task is not None


def _data_readers(job: Job, parties: list[Party]) -> dict[str, tuple[Any, str]]:
    """By key, whether any of these parties reads it, and what would."""
    readers: dict[str, tuple[Any, str]] = {
        key: (any(map(_has_edges, parties)), "a table of edges") for key in _OF_EDGES
    }
    if job.task == settings.GENERATION:  # They name the columns of the edges that it writes.
        del readers["source"], readers["target"]
    readers["unlisted"] = any(party.labels is not None for party in parties), "a labels table"
    readers["positive"] = any(_has_classes(job, party) for party in parties), "classification"
    return readers


def _readers(job: Job, parties: list[Party]) -> dict[str, tuple[Any, str]]:
    """By dotted key, whether this job reads it, and what would."""
    name = job.model.name
    is_nodeformer = name == "nodeformer"
    on_nodes = job.task in nodes.TASKS
    on_pictures = job.task in rows.TASKS and rows.form_of(job) == "images"
    stacks_layers = name in ("gcn", "sage", "gat", "mlp") and job.task in (
        *nodes.TASKS,
        *links.TASKS,
        *settings.LABELLED,
    )
    classified = [party for party in parties if _has_classes(job, party)]
    readers: dict[str, tuple[Any, str]] = {
        f"model.{key}": (is_nodeformer, 'model.name = "nodeformer"') for key in _OF_NODEFORMER
    }
    readers |= {
        "privacy.attention": (is_nodeformer, 'model.name = "nodeformer"'),
        "model.heads": (is_nodeformer or name == "gat", 'model.name = "gat" or "nodeformer"'),
        "model.root_weight": (
            stacks_layers or (on_nodes and name in ("gin", "vfgnn")),
            "gcn, sage, gat and mlp on a graph, and gin and vfgnn on nodes",
        ),
        "model.knn": (on_nodes, "a node task"),
        "model.dropout": (job.model.built_in, "a built-in model"),
        "model.input_dropout": (
            job.model.built_in and job.task != settings.GENERATION and not (on_pictures and name == "fedssl"),
            "a built-in model that reads features",
        ),
        "privacy.folds": (on_nodes, 'a node task under privacy.cross_edges = "scores"'),
        "training.class_weight": (classified or job.training.class_weight == "none", "classification"),
        "report.alert_budget": (any(len(party.label) == 1 for party in classified), "one label of two classes"),
    }
    if job.setting == "vertical":
        on_graphs = name == "vfgnn" and any(map(_has_edges, parties))
        readers |= dict.fromkeys(
            ("model.layers", "model.aggregator", "model.root_weight"), (on_graphs, "vfgnn with a table of edges")
        )
    return readers


def _refusal(path: str, reader: str) -> str:
    return f"{path}: this job has no use for it, as it applies only to {reader}; remove the key"


def unread_keys(job: Job, given: Job | None = None) -> Iterator[str]:
    """An error for each such key.

    Args:
        given: the user's own job, where `job` also has the settings of an earlier model.
    """
    parties = {name: job.party(name) for name in job.parties}
    given = given or job
    for key, (is_read, reader) in _data_readers(job, list(parties.values())).items():
        if _is_set(given.data, key) and not is_read:
            yield _refusal(f"data.{key}", reader)
    for name, party in parties.items():
        for key, (is_read, reader) in _data_readers(job, [party]).items():
            if _is_set(given.parties[name], key) and not is_read:
                yield _refusal(f"parties.{name}.{key}", reader)
    for path, (is_read, reader) in _readers(job, list(parties.values())).items():
        table, key = path.split(".")
        if _is_set(getattr(given, table), key) and not is_read:
            yield _refusal(path, reader)
