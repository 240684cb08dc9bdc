"""Output that appears whole or not at all, and never replaces anything unasked.

Whoever writes a folder holds its lock, from before `check_target` until it is in place.

One command at a time writes an output. The system drops a lock with its process, so none is ever stale.
"""

import filecmp
import inspect
import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock, Timeout

from fedweave.errors import FedweaveError, InputError
from fedweave.names import some
from fedweave.store.checksum import digest
from fedweave.store.ownership import (
    ACCOUNTS,
    CHECKPOINT,
    MANIFEST,
    RECORDS,
    file_digest,
    files_in,
    half_written,
    listed,
    manifest_bytes,
    our_files,
    state_files,
)

_RESERVED = (CHECKPOINT, "report.html", *RECORDS)
"""A user's file of such a name is refused before the work. Any other clash shows only once the output is known."""
_LONGEST_NAME = 100

log = logging.getLogger("fedweave")

P = ParamSpec("P")
T = TypeVar("T")


def beside(path: Path, purpose: str) -> Path:
    name = os.fsencode(path.name)
    return path.with_name(f".{path.name if len(name) <= _LONGEST_NAME else digest(name)}.{purpose}")


def _named(paths: Iterable[Path], folder: Path) -> str:
    return some(sorted(path.relative_to(folder).as_posix() for path in paths), quoted=False)


def is_unfinished(out: Path) -> bool:
    """The first of a run's privacy accounts is written last, and before any checkpoint."""
    return (out / CHECKPOINT).is_file() or (out / ACCOUNTS / "0.json").is_file()


def holds(out: Path, record: str) -> bool:
    """Whether there is a file of this name that fedweave wrote."""
    return (out / record).is_file() and out / record in our_files(out)


def check_parent(out: Path) -> None:
    """Raise unless something can be written beside this absolute path."""
    if out == out.parent:
        raise InputError(f"{out}: the root cannot be replaced; name a folder inside it")
    existing = next(path for path in out.parents if os.path.lexists(path))
    if not existing.is_dir():
        raise InputError(f"{existing}: a file, where a folder is needed; choose another --out")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{out}: no permission to write in {existing}; choose another --out")


