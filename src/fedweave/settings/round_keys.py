"""The keys of the rounds of training. `rounds` has their rules."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, field_validator

from fedweave.own_code import code_of
from fedweave.settings.section import Count, Names, Section, Share

STRATEGIES = {
    "gradient": "gradient:SummedGradient",
    "fedavg": "fedavg:FedAvg",
    "fedprox": "fedprox:FedProx",
    "scaffold": "scaffold:Scaffold",
    "fedadam": "fedadam:FedAdam",
    "fedyogi": "fedyogi:FedYogi",
    "fedbuff": "fedbuff:FedBuff",
    "gossip": "fedavg:FedAvg",
    "sfl": "sfl:Sfl",
}
"""Each as `module:Class` in `training/strategies`. They are named and not imported, since they load torch."""

Positive = Annotated[float, Field(gt=0)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]


class RoundKeys(Section):
    """A key that only some settings read is None unless set, so that setting it in vain can be refused."""

    strategy: str | None = None
    local_steps: Count | None = None
    peer_graph: list[Annotated[Names, Field(min_length=2, max_length=2)]] = []
    decay: Share = 0.0
    learning_rate: Positive | None = None
    proximal: Annotated[float, Field(ge=0)] | None = None
    server_learning_rate: Positive | None = None
    buffer_size: Count | None = None
    max_staleness: Annotated[int, Field(ge=0)] | None = None
    strategy_options: dict[str, bool | int | float | str] = {}
    parties_per_round: Count | None = None
    selection: Literal["uniform", "power-of-choice", "quality-load"] = "uniform"
    deadline: Annotated[float, Field(gt=0, le=1e9)] | None = None
    validate_every: Count | None = None
    fine_tune: Annotated[int, Field(ge=0)] = 0
    compression: Literal["none", "quantise", "top-k", "layers"] = "none"
    bits: Annotated[int, Field(ge=2, le=16)] | None = None
    upload_share: Annotated[float, Field(gt=0, le=1)] | None = None
    aggregation: Literal["mean", "median", "trimmed-mean"] = "mean"
    trim: Annotated[float, Field(gt=0, lt=0.5)] | None = None

    @field_validator("strategy")
    @classmethod
    def _known_strategy(cls, name: str | None) -> str | None:
        return name if name is None else code_of(name, "strategies", tuple(STRATEGIES))

    @property
    def strategy_name(self) -> str:
        """A peer graph implies gossip, and local steps without one imply FedAvg."""
        return self.strategy or (
            "gossip" if self.peer_graph else "fedavg" if (self.local_steps or 1) > 1 else "gradient"
        )

    def rate_at(self, progress: float) -> float:
        """The learning rate after this share of the rounds. It falls along half a cosine."""
        assert self.learning_rate is not None
        return self.learning_rate * (1 - self.decay * (1 - math.cos(math.pi * min(progress, 1))) / 2)

    def trimmed(self, count: int) -> int:
        """How many of `count` values the trimmed mean leaves out at each end."""
        return int((self.trim or 0.2) * count + 1e-9)


def _one_form(number: Any) -> BeforeValidator:
    """Checks a number, or a table of them, as just that. A union would also say why it is not the other."""

    def check(value: Any) -> Any:
        form = dict[str, number] if isinstance(value, dict) else number
        return TypeAdapter(form, config=ConfigDict(strict=True, allow_inf_nan=False)).validate_python(value)

    return BeforeValidator(lambda value: None if value is None else check(value))


class Simulation(Section):
    """The conditions that a local run imitates. A number holds for all parties, a table for those that it names."""

    step_seconds: Seconds | None = None
    slowdown: Annotated[float | dict[str, float] | None, _one_form(Positive)] = None
    bandwidth: Annotated[float | dict[str, float] | None, _one_form(Positive)] = None
    latency: Annotated[float | dict[str, float] | None, _one_form(Seconds)] = None
    dropout: Annotated[float | dict[str, float] | None, _one_form(Share)] = None
    update_factor: dict[str, float] | None = None

    @property
    def active(self) -> bool:
        return any(value is not None for _, value in self)

    def of(self, key: str, party: str, default: float) -> float:
        value = getattr(self, key)
        return value.get(party, default) if isinstance(value, Mapping) else default if value is None else value
