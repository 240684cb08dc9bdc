"""The tables of a job file. `docs/job-file.md` describes each key."""

import codecs
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from fedweave.features.detection import settings as detection
from fedweave.features.few_labels import settings as few_labels
from fedweave.features.forecasting import settings as forecasting
from fedweave.features.graphs import settings as graphs
from fedweave.features.links import settings as links
from fedweave.features.nodes import settings as nodes
from fedweave.features.rating import settings as rating
from fedweave.features.rows import settings as rows
from fedweave.features.transfer import settings as transfer
from fedweave.features.vertical_linear import settings
from fedweave.own_code import code_of
from fedweave.settings import aggregation, dp, networks, rounds, sfl, vertical
from fedweave.settings.section import Count, Names, Section, Share, Text
from fedweave.settings.topics import gathered

MODEL_NAMES = tuple(dict.fromkeys(name for names in gathered("MODEL_NAMES") for name in names))


Metric = Literal[
    "accuracy", "macro_f1", "auc", "average_precision", "ks", "rmse", "mae", "mrr", "hits_at_10", "nmi", "map50"
]


class DataKeys(
    rating.DataKeys, networks.DataKeys, graphs.DataKeys, rows.DataKeys, detection.DataKeys, vertical.DataKeys
):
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
    header_row: Annotated[int, Field(ge=1, le=10_000)] | None = None
    sheet: Text | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None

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
    PyG `Data`, which then brings the edges too. `nodes` and `edges` may map types to tables.
    """

    nodes: Any = None
    edges: Any = None
    labels: Any = None
    features: Any = None
    pairs: Any = None
    graphs: Any = None
    table: Any = None
    images: Any = None
    ratings: Any = None
    series: Any = None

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


class Model(
    rating.Model,
    nodes.Model,
    networks.Model,
    links.Model,
    graphs.Model,
    rows.Model,
    few_labels.Model,
    detection.Model,
    aggregation.Model,
    vertical.Model,
    settings.Model,
    forecasting.Model,
):
    """The network. None means that the default depends on the model or on the data."""

    name: Any = "gcn"
    hidden: Annotated[int, Field(ge=1, le=65536)] = 64
    layers: Annotated[int, Field(ge=1, le=256)] = 2
    heads: Count | None = None
    dropout: Share | None = None
    input_dropout: Share | None = None
    root_weight: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) or callable(value) else value

    @field_validator("name")
    @classmethod
    def _known_name(cls, name: Any) -> str | Callable[..., Any]:
        return name if callable(name) else code_of(str(name), "models", MODEL_NAMES)

    @property
    def built_in(self) -> bool:
        return isinstance(self.name, str) and self.name in MODEL_NAMES

    @property
    def title(self) -> str:
        """The name as text, also where it is a function."""
        if isinstance(self.name, str):
            return self.name
        return f"{self.name.__module__}:{getattr(self.name, '__qualname__', type(self.name).__name__)}"


class Training(
    rating.Training,
    graphs.Training,
    rounds.Training,
    sfl.Training,
    few_labels.Training,
    detection.Training,
):
    rounds: Count = 300
    patience: Annotated[int, Field(ge=0)] = 50
    batch_size: Count | None = None
    local_epochs: Annotated[float, Field(gt=0)] | None = None
    checkpoint_every: Count = 10
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    class_weight: Literal["auto", "balanced", "none"] = "auto"
    metric: Metric | None = None
    validation: Share = 0.2
    test: Share = 0.2
    dtype: Literal["float32", "float64"] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None


class Privacy(
    rating.Privacy,
    nodes.Privacy,
    graphs.Privacy,
    aggregation.Privacy,
    dp.Privacy,
    few_labels.Privacy,
    vertical.Privacy,
    transfer.Privacy,
    settings.Privacy,
):
    secure_aggregation: bool = True
    min_parties: Annotated[int, Field(ge=2)] | None = None
    min_count: Count = 5


class Federation(Section):
    """How bytes are carried across machines. A local run ignores it."""

    timeout: Annotated[float, Field(ge=2, le=86400)] = 60
    approval_timeout: Annotated[float, Field(gt=0)] = 86400
    message_limit: Annotated[int, Field(ge=2**16, lt=2**31)] = 2**30
    piece_size: Annotated[int, Field(ge=2**10, le=2**26)] = 2**22


class Report(aggregation.Report):
    alert_budget: Annotated[float, Field(gt=0, lt=1)] | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None
    synthetic: bool = False
