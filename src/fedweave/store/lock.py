"""One command at a time writes an output. The system drops a lock with its process, so none is ever stale."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock, Timeout

from fedweave.errors import InputError
from fedweave.store.folder import beside, check_parent, recover

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Holds a folder or a file for the block, and first clears away what a killed command left of it."""
    out = out.resolve()
    check_parent(out)
    made = [path for path in (out, *out.parents) if not path.exists()]
    path = beside(out, "fedweave-lock")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{out}: is in use by another fedweave command; wait for it, or choose another --out"
        ) from None
    except OSError as error:
        raise InputError(f"{out}: cannot be locked ({error.strerror}); choose another --out") from None
    try:
        recover(out)
        yield
    finally:
        with suppress(OSError):  # Only while it is held is this safe. Windows refuses, and there `release` removes it.
            path.unlink()
        lock.release()
        for folder in made:
            with suppress(OSError):
                folder.rmdir()


def locking_out(command: Callable[P, T]) -> Callable[P, T]:
    """For a function that writes to its argument `out`, unless that is None."""

    @wraps(command)
    def locking(*arguments: P.args, **options: P.kwargs) -> T:
        call = inspect.signature(command).bind(*arguments, **options)
        call.apply_defaults()
        if call.arguments["out"] is None:
            return command(*arguments, **options)
        with locked(Path(call.arguments["out"])):
            return command(*arguments, **options)

    return locking
