"""The tables of a job file, with the keys that several features read. `docs/job-file.md` describes each key."""

import codecs
import datetime
import re
import zoneinfo
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedweave.own_code import code_of
from fedweave.settings.choice import AUTO
from fedweave.settings.round_keys import RoundKeys
from fedweave.settings.section import Count, KindName, Names, Section, Share, Table, Text, as_list
from fedweave.settings.windows import parse_window

Unit = Literal["record", "party", "edge", "node", "label", "scores", "user"]
Normalisation = Literal["trim", "unicode", "case", "punctuation", "zeros"]
TimeUnit = Literal["spreadsheet", "yyyymmdd", "seconds", "milliseconds", "microseconds", "nanoseconds"]
Moment = Annotated[
    Text, BeforeValidator(lambda value: value.isoformat() if isinstance(value, datetime.date) else value)
]

OTHER_COLUMNS = "..."
"""In `data.columns`, it stands for a run of columns that need no names of their own."""
LAYOUT_KEYS = ("encoding", "delimiter", "header_row", "sheet", "columns")
"""The keys of `[data]` that decide which columns a file turns out to have."""
NOTATION_KEYS = ("decimal", "dates")
BIC = re.compile(r"[a-z\d]{4}[a-z]{2}[a-z\d]{5}")
"""With its branch, in lower case."""
_COLUMN_KEYS = (
    "id label split source target weight owner ignore categorical text time graph smiles node_type edge_type edge_id"
    " as_of sample_weight"
)


def bank_code(text: str) -> str:
    """As owners are compared. A BIC that ends in XXX names the whole bank, as one of eight characters does."""
    code = "".join(text.split()).casefold()
    return code[:8] if BIC.fullmatch(code) and code.endswith("xxx") else code


