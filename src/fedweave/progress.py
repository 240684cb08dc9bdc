"""How long work reports where it stands."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many steps of it are done, and how many there are at most."""


def quiet(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class RoundProgress(ABC):
    """A `Progress` that the round loop also tells each round's figures."""

    @abstractmethod
    def __call__(self, stage: str, done: int, total: int) -> None: ...

    @abstractmethod
    def note_round(self, stage: str, number: int, figures: Sequence[float | None]) -> None:
        """The training loss, the validation loss and the validation metric of the model after `number` rounds."""
