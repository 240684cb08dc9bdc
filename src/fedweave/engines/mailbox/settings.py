"""The deadlines and sizes that all roles of one job share."""

import math
from dataclasses import dataclass

from fedweave.errors import Problems

_LARGEST_PIECE = 256 << 20


@dataclass(frozen=True, kw_only=True)
class MailboxSettings:
    timeout: float = 60.0
    """Seconds of silence after which a role is gone. One piece must be able to cross in this time."""
    start_timeout: float = 120.0
    """Seconds that a role has to show up."""
    piece_size: int = 4 << 20
    """Larger frames travel in pieces of this many bytes."""
    message_limit: int = 1 << 30
    """The bytes of the largest frame that is sent or accepted."""

    def __post_init__(self) -> None:
        problems = Problems()
        for key in ("timeout", "start_timeout", "message_limit"):
            if not 0 < getattr(self, key) < math.inf:
                problems.error(f"federation.{key}: must be a finite number above 0, not {getattr(self, key)}")
        if not 0 < self.piece_size <= _LARGEST_PIECE:
            problems.error(f"federation.piece_size: must be 1 to {_LARGEST_PIECE:,} bytes, not {self.piece_size}")
        problems.raise_errors()

    @property
    def heartbeat(self) -> float:
        """Seconds between two signs of life."""
        return min(self.timeout / 8, 2.0)

    @property
    def patience(self) -> float:
        """Seconds to wait for one answer."""
        return min(self.timeout / 4, 5.0)
