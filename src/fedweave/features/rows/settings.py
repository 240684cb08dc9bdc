"""Networks for tables, pictures and texts."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_serializer

from fedweave.settings import aggregation
from fedweave.settings.base import Settings
from fedweave.settings.keys import SAMPLE_WEIGHT, Keys, dotted
from fedweave.settings.messages import apart
from fedweave.settings.models import OTHER, Network
from fedweave.settings.rows import OnRows, form_of, share_in_a_round
from fedweave.settings.section import Effect, Section

ROW_NETWORKS = {
    "linear": Network("core.row_networks:Linear"),
    "mlp": Network("core.row_networks:RowMLP"),
    "cnn": Network("core.row_networks:Convolutional", dotted(model="channels")),
}

_UNREAD = {"linear": ("layers", "hidden", "dropout"), "cnn": ("input_dropout",)}


class Architecture(Section):
    """The keys of `[model]` that one party sets for itself."""

    name: Literal["linear", "mlp", "cnn"] | None = None
    layers: Annotated[int, Field(ge=1, le=256)] | None = None
    hidden: Annotated[int, Field(ge=1, le=65536)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    arguments: dict[str, Any] | None = None

    @model_serializer
    def keys_set(self) -> dict[str, Any]:
        """A job file has no way to write None."""
        return {key: value for key, value in self if value is not None}


class Model(Section):
    architectures: dict[str, Architecture] = {}
    decoder_rank: Annotated[int, Field(ge=1, le=64)] | None = None
    """Zero in a baseline, which has no hypernetwork."""


def architectures(model: Any) -> list[Architecture]:
    """Each once, in an order that does not depend on the job file's."""
    distinct = {json.dumps(one.keys_set(), sort_keys=True, default=str): one for one in model.architectures.values()}
    return [distinct[text] for text in sorted(distinct)]


def _architectures(job: Settings) -> Iterator[str]:
    model = job.model
    absent = [name for name in job.parties if model.architectures and name not in model.architectures]
    if absent:
        yield f"model.architectures: has no entry for {absent[0]}; add one, which may be empty"
    for party, one in model.architectures.items():
        name = one.name or model.name
        fitting = {"name", "layers", "hidden", "channels"} if model.built_in else {"arguments"}
        fitting -= {"channels"} if name == "mlp" else {"layers", "hidden", "channels"} if name == "linear" else set()
        for key in sorted(one.keys_set().keys() - fitting):
            yield f"model.architectures.{party}.{key}: does not apply to {one.name or model.title}; remove the key"
        if one.name == "cnn" and form_of(job) != "images":
            yield f"model.architectures.{party}.name: cnn reads pictures; use linear or mlp"


class RowSpec(OnRows):
    title = "a network for classification or regression"
    extensible = OnRows.tasks
    models = tuple(ROW_NETWORKS)
    tables = {"model": Model}

    def feature(self) -> str:
        return "feature:RowNetworks"

    @property
    def network(self) -> Network:
        return ROW_NETWORKS.get(self.job.model.title, OTHER)

    @property
    def networks_differ(self) -> bool:
        return len(architectures(self.job.model)) > 1

    def keys(self) -> Keys:
        model = self.job.model
        of_others = (ROW_NETWORKS[one.name].keys for one in model.architectures.values() if one.name)
        return super().keys().union(SAMPLE_WEIGHT, *of_others) | (
            frozenset() if model.built_in else dotted(model="arguments")
        )

    def unread(self) -> Mapping[str, str]:
        return {} if self.job.model.architectures else {"model.decoder_rank": "the hypernetwork of model.architectures"}

    def units(self) -> tuple[str, ...]:
        return ("record", "party") if self.job.is_regression else ("record", "party", "label")

    def default_model(self) -> str:
        return {"table": "mlp", "text": "linear", "images": "cnn"}[form_of(self.job)]

    def defaults(self) -> dict[str, Any]:
        job = self.job
        form = form_of(job)
        training = job.training
        usual: dict[str, Any] = {}
        # One exact step on all rows is cheap for a small network, and does not mind how unlike the parties are.
        is_heavy = form == "images" or not job.model.built_in
        if (is_heavy or training.local_epochs) and not training.peer_graph:
            usual["training.strategy"] = "fedavg"
        has_noise = job.privacy.epsilon and job.privacy.unit != "label"
        if is_heavy and training.strategy != "gradient" and not has_noise:
            usual |= {"training.rounds": 80, "training.patience": 25, "training.decay": 0.95}
            if form == "images" and job.model.built_in and not job.is_regression:  # Squared errors outgrow plain steps.
                usual["training.optimizer"] = "sgd"
        elif form == "text":
            usual |= {"training.rounds": 100, "training.patience": 25}
        if form == "images":
            usual["training.validation"] = 0.1
        if form == "text" and self.unit in ("record", "party"):  # Every weight gets noise.
            usual["model.buckets"] = 2**14 if job.model.name == "linear" else 2**12
        return usual | super().defaults()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        model = job.model
        yield from _architectures(job)
        if model.name == "cnn" and form_of(job) != "images":
            yield "model.name: cnn reads pictures; name them as a party's images, or use linear or mlp"
        if model.architectures:
            yield from apart(aggregation.sfl(job), "model.architectures", "weights of different networks do not mix")
            if model.weights:
                yield "model.weights: under model.architectures a hypernetwork makes the weights; remove the key"
        else:
            unread = (key for key in _UNREAD.get(model.title, ()) if model.changes(key))
            yield from (f"model.{key}: does not apply to {model.title}; remove the key" for key in unread)
        if model.name == "cnn" and job.privacy.unit == "record":
            for key in ("dropout", "hidden", "input_dropout", "layers"):
                if model.changes(key):
                    yield f'model.{key}: the small cnn of privacy.unit = "record" has only model.channels; remove it'
        yield from super().conflicts()

    def effects(self) -> Iterator[Effect]:
        if self.networks_differ:
            yield Effect("model.architectures", ("update",))
        yield from super().effects()

    def baseline(self) -> dict[str, Any]:
        job = self.job
        changed = super().baseline()
        if job.model.architectures:
            changed["model.decoder_rank"] = 0
        if job.training.local_epochs:  # So that it trains on as many examples as the federation.
            changed["training.local_epochs"] = job.training.local_epochs * share_in_a_round(job)
        return changed


SPECS = (RowSpec,)
