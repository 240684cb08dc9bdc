"""Which files in an output folder are fedweave's, and so may be deleted. All others are the user's."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fedweave.store.released_layout import released_files

MANIFEST = ".fedweave.json"
"""For each file that was written, the digests that it may have. A file that someone has edited is theirs."""
MANIFEST_FORMAT = 1
CHECKPOINT = "checkpoint.safetensors"
ACCOUNTS = "budget"

_ACCOUNT = re.compile(r"\d+\.json")
_KEPT_NOISE = re.compile(r"\d+\.[^.]+\.safetensors")
_HALF_WRITTEN = re.compile(r"\..+\.partial-(new|[0-9a-f]{8})")
_SWEPT = re.compile(r"seed-\d+|\.seed-\d+\.(partial-new|partial-old|fedweave-lock)")
_CHECKPOINT_MARK = re.compile(rb'"agreed":"\[|"record":"\{')
_ACCOUNT_MARK = re.compile(rb'"key": "[0-9a-f]{16}"|"spent": \{')
_MARK_BYTES = 4096


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth. A link is listed as a file, and never followed."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in files)
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest_bytes(digests: Mapping[str, list[str]]) -> bytes:
    return json.dumps({"format": MANIFEST_FORMAT, "files": dict(sorted(digests.items()))}, indent=1).encode()


def listed(folder: Path) -> dict[Path, list[str]] | None:
    """The manifest, unless there is none that can be read."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        files = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {folder / name: list(digests) for name, digests in files.items()}
    return None


def _is_marked(path: Path, mark: re.Pattern[bytes]) -> bool:
    """Other programs use the same names. A file of ours that is cut short, or blank after a power cut, still counts."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_MARK_BYTES)
        return not start.strip(b"\0") or bool(mark.search(start))
    return False


def accounts_in(folder: Path) -> Iterator[Path]:
    for path in folder.glob(f"{ACCOUNTS}/*"):
        if _KEPT_NOISE.fullmatch(path.name) or (_ACCOUNT.fullmatch(path.name) and _is_marked(path, _ACCOUNT_MARK)):
            yield path


def half_written(folder: Path) -> list[Path]:
    """Single files that a killed process was about to put in place."""
    paths = (*folder.glob(".*.partial-*"), *folder.glob(f"{ACCOUNTS}/.*.partial-*"))
    return [path for path in paths if _HALF_WRITTEN.fullmatch(path.name) and path.is_file()]


def state_files(folder: Path) -> set[Path]:
    """What an unfinished run keeps. These change with each round, and so are in no manifest."""
    checkpoint = [folder / CHECKPOINT] if _is_marked(folder / CHECKPOINT, _CHECKPOINT_MARK) else []
    return {*checkpoint, *accounts_in(folder), *half_written(folder)}


def _swept(folder: Path) -> Iterator[Path]:
    """Each run of a sweep is an output of its own."""
    for path in (path for path in folder.glob("runs/*/*") if _SWEPT.fullmatch(path.name)):
        if path.suffix == ".fedweave-lock":
            yield path
        elif path.suffix == ".partial-new":
            yield from files_in(path)
        else:
            yield from our_files(path)


def our_files(folder: Path) -> set[Path]:
    plain = {path for path in files_in(folder) if path.is_file() and not path.is_symlink()}
    manifest = listed(folder)
    if manifest is None:
        ours = set(released_files(folder))
    else:
        ours = {path for path, digests in manifest.items() if path in plain and file_digest(path) in digests}
    if folder / "sweep.json" in ours:
        ours.update(_swept(folder))
    return plain & {folder / MANIFEST, *ours, *state_files(folder)}
