"""The tables of a job file. `docs/job-file.md` describes each key."""

import codecs
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

MODEL_NAMES = ("gcn", "sage", "gat", "mlp", "nodeformer")
FILE_KEYS = ("nodes", "edges", "labels", "features")


def _as_text(value: Any) -> Any:
    """Let `unlisted = 0` and `positive = true` mean what they would in a table."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, list) else [value]


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def given(self) -> dict[str, Any]:
        """The keys that the user set, as opposed to defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}


class DataKeys(Section):
    """How to read the tables."""

    id: Annotated[Names, Field(min_length=1)] = ["id"]
    label: Annotated[Names, Field(min_length=1)] = ["label"]
    split: str = "split"
    source: Annotated[Names, Field(min_length=1)] = ["src"]
    target: Annotated[Names, Field(min_length=1)] = ["dst"]
    directed: bool = False
    weight: str | None = None
    owner: Annotated[Names, Field(max_length=2)] = []
    ignore: Names = []
    categorical: Names = []
    missing: Names | None = None
    unlisted: Text | None = None
    positive: Text | None = None
    encoding: str = "utf-8"
    delimiter: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("is not a text encoding; try utf-8, utf-16, cp1252 or gb18030") from None
        return codecs.lookup(name).name


class Party(DataKeys):
    """One party's tables, and the `[data]` keys that it overrides.

    Each table is a path, a glob, a list of those, or a pandas or Arrow table. `nodes` may also be a
    PyG `Data`, which then brings the edges too.
    """

    nodes: Any
    edges: Any = None
    labels: Any = None
    features: Any = None

    @model_validator(mode="before")
    @classmethod
    def _bare_data(cls, value: Any) -> Any:
        if isinstance(value, Party):
            return value
        if not isinstance(value, Mapping):
            return {"nodes": value}
        keys = dict(value)
        inner = keys.pop("data", {})
        return {**inner, **keys} if isinstance(inner, Mapping) else {"nodes": inner, **keys}


class Model(Section):
    """The network. None means that the default depends on the model or on the data."""

    name: Any = "gcn"
    hidden: Annotated[int, Field(ge=1, le=65536)] = 64
    layers: Annotated[int, Field(ge=1, le=256)] = 2
    heads: Count | None = None
    dropout: Share | None = None
    input_dropout: Share | None = None
    root_weight: bool | None = None
    knn: Annotated[int, Field(ge=0, le=1000)] = 0

    attention: bool = True
    random_features: Annotated[int, Field(ge=1, le=65536)] = 30
    samples: Annotated[int, Field(ge=0, le=1000)] = 5
    temperature: Annotated[float, Field(gt=0)] = 1.0
    orders: Annotated[int, Field(ge=0, le=8)] | None = None
    bias_transform: Literal["identity", "sigmoid"] = "identity"
    edge_loss: Annotated[float, Field(ge=0)] | None = None
    activation: bool = True
    jumping_knowledge: bool = False
    learned_edges: Annotated[int, Field(ge=0, le=1000)] = 0

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) or callable(value) else value

    @field_validator("name")
    @classmethod
    def _known_name(cls, name: Any) -> str | Callable[..., Any]:
        if callable(name) or (isinstance(name, str) and (name in MODEL_NAMES or ":" in name)):
            return name
        raise ValueError(f"must be one of {', '.join(MODEL_NAMES)}, or package.module:function")

    @property
    def built_in(self) -> bool:
        return isinstance(self.name, str) and self.name in MODEL_NAMES

    @property
    def title(self) -> str:
        """The name as text, also where it is a function."""
        if isinstance(self.name, str):
            return self.name
        return f"{self.name.__module__}:{getattr(self.name, '__qualname__', type(self.name).__name__)}"


class Training(Section):
    rounds: Count = 300
    patience: Annotated[int, Field(ge=0)] = 50
    strategy: Literal["gradient", "fedavg", "gossip"] | None = None
    local_steps: Count | None = None
    peer_graph: list[Annotated[Names, Field(min_length=2, max_length=2)]] = []
    batch_size: Count | None = None
    checkpoint_every: Count = 10
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    class_weight: Literal["auto", "balanced", "none"] = "auto"
    metric: Literal["accuracy", "macro_f1", "auc", "average_precision", "ks", "rmse", "mae"] | None = None
    validation: Share = 0.2
    test: Share = 0.2
    dtype: Literal["float32", "float64"] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None

    @property
    def strategy_name(self) -> str:
        """A peer graph implies gossip, and local steps without one imply FedAvg."""
        return self.strategy or (
            "gossip" if self.peer_graph else "fedavg" if (self.local_steps or 1) > 1 else "gradient"
        )


class Privacy(Section):
    cross_edges: Literal["drop", "scores", "exact"] = "drop"
    attention: Literal["local", "global"] = "local"
    secure_aggregation: bool = True
    min_parties: Annotated[int, Field(ge=2)] | None = None
    min_count: Count = 5
    folds: Annotated[int, Field(ge=2, le=100)] = 5


class Federation(Section):
    """How bytes are carried across machines. A local run ignores it."""

    timeout: Annotated[float, Field(ge=2, le=86400)] = 60
    approval_timeout: Annotated[float, Field(gt=0)] = 86400
    message_limit: Annotated[int, Field(ge=2**16, lt=2**31)] = 2**30
    piece_size: Annotated[int, Field(ge=2**10, le=2**26)] = 2**22


class Report(Section):
    tolerance: Annotated[float, Field(ge=0)] | None = None
    synthetic: bool = False
