"""Output that appears whole or not at all, and never replaces anything unasked."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedweave.errors import FedweaveError, InputError

CHECKPOINT = "checkpoint.safetensors"
BUDGET = "budget/0.json"
"""The first of an unfinished run's privacy accounts."""
_OURS = (
    CHECKPOINT,
    BUDGET,
    "result.json",
    "predicted.json",
    "divided.json",
    "sweep.json",
    "aligned.json",
    "generated.json",
    "explained.json",
)
"""A folder with one of these files was written by one of the commands."""


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.partial-{secrets.token_hex(4)}")


def is_unfinished(out: Path) -> bool:
    return (out / CHECKPOINT).is_file() or (out / BUDGET).is_file()


def check_target(out: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise unless a folder can be written at `out`. Call it before the work, as well as after."""
    out = out.resolve()
    existing = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{existing}: a file, where a folder is needed; choose another --out")
    if not os.access(out.parent if existing == out else existing, os.W_OK | os.X_OK):
        raise InputError(f"{out}: no permission to write there; choose another --out")
    if existing != out:
        return
    if Path.cwd().is_relative_to(out) or out.is_mount():
        raise InputError(f"{out}: the working folder or a mount point cannot be replaced; name a folder inside it")
    if all(path.match(f".{CHECKPOINT}.partial-*") for path in out.iterdir()):
        return
    if not any((out / name).is_file() for name in _OURS):
        raise InputError(f"{out}: already exists, and holds files that fedweave did not write; choose another --out")
    if not overwrite and is_unfinished(out):
        raise InputError(f"{out}: holds an unfinished run; add --resume to go on with it, or --overwrite to replace it")
    if not overwrite:
        raise InputError(f"{out}: already exists; choose another --out, or add --overwrite to replace it")
    if needed := next((path for path in inputs if path.resolve().is_relative_to(out)), None):
        raise InputError(f"{out}: replacing it would delete the input {needed}; choose another --out")


@contextmanager
def _cleaning_up(target: Path, partial: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedweaveError(f"{target}: cannot be written ({error.strerror or error}); it is as it was") from None
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()


@contextmanager
def new_folder(out: Path, *, overwrite: bool) -> Iterator[Path]:
    """Gives a hidden folder to fill, which takes the place of `out` only if the block ends well."""
    out = out.resolve()
    partial, old = _beside(out), _beside(out)
    with _cleaning_up(out, partial):
        partial.mkdir(parents=True)
        yield partial
        check_target(out, overwrite=overwrite)
        try:
            if out.exists():
                out.rename(old)
            partial.rename(out)
        finally:
            if old.exists() and not out.exists():
                old.rename(out)
        shutil.rmtree(old, ignore_errors=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace one file in a single step, once its content is on the disk."""
    partial = _beside(path)
    with _cleaning_up(path, partial):
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    # After a power cut, a checkpoint's older version could let a round be opened over other parties.
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())
