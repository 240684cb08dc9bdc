"""The rules for differential privacy in a horizontal job. It goes only with the keys that are listed as checked."""

from collections.abc import Iterator
from typing import Any

from fedweave.settings import keys
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys, dotted

WHOLE_UNITS = ("record", "node", "party")
"""Those that protect rows whole, features and labels, and so pay for every round."""

_STRATEGIES = ("gradient", "fedavg", "fedprox", "fedadam", "fedyogi")
_SGD_BATCH = 3000
"""The rows that a step of DP-SGD expects over all parties, unless that is over a quarter of them."""
_USED_BY = {
    "clip": WHOLE_UNITS,
    "sampling_rate": ("record", "node"),
    "max_degree": ("node",),
    "bounds": WHOLE_UNITS,
    "release_validation": WHOLE_UNITS,
}
CHECKED = (
    keys.EVERY_JOB
    | keys.LABELLED_ROWS
    | keys.EDGES
    | keys.TYPES
    | keys.NETWORK
    | keys.DROPOUT
    | keys.STEPS
    | keys.SUMS
    | keys.EPSILON
    | keys.NODEFORMER - dotted(privacy="attention")
    | dotted(
        data="edge_id owner owner_codes text graph smiles derive label_type pixel_range",
        model="heads root_weight arguments buckets ngrams channels image_size descriptors fingerprint knn aggregator "
        "fanout bins l2 bases augment mirror",
        training="local_epochs local_steps strategy decay proximal server_learning_rate split_by validate_every "
        "parties_per_round deadline",
        privacy=f"cross_edges folds delta {' '.join(_USED_BY)}",
        simulation="step_seconds slowdown bandwidth latency dropout update_factor",
    )
)
_AFTER_OWN_NOISE = dotted(training="compression bits upload_share aggregation trim")
"""These show or change single updates, and so need each party's own noise to be enough."""


def is_pure(job: Settings) -> bool:
    """Whether the guarantee comes from randomised response, whose delta is zero."""
    return job.privacy.unit == "label" or (job.privacy.unit == "scores" and not job.is_regression)


def defaults(job: Settings, unit: str | None) -> dict[str, Any]:
    if unit not in WHOLE_UNITS:
        return {}
    given = job.training.given()
    takes_steps = unit == "party" or given.get("local_epochs") or (given.get("local_steps") or 1) > 1
    return {
        "training.strategy": "fedavg" if takes_steps else "gradient",
        "training.validation": 0.1,
        "training.rounds": 20 if unit == "party" else 300,
    }


def sgd_defaults(job: Settings, train_rows: int, adam_rate: float = 0.01) -> dict[str, Any]:
    """Those of DP-SGD that depend on the row counts, in place of those of training without noise."""
    training = job.training
    if not uses_sgd(job):
        return {}
    found = {"model.dropout": 0.0, "training.weight_decay": 0.0}
    found["training.learning_rate"] = adam_rate if training.optimizer == "adam" else 1.0
    if training.batch_size is None:
        found["privacy.sampling_rate"] = float(f"{min(0.25, _SGD_BATCH / max(train_rows, 1)):.2g}")
    return found


def uses_sgd(job: Settings) -> bool:
    return job.privacy.epsilon is not None and job.privacy.unit in ("record", "node")


def _own_keys(job: Settings, units: tuple[str, ...]) -> Iterator[str]:
    privacy = job.privacy
    if privacy.unit and privacy.epsilon is None:
        yield "privacy.epsilon: this key is required beside privacy.unit; add it, as in epsilon = 3"
    if privacy.epsilon and not privacy.unit:
        choice = f"set it to one of {', '.join(units)}" if units else f"none goes with {job.task}, so remove both"
        yield f"privacy.unit: an epsilon needs the unit that it protects; {choice}"
    if not privacy.unit and privacy.changes("delta"):
        yield "privacy.delta: has no effect without privacy.epsilon; add that, or remove the key"
    for key, readers in _USED_BY.items():
        if privacy.changes(key) and privacy.unit not in readers:
            yield f"privacy.{key}: applies only to privacy.unit {' or '.join(readers)}; remove the key"
    if privacy.sampling_rate and job.training.batch_size:
        yield "privacy.sampling_rate and training.batch_size both set the size of a sample; remove one"
    for name, (low, high) in privacy.bounds.items():
        if not low < high:
            yield f"privacy.bounds: the bounds of {name!r} must be the lowest value, then a higher one"


def _unchecked(job: Settings, setting: str, checked: Keys) -> Iterator[str]:
    shares_noise = job.privacy.unit == "party"
    if not shares_noise:
        checked |= _AFTER_OWN_NOISE
    for path in job.changed_keys():
        if path not in checked:
            yield f"{path}: the guarantee of {setting} is not known to hold with it; remove one of them"
    strategies = _STRATEGIES if shares_noise else (*_STRATEGIES, "scaffold")
    strategy = job.training.strategy_name
    if strategy not in strategies:
        yield f"training.strategy: {setting} does not cover {strategy}; use {', '.join(strategies)}"


def conflicts(job: Settings, units: tuple[str, ...], checked: Keys) -> Iterator[str]:
    """`units` are those that cover the job, and `checked` the feature's own keys that leave a guarantee whole."""
    yield from _own_keys(job, units)
    unit = job.privacy.unit
    setting = f'privacy.unit = "{unit}"'
    if unit in units:
        yield from _unchecked(job, setting, CHECKED | checked)
    elif unit:
        remedy = f"use {', '.join(units)}" if units else "no unit does, so remove the key"
        yield f"{setting} does not cover {job.task} with {job.model.title}; {remedy}"
