"""The errors that fedweave raises on purpose. Anything else is a bug."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FedweaveError(Exception):
    """Base class. The command prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(FedweaveError):
    """Bad input or a refused setting. Each problem says where, what, and how to mend it."""

    exit_status = 2

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


class RefusalError(InputError):
    """A refusal whose text holds nothing private, so that a site may pass it on."""


class DisclosureError(RefusalError):
    """A role tried to reveal a kind of information that its policy does not allow."""


class RangeError(FedweaveError):
    """A value is not finite, or too large for the ring in which it would be summed."""


class DivergenceError(FedweaveError):
    """Training left the range of usable numbers."""


class ProtocolError(FedweaveError):
    """A message is malformed or out of place, or the roles wait for each other."""


class IdentityError(ProtocolError):
    """A key did not come from the party whose name it carries."""


class PartyGoneError(ProtocolError):
    """A role waited for another that has ended."""

    def __init__(self, waiting: str, gone: Iterable[str], consequence: str = "") -> None:
        self.gone = list(gone)
        left = f"{waiting} waited for {', '.join(self.gone)}, which left the run"
        super().__init__(f"{left}; {consequence}" if consequence else left)


class Problems:
    """Gathers errors and warnings, so that a user sees all of them at once."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def error(self, message: str) -> None:
        self.errors.append(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Keep the problems of an `InputError` raised in the block, and carry on after it."""
        try:
            yield
        except InputError as error:
            self.errors += error.problems

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError(self.errors)
