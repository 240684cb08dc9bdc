"""Differential privacy. It goes only with the settings that are listed here as checked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.features.rows import settings
from fedweave.settings import networks
from fedweave.settings.forms import FILE_KEYS
from fedweave.settings.section import Count, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

Unit = Literal["record", "party", "edge", "node", "label", "scores", "user"]

WHOLE_UNITS = ("record", "node", "party")
"""Those that protect rows whole, features and labels, and so pay for every round."""
KEPT = ("privacy.unit", "privacy.epsilon", "privacy.delta")

_NODES = ("node-classification", "node-regression")
_RECORDS = ("classification", "regression", "graph-classification", "graph-regression")
_TASKS = {
    "record": (*_RECORDS, *_NODES),
    "party": (*_RECORDS, *_NODES),
    "edge": _NODES,
    "node": _NODES,
    "label": ("classification", "graph-classification", "node-classification"),
    "scores": _NODES,
    "user": ("rating",),
}
_STRATEGIES = ("gradient", "fedavg", "fedprox", "fedadam", "fedyogi")
_SGD_BATCH = 3000
"""The rows that a step of DP-SGD expects over all parties, unless that is over a quarter of them."""


class Privacy(Section):
    unit: Unit | None = None
    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """None in a baseline, which keeps the `unit` and so the model, but adds no noise."""
    delta: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-5
    clip: Annotated[float, Field(ge=1e-4, le=1e3)] = 1.0
    sampling_rate: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    max_degree: Count = 100
    bounds: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    release_validation: bool = False


_USED_BY = {
    "clip": WHOLE_UNITS,
    "sampling_rate": ("record", "node"),
    "max_degree": ("node",),
    "bounds": WHOLE_UNITS,
    "release_validation": WHOLE_UNITS,
}
_CHECKED = {
    "data": (
        "id label split source target directed weight owner ignore categorical missing unlisted positive encoding "
        "delimiter header_row sheet decimal dates text graph smiles "
        f"derive node_type edge_type label_type ends {' '.join(FILE_KEYS)}"
    ),
    "model": (
        "name hidden layers heads dropout input_dropout root_weight arguments buckets ngrams channels image_size "
        "descriptors fingerprint knn aggregator fanout attention random_features samples temperature orders "
        "bias_transform edge_loss activation jumping_knowledge learned_edges depth bins leaf_rows l2 bases "
        "augment mirror pseudo_labels confidence balance blend"
    ),
    "training": (
        "rounds patience batch_size local_epochs local_steps strategy checkpoint_every optimizer learning_rate "
        "weight_decay class_weight metric validation test dtype device threads decay proximal server_learning_rate "
        "split_by validate_every parties_per_round deadline labelled_share"
    ),
    "privacy": (
        "secure_aggregation min_parties min_count cross_edges folds labelled_rounds protect_unlabelled "
        + " ".join(Privacy.model_fields)
    ),
    "report": "alert_budget tolerance synthetic",
    "simulation": "step_seconds slowdown bandwidth latency dropout update_factor",
}
_AFTER_OWN_NOISE = " compression bits upload_share aggregation trim"
"""Keys of `[training]` that show or change single updates, and so need each party's own noise to be enough."""
_OF_AGGREGATION = "name hidden layers dropout"


def aggregates_once(job: "Settings") -> bool:
    """Whether a node task is trained as `PrivateNodes`, in which no message is passed during training."""
    return job.task in _NODES and job.privacy.unit in ("record", "edge", "node")


def hops(job: "Settings") -> int:
    return job.model.layers if aggregates_once(job) and job.model.name != "mlp" else 0


def is_pure(job: "Settings") -> bool:
    """Whether the guarantee comes from randomised response, whose delta is zero."""
    return job.privacy.unit == "label" or (job.privacy.unit == "scores" and not job.is_regression)


def defaults(job: "Settings") -> dict[str, Any]:
    privacy = job.privacy
    training = job.training
    unit = privacy.unit or ("record" if privacy.epsilon and job.task in _RECORDS else None)
    keys: dict[str, Any] = {"privacy.unit": unit} if unit else {}
    if job.model.name == "fedssl":
        return keys
    if unit in WHOLE_UNITS:
        given = training.given()
        takes_steps = unit == "party" or given.get("local_epochs") or (given.get("local_steps") or 1) > 1
        keys |= {"training.strategy": "fedavg" if takes_steps else "gradient", "training.validation": 0.1}
        keys["training.rounds"] = 20 if unit == "party" else 300
    if unit in ("edge", "node"):
        keys |= {"model.hidden": 16, "model.layers": 1 if unit == "node" else 2}
    if unit in ("record", "party") and job.task in settings.TASKS and settings.form_of(job) == "text":
        keys["model.buckets"] = 2**14 if job.model.name == "linear" else 2**12  # Every weight gets noise.
    if unit == "record" and job.task in _NODES:
        keys["model.name"] = "mlp"
    if unit == "scores":
        keys["privacy.cross_edges"] = "scores"
    # A delta must be well under one in the number of units, and edges are many.
    return keys | ({"privacy.delta": 1e-7} if unit == "edge" else {})


