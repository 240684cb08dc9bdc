"""What the attacks of an audit found, as `result.json` holds it under `details.audit`."""

import math
from typing import Literal

from pydantic import Field, computed_field

from fedweave.store.result import Record

AUDIT_FORMAT = 1

Aim = Literal["membership inference", "link stealing", "feature recovery", "label inference"]
_NOTABLE = 0.1
TOGETHER = "the parties together"
"""The victim, where the attacker studies a sum and cannot tell whose row it has found."""


class Finding(Record):
    """One attack by one role on one party. Higher is worse for that party, and 1 is the most."""

    attack: Aim
    source: str
    """What the attacker studied."""
    role: str
    victim: str
    measure: str
    value: float
    interval: tuple[float, float] | None = None
    """The value's 95% interval, where the attack gives one."""
    baseline: float
    """The same measure for the same attacker with no messages."""
    baseline_is: str
    margin: float
    """Half the width of a 95% interval of the difference, roughly."""
    cases: int = Field(ge=1)
    whole: tuple[float, float] | None = None
    """For features: the share of guesses that match a row all but exactly, with the messages and without."""
    more: dict[str, float] = {}
    """Further figures, by a readable name."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def succeeded(self) -> bool:
        """Whether it beat its baseline beyond chance, and by a tenth of what was left to gain, or in whole rows."""
        found, by_luck = self.whole or (0, 0)
        finds_rows = found - by_luck > max(_NOTABLE / 2, 2 * math.sqrt((found + by_luck) / self.cases))
        return finds_rows or (self.is_notable and self.value - self.baseline > self.margin)

    @property
    def is_notable(self) -> bool:
        """Whether the measured gain would matter, be it chance or not."""
        return self.value - self.baseline > _NOTABLE * (1 - self.baseline)


class Audit(Record):
    format: int = AUDIT_FORMAT
    attacks: list[Finding]
    not_run: dict[str, str]
    """By the title of an attack, why."""
    messages: int
    recorded: int
    """Of those messages."""
