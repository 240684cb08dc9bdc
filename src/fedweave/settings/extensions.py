"""Tasks, protocols and attacks from other packages. Reading a job imports none of them."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, field_validator

from fedweave.own_code import code_of, registered
from fedweave.settings.rounds import single_updates
from fedweave.settings.section import Effect, KindName, Names, Section, as_list

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("horizontal", "vertical", "transfer", "devices")

BASE_TASKS = (
    "classification",
    "regression",
    "node-classification",
    "node-regression",
    "edge-classification",
    "graph-classification",
    "graph-regression",
)
"""Those whose files an own task can read."""


class Extensions(Section):
    task: str | None = None
    protocol: str | None = None
    protocol_options: dict[str, bool | int | float | str] = {}
    discloses: Annotated[list[KindName], BeforeValidator(as_list)] = []
    attacks: Names = []

    @field_validator("task")
    @classmethod
    def _is_code(cls, name: str | None) -> str | None:
        if name is not None and ":" not in name:
            raise ValueError("must be package.module:name; a registered name goes under the job's own task key")
        return name

    @field_validator("protocol")
    @classmethod
    def _known_protocol(cls, name: str | None) -> str | None:
        return name if name is None else code_of(name, "protocols")

    @field_validator("attacks")
    @classmethod
    def _known_attacks(cls, names: list[str]) -> list[str]:
        return [code_of(name, "attacks") for name in names]


def with_own_task(keys: dict[str, Any], built_in: tuple[str, ...]) -> dict[str, Any]:
    """A registered `task` becomes the one that it builds on, and `extensions.task`."""
    task = keys.get("task")
    table = keys.get("extensions", {})
    if isinstance(task, str) and task not in built_in and isinstance(table, Mapping):
        for base in BASE_TASKS:
            code = registered(f"tasks.{base}").get(task)
            if code:
                return keys | {"task": base, "extensions": {**table, "task": code}}
    return keys


def _against_both(job: "Settings") -> Iterator[tuple[object, str]]:
    yield job.setting != "horizontal", f'setting = "{job.setting}", which has its own losses and protocols'
    yield job.model.name == "boosted-trees", "boosted trees, which grow by their own rule"
    yield job.privacy.unit, "differential privacy, whose guarantee would then rest on that code"


def _against_task(job: "Settings") -> Iterator[tuple[object, str]]:
    yield job.task not in BASE_TASKS, f"{job.task}; it builds on one of {', '.join(BASE_TASKS)}"
    yield job.model.name == "fedssl", "fedssl, which has its own losses"
    yield job.cross_edges == "scores", 'privacy.cross_edges = "scores", which has to know what a score means'
    yield job.privacy.labels == "own", 'privacy.labels = "own"'
    yield job.training.metric, "training.metric, since the task names its own"


def _against_protocol(job: "Settings") -> Iterator[tuple[object, str]]:
    reason = "which has its own way to send the updates"
    setting = single_updates(job)
    yield setting, f"{setting}, {reason}"
    yield job.training.compression != "none", f"training.compression, {reason}"
    yield job.privacy.encryption == "paillier", f"privacy.encryption, {reason}"
    yield job.topology == "peers", 'topology = "peers", which has no coordinator'
    yield not job.privacy.secure_aggregation, f"privacy.secure_aggregation = false, {reason}"


def conflicts(job: "Settings") -> Iterator[str]:
    for key, against in (("task", _against_task), ("protocol", _against_protocol)):
        for holds, other in (*_against_both(job), *against(job)) if getattr(job.extensions, key) else ():
            if holds:
                yield f"extensions.{key} cannot go with {other}; remove one of them"
    for key in ("protocol_options", "discloses"):
        if getattr(job.extensions, key) and not job.extensions.protocol:
            yield f"extensions.{key}: only extensions.protocol reads this key; remove it"


def effects(job: "Settings") -> Iterator[Effect]:
    own = job.extensions
    if own.task:
        yield Effect(f'extensions.task = "{own.task}"', code=own.task)
    if own.protocol:
        setting = f'extensions.protocol = "{own.protocol}"'
        yield Effect(setting, tuple(own.discloses), needs_everyone=True, resumable=False, code=own.protocol)


def baseline(job: "Settings") -> dict[str, Any]:
    return {"extensions": Extensions(task=job.extensions.task)}