class DataKeys(Table):
    """How to read the tables."""

    id: Annotated[Names, Field(min_length=1)] = ["id"]
    label: Annotated[Names, Field(min_length=1)] = ["label"]
    split: str = "split"
    ignore: Names = []
    categorical: Names = []
    missing: Names | None = None
    unlabelled: Names = []
    unlisted: Text | None = None
    positive: Text | None = None
    relation: Names | None = None
    special: dict[str, Names] | Names = []
    text: str | None = None
    sample_weight: str | None = None

    encoding: str | None = None
    delimiter: Annotated[str, Field(pattern=r"^([\t -~]|::)$")] | None = None
    header_row: Annotated[int, Field(ge=1, le=10_000)] | None = None
    sheet: Text | None = None
    columns: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    times: dict[str, TimeUnit] = {}
    zone: str | None = None

    source: Annotated[Names, Field(min_length=1)] = ["src"]
    target: Annotated[Names, Field(min_length=1)] = ["dst"]
    directed: bool = False
    edge_id: str | None = None
    weight: str | None = None
    owner: Annotated[Names, Field(max_length=2)] = []
    owner_codes: dict[str, Names] = {}
    derive: bool | None = None
    counterparties: bool = False

    node_type: str | None = None
    edge_type: str | None = None
    label_type: Text | None = None
    ends: dict[str, Annotated[Names, Field(min_length=2, max_length=2)]] = {}

    time: str | None = None
    as_of: Moment | None = None
    window: Text | None = None
    score_at: Moment | None = None
    stream: bool | None = None
    val_from: Moment | None = None
    test_from: Moment | None = None

    graph: str = "graph_id"
    smiles: str = "smiles"
    pixel_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None

    normalise: Annotated[list[Normalisation], BeforeValidator(as_list)] = []
    own_task: Literal["classification", "regression"] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("is not a text encoding; try utf-8, utf-16, cp1252 or gb18030") from None
        return codecs.lookup(name).name

    @field_validator("owner_codes")
    @classmethod
    def _one_party_for_a_code(cls, codes: dict[str, list[str]]) -> dict[str, list[str]]:
        holders: dict[str, str] = {}
        for party, code in ((party, code) for party, own in codes.items() for code in own):
            holder = holders.setdefault(bank_code(code), party)
            if holder != party:
                raise ValueError(f"lists {code!r} for both {holder} and {party}; give each code to one party")
        return codes

    @field_validator("pixel_range")
    @classmethod
    def _black_below_white(cls, ends: list[float] | None) -> list[float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("must be the value of black and then the higher one of white, as in [0, 1023]")
        return ends

    @field_validator("columns")
    @classmethod
    def _distinct_names(cls, columns: dict[str, list[str]]) -> dict[str, list[str]]:
        if any(len(set(names)) < len(names) or not all(map(str.strip, names)) for names in columns.values()):
            raise ValueError("must give each column a name of its own")
        return columns

    @field_validator("window")
    @classmethod
    def _a_length(cls, text: str | None) -> str | None:
        if text is not None:
            parse_window(text)
        return text

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and name != "UTC" and name not in zoneinfo.available_timezones():
            raise ValueError("is not a time zone; write one such as UTC or Europe/Berlin")
        return name

    def named_columns(self) -> list[str]:
        """The columns that these keys name for some purpose."""
        named = [name for key in _COLUMN_KEYS.split() for name in as_list(getattr(self, key)) if name]
        return [*named, *self.times]


class Party(DataKeys):
    """One party's tables, and the `[data]` keys that it overrides.

    Each table is a path, a glob, a list of those, or a pandas or Arrow table. `nodes` may also be a
    PyG `Data`, which then brings the edges too. `nodes` and `edges` may map types to tables.
    """

    nodes: Any = None
    edges: Any = None
    labels: Any = None
    features: Any = None
    splits: Any = None
    graphs: Any = None
    table: Any = None
    images: Any = None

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

    @classmethod
    def file_keys(cls) -> list[str]:
        """The keys that name tables. They are the ones that take a value of any type."""
        return [key for key, field in cls.model_fields.items() if field.annotation is Any]

    def files(self) -> dict[str, Any]:
        """The tables that this party names, by key."""
        return {key: getattr(self, key) for key in self.file_keys() if getattr(self, key) is not None}

    @property
    def has_edges(self) -> bool:
        """A PyG `Data` brings its own."""
        return self.edges is not None or hasattr(self.nodes, "edge_index")


class Model(Table):
    """None means that the default depends on the model or on the data."""

    name: Any = None
    hidden: Annotated[int, Field(ge=1, le=65536)] = 64
    layers: Annotated[int, Field(ge=1, le=256)] = 2
    dropout: Share | None = None
    input_dropout: Share | None = None

    heads: Count | None = None
    root_weight: bool | None = None
    bases: Count | None = None
    knn: Annotated[int, Field(ge=0, le=1000)] = 0
    aggregator: Literal["mean", "pool", "lstm"] = "mean"
    fanout: Annotated[list[Annotated[int, Field(ge=1, le=1000)]], Field(min_length=1)] | None = None

    attention: bool = True
    random_features: Annotated[int, Field(ge=1, le=65536)] = 30
    samples: Annotated[int, Field(ge=0, le=1000)] = 5
    temperature: Annotated[float, Field(gt=0)] = 1.0
    orders: Annotated[int, Field(ge=0, le=8)] | None = None
    bias_transform: Literal["identity", "sigmoid"] = "identity"
    edge_loss: Annotated[float, Field(ge=0)] | None = None
    activation: bool = True
    jumping_knowledge: bool = False

    descriptors: bool | None = None
    fingerprint: Annotated[int, Field(ge=0, le=16384)] | None = None

    arguments: dict[str, Any] = {}
    buckets: Annotated[int, Field(ge=2, le=2**24)] | None = None
    ngrams: Annotated[int, Field(ge=1, le=5)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    image_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    augment: bool | None = None
    mirror: bool | None = None

    depth: Annotated[int, Field(ge=1, le=16)] | None = None
    leaf_rows: Count | None = None
    propagation: Annotated[int, Field(ge=0, le=32)] = 8
    bins: Annotated[int, Field(ge=2, le=255)] | None = None
    l2: Annotated[float, Field(ge=0)] | None = None
    embedding: Count | None = None
    suggestions: Annotated[int, Field(ge=0, le=1000)] = 10
    monotone: dict[str, Literal[-1, 1]] = {}
    weights: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        """To name "auto" is to name no model."""
        keys = {"name": value} if isinstance(value, str) or callable(value) else value
        if isinstance(keys, Mapping) and keys.get("name") == AUTO:
            return {key: one for key, one in keys.items() if key != "name"}
        return keys

    @property
    def built_in(self) -> bool:
        """As opposed to a user's own function, or the `package.module:function` that names one."""
        return self.name is None or (isinstance(self.name, str) and ":" not in self.name)

    @property
    def title(self) -> str:
        """The name as text, also where it is a function."""
        if isinstance(self.name, str):
            return self.name
        return f"{self.name.__module__}:{getattr(self.name, '__qualname__', type(self.name).__name__)}"


class Training(RoundKeys, Table):
    rounds: Count = 300
    patience: Annotated[int, Field(ge=0)] = 50
    batch_size: Count | None = None
    local_epochs: Annotated[float, Field(gt=0)] | None = None
    checkpoint_every: Count = 10
    keep_rounds: Annotated[list[Count], Field(max_length=100)] = []
    hops: Annotated[int, Field(ge=1, le=16)] = 1
    optimizer: Literal["adam", "sgd"] = "adam"
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    class_weight: Literal["auto", "balanced", "none"] = "auto"
    metric: str | None = None
    validation: Share = 0.2
    test: Share = 0.2
    split_by: Literal["random", "scaffold"] = "random"
    dtype: Literal["float32", "float64"] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None


class Privacy(Table):
    secure_aggregation: bool = True
    min_parties: Annotated[int, Field(ge=2)] | None = None
    min_count: Count = 5
    encryption: Literal["masks", "paillier"] = "masks"
    key_bits: Literal[2048, 3072, 4096] = 2048
    alignment: Literal["ecdh", "ecdh-only", "matcher"] = "ecdh"
    cross_edges: Literal["drop", "sealed", "scores", "exact"] = "drop"
    sealed: bool | None = None
    computing: Names | None = None
    attention: Literal["local", "global"] = "local"

    unit: Unit | None = None
    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """None in a baseline, which keeps the `unit` and so the model, but adds no noise."""
    delta: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-5
    clip: Annotated[float, Field(ge=1e-4, le=1e3)] = 1.0
    sampling_rate: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    max_degree: Count = 100
    bounds: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}
    release_validation: bool = False


class Federation(Section):
    """How bytes are carried across machines. A local run ignores it."""

    timeout: Annotated[float, Field(ge=2, le=86400)] = 60
    approval_timeout: Annotated[float, Field(gt=0)] = 86400
    message_limit: Annotated[int, Field(ge=2**16, lt=2**31)] = 2**30
    piece_size: Annotated[int, Field(ge=2**10, le=2**26)] = 2**22


class Report(Section):
    contributions: bool = False
    coalitions: Annotated[int, Field(ge=4, le=65536)] = 64
    alert_budget: Annotated[float, Field(gt=0, lt=1)] | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None
    synthetic: bool = False
    by: str | None = None
    coverage: Annotated[float, Field(ge=0.5, lt=1)] = 0.9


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
