"""How long work reports where it stands."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many steps of it are done, and how many there are at most."""


def quiet(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