def check_target(out: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise unless a folder can be written at `out`. Call it before the work."""
    out = out.resolve()
    check_parent(out)
    if not os.path.lexists(out):
        return
    if not out.is_dir():
        raise InputError(f"{out}: a file, where a folder is needed; choose another --out")
    if Path.cwd().is_relative_to(out) or os.path.ismount(out):
        raise InputError(f"{out}: the working folder or a mount point cannot be replaced; name a folder inside it")
    ours = our_files(out)
    theirs = set(files_in(out)) - ours
    if theirs and not ours:
        raise InputError(
            f"{out}: already exists, and holds files that fedweave did not write ({_named(theirs, out)}); "
            "choose another --out"
        )
    _refuse_to_replace(theirs & {*(listed(out) or ()), *(out / name for name in _RESERVED)}, out)
    if not overwrite and is_unfinished(out):
        raise InputError(f"{out}: holds an unfinished run; choose another --out, or add --overwrite to replace it")
    if not overwrite:
        _refuse_earlier_output(out)
    needed = [path for path in inputs if path.resolve().is_relative_to(out)]
    if needed:
        raise InputError(f"{out}: holds the input {needed[0]}; choose another --out")


def _refuse_earlier_output(out: Path) -> None:
    if our_files(out) - state_files(out) - {out / MANIFEST}:
        raise InputError(f"{out}: already exists; choose another --out, or add --overwrite to replace it")


def _refuse_to_replace(paths: set[Path], out: Path) -> None:
    if paths:
        raise InputError(
            f"{out}: fedweave did not write {_named(paths, out)} as it is now, and will not replace it; "
            "move it away, or choose another --out"
        )


def _same(first: Path, second: Path) -> bool:
    return not first.is_symlink() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _clashes(out: Path, new: Path) -> Iterator[Path]:
    """The user's files in `out` whose places the `new` output needs."""
    for path in set(files_in(out)) - our_files(out):
        target = new / path.relative_to(out)
        if (target.exists() and not _same(path, target)) or any(parent.is_file() for parent in target.parents):
            yield path


def _merge(source: Path, target: Path) -> None:
    """Move all that has room in `target`."""
    for path in list(source.iterdir()):
        place = target / path.name
        if not os.path.lexists(place):
            path.rename(place)
        elif path.is_dir() and place.is_dir() and not path.is_symlink():
            _merge(path, place)
        elif _same(path, place):
            path.unlink()
    with suppress(OSError):
        source.rmdir()


def _retire(old: Path, out: Path) -> None:
    """Delete fedweave's files in a folder that `out` has replaced, and move the user's over."""
    # What tells whose the files are goes last, in case this is cut short.
    order = dict.fromkeys(RECORDS, 1) | {MANIFEST: 2}
    for path in sorted(our_files(old), key=lambda path: (-len(path.parts), order.get(path.name, 0))):
        path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(old).parents[:-1]:
                (old / parent).rmdir()
    kept = [path for path in files_in(old) if not os.path.lexists(out / path.relative_to(old))]
    _merge(old, out)
    if kept:
        log.warning(f"{out}: kept what is not fedweave's to delete: {_named(kept, old)}")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()


def _settle(out: Path) -> None:
    """Undo a change of folders that stopped half way, or complete one that got further."""
    old = beside(out, "partial-old")
    try:
        if old.exists() and not os.path.lexists(out):
            old.rename(out)
        elif old.exists():
            _retire(old, out)
    finally:
        _remove(beside(out, "partial-new"))


def recover(out: Path) -> None:
    """Clear away what a killed command left, and name what may hold a user's files."""
    with _writing(out):
        for path in half_written(out) if out.is_dir() else ():
            path.unlink()
    start = beside(out, "partial-").name
    for path in (path for path in out.parent.iterdir() if path.name.startswith(start)):
        log.warning(f"{path}: a killed command left this, and it may hold private data; look into it, and delete it")


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedweaveError(f"{target}: cannot be written ({error.strerror or error}); it is as it was") from None
    finally:
        try:
            _settle(target)
        except OSError as error:
            raise FedweaveError(
                f"{error.filename}: cannot be cleared away ({error.strerror}); the next command on {target} tries again"
            ) from None


@contextmanager
def new_folder(out: Path, *, overwrite: bool) -> Iterator[Path]:
    """Gives a hidden folder to fill, which takes the place of `out` only if the block ends well.

    A checkpoint in `out` goes even without `overwrite`. The user's files there are kept.
    """
    out = out.resolve()
    new = beside(out, "partial-new")
    with _writing(out):
        new.mkdir(parents=True)
        if out.is_dir():
            shutil.copymode(out, new)
        yield new
        (new / MANIFEST).unlink(missing_ok=True)  # That of a demo's run.
        digests = {path.relative_to(new).as_posix(): [file_digest(path)] for path in files_in(new)}
        (new / MANIFEST).write_bytes(manifest_bytes(digests))
        try:
            _refuse_to_replace({out} if out.is_file() else set(_clashes(out, new)), out)
            if not overwrite:
                _refuse_earlier_output(out)
        except InputError as error:
            aside = new.rename(out.with_name(f"{out.name[:50]}-new-{secrets.token_hex(2)}"))
            raise InputError([*error.problems, f"{aside}: holds the new output instead"]) from None
        if out.exists():
            out.rename(beside(out, "partial-old"))
        new.rename(out)


def renew(out: Path, texts: Mapping[str, str]) -> None:
    """Replace some files at the top of an output folder, each in a single step."""
    ours = {path for path in our_files(out) - state_files(out) if path.parent == out and path.name != MANIFEST}
    _refuse_to_replace({out / name for name in texts if os.path.lexists(out / name)} - ours, out)
    digests = {path.name: [file_digest(path)] for path in ours}
    for name, text in texts.items():
        digests.setdefault(name, []).append(digest(text.encode()))
    write_bytes(out / MANIFEST, manifest_bytes(digests))
    for name, text in texts.items():
        write_text(out / name, text)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace one file in a single step, once its content is on the disk."""
    partial = beside(path, "partial-new")
    with _writing(path):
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