def settled(job: "Settings", train_rows: int) -> dict[str, Any]:
    """Defaults that depend on the row counts, in place of those of training without noise."""
    training = job.training
    unit = job.privacy.unit
    if job.privacy.epsilon is None or unit not in ("record", "node") or job.model.name == "fedssl":
        return {}
    rate = 0.03 if job.model.name == "linear" else 0.01
    keys = {"model.dropout": 0.0, "training.weight_decay": 0.0}
    keys |= {"model.channels": 16} if job.model.name == "cnn" else {}
    keys["training.learning_rate"] = rate if training.optimizer == "adam" else 1.0
    if training.batch_size is None:
        keys["privacy.sampling_rate"] = float(f"{min(0.25, _SGD_BATCH / max(train_rows, 1)):.2g}")
    return keys


def _changed(section: Section, checked: str) -> Iterator[str]:
    for key, field in type(section).model_fields.items():
        usual = field.get_default(call_default_factory=True), False, None
        if key not in checked.split() and getattr(section, key) not in usual:
            yield key


def _own_keys(job: "Settings") -> Iterator[str]:
    privacy = job.privacy
    if privacy.unit and privacy.epsilon is None:
        yield "privacy.epsilon: this key is required beside privacy.unit; add it, as in epsilon = 3"
    if privacy.epsilon and not privacy.unit:
        units = [unit for unit, tasks in _TASKS.items() if job.task in tasks]
        choice = f"set it to one of {', '.join(units)}" if units else f"none goes with {job.task}, so remove both"
        yield f"privacy.unit: an epsilon needs the unit that it protects; {choice}"
    if not privacy.unit and privacy.delta != Privacy().delta:
        yield "privacy.delta: has no effect without privacy.epsilon; add that, or remove the key"
    for key in _changed(privacy, " ".join(type(privacy).model_fields.keys() - _USED_BY.keys())):
        if privacy.unit not in _USED_BY[key]:
            yield f"privacy.{key}: applies only to privacy.unit {' or '.join(_USED_BY[key])}; remove the key"
    if privacy.sampling_rate and job.training.batch_size:
        yield "privacy.sampling_rate and training.batch_size both set the size of a sample; remove one"
    for name, (low, high) in privacy.bounds.items():
        if not low < high:
            yield f"privacy.bounds: the bounds of {name!r} must be the lowest value, then a higher one"


def _unchecked(job: "Settings", setting: str) -> Iterator[str]:
    parties = [job.party(name) for name in job.parties]
    shares_noise = job.privacy.unit == "party"
    for table, checked in _CHECKED.items():
        checked += _AFTER_OWN_NOISE if table == "training" and not shares_noise else ""
        for section in parties if table == "data" else [getattr(job, table)]:
            for key in _changed(section, checked):
                yield f"{table}.{key}: the guarantee of {setting} is not known to hold with it; remove one of them"
    strategies = _STRATEGIES if shares_noise else (*_STRATEGIES, "scaffold")
    strategy = job.training.strategy_name
    if strategy not in strategies:
        yield f"training.strategy: {setting} does not cover {strategy}; use {', '.join(strategies)}"
    if job.model.name == "boosted-trees" and job.privacy.unit != "label":
        yield f'model.name: boosted trees sum exact histograms, which {setting} does not cover; use "linear" or "mlp"'


def _of_nodes(job: "Settings", setting: str) -> Iterator[str]:
    unit = job.privacy.unit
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
        yield from (
            f"model.{key}: has no effect under {setting}; remove it" for key in _changed(model, _OF_AGGREGATION)
        )
    if unit == "record" and (networks.beyond_plain(job) or any(job.party(name).derive for name in job.parties)):
        yield f"{setting}: types and derived features bring a node's neighbours into its record; use plain tables"
    if aggregates_once(job) and any(job.party(name).weight for name in job.parties):
        yield f"data.weight: under {setting} every edge counts once; remove the key"


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _own_keys(job)
    unit = job.privacy.unit
    if not unit:
        return
    setting = f'privacy.unit = "{unit}"'
    if job.task not in _TASKS[unit]:
        yield f"{setting} does not cover {job.task}; it covers {', '.join(_TASKS[unit])}"
        return
    yield from _unchecked(job, setting)
    if unit == "record" and job.model.name == "cnn":
        unused = set(_changed(job.model, "")) & {"hidden", "layers", "dropout", "input_dropout"}
        yield from (
            f"model.{key}: the small cnn of {setting} has only model.channels; remove it" for key in sorted(unused)
        )
    if job.task in _NODES:
        yield from _of_nodes(job, setting)


def baseline(job: "Settings") -> dict[str, Any]:
    """A baseline sends nothing, so it needs no noise."""
    return {"privacy.epsilon": None}
