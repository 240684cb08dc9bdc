"""One statement of a verdict."""

from typing import Literal, NamedTuple

Tone = Literal["good", "bad", "caution", "neutral"]


class Finding(NamedTuple):
    topic: str
    text: str
    tone: Tone = "neutral"
