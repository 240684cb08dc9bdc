"""Split networks: each party of a vertical job embeds its own columns and edges."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from fedweave.settings import aggregation, keys
from fedweave.settings.base import Settings
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.moments import has_moments
from fedweave.settings.section import Effect, Section
from fedweave.settings.spec import Files
from fedweave.settings.vertical import VERTICAL, Vertical

Epsilon = Annotated[float, Field(ge=0.01, le=10_000)]


class Model(Section):
    initial: Literal["own", "joint"] = "own"
    combine: Literal["concat", "mean", "regression"] | None = None
    middle_layers: Annotated[int, Field(ge=0, le=16)] | None = None
    agreement: Annotated[float, Field(ge=0)] | None = None


class Privacy(Section):
    mechanism: Literal["gaussian", "james-stein"] = "gaussian"
    release_epsilon: Epsilon | None = None
    total_epsilon: Epsilon | None = None
    release_once: bool = False
    noise_on: Literal["both", "embeddings", "gradients"] = "both"
    max_norm: bool = False


def has_noise(job: Settings) -> bool:
    return bool(job.privacy.release_epsilon or job.privacy.total_epsilon)


def _noise(job: Settings) -> Iterator[str]:
    privacy = job.privacy
    if privacy.release_epsilon and privacy.total_epsilon:
        yield "privacy.release_epsilon and privacy.total_epsilon each settle the noise; set one"
    for key in ("mechanism", "release_once", "noise_on", "clip"):
        if privacy.changes(key) and not has_noise(job):
            yield f"privacy.{key}: needs an amount of noise; set privacy.total_epsilon or privacy.release_epsilon"
    if has_noise(job) and has_moments(job):
        yield "data.as_of releases an id at each of its moments, which the noise is not sized for; remove one"
    if has_noise(job) and job.model.agreement:
        yield "model.agreement releases every row in every step, which the noise is not sized for; remove one"
    if privacy.release_once and job.model.initial == "joint":
        yield 'privacy.release_once trains nothing at the parties, and model.initial = "joint" does; remove one'
    if privacy.release_once and privacy.noise_on == "gradients":
        yield 'privacy.noise_on = "gradients" leaves the one release without noise; remove the key'


class SplitSpec(Vertical):
    title = f"{VERTICAL} with vfgnn or mlp"
    tasks = ("node-classification", "node-regression", "classification", "regression")
    regression = ("node-regression", "regression")
    models = ("vfgnn", "mlp")
    tables = {"model": Model, "privacy": Privacy}
    kept = tuple(dotted(privacy="mechanism release_epsilon total_epsilon release_once noise_on"))

    @property
    def on_nodes(self) -> bool:
        return self.job.task.startswith("node")

    def feature(self) -> str:
        return "feature:SplitNetwork"

    def files(self) -> Files:
        return Files(("nodes", "edges", "labels", "table") if self.on_nodes else ("table", "labels"), ("features",))

    def keys(self) -> Keys:
        job = self.job
        found = super().keys() | keys.EDGES | keys.STEPS | keys.DROPOUT
        found |= dotted(data="derive", model="hidden embedding", training="checkpoint_every", privacy="delta clip")
        if job.model.name == "vfgnn" and any(party.has_edges for party in job.parties.values()):
            found |= dotted(model="layers aggregator root_weight")
        return found

    def default_model(self) -> str:
        return "vfgnn" if self.on_nodes else "mlp"

    def defaults(self) -> dict[str, Any]:
        if self.on_nodes:
            return {"training.rounds": 150, "training.patience": 30}
        return {"training.rounds": 30, "training.patience": 5}

    def conflicts(self) -> Iterator[str]:
        job = self.job
        is_joint = job.model.initial == "joint"
        yield from super().conflicts()
        if any(party.table is not None and party.nodes is not None for party in job.parties.values()):
            yield "parties: a party's rows are its nodes or its table; name one of the two"
        if job.topology == "peers":
            yield f'topology = "peers" has no server, which {VERTICAL} needs for its middle layers; remove the key'
        if is_joint and job.model.input_dropout:
            yield 'model.input_dropout: under model.initial = "joint" the columns are masked once, whole; remove it'
        yield from _noise(job)
        yield from self.label_privacy_conflicts(
            "for noise on embeddings and gradients set privacy.total_epsilon or privacy.release_epsilon"
        )
        valued = aggregation.contributions(job)
        if valued and is_joint:
            yield f'{valued} leaves embeddings out, and under model.initial = "joint" each mixes all parties'
        elif valued and has_noise(job):
            yield f"{valued} sends more embeddings than the noise is sized for; remove one of the two"

    def effects(self) -> Iterator[Effect]:
        yield Effect(VERTICAL, ("overlap", "embeddings"), needs_everyone=True, joint=True)
        yield from super().effects()

    def baseline(self) -> dict[str, Any]:
        """It has no need of secret sharing either."""
        no_noise = {"privacy.release_epsilon": None, "privacy.total_epsilon": None, "privacy.max_norm": False}
        return super().baseline() | no_noise | {"privacy.release_once": False, "model.initial": "own"}


SPECS = (SplitSpec,)
