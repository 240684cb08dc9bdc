"""One role's own checkpoints. They stay on its machine, and each is a file that appears in a single step.

They hold a model or shares of one, and what its training has to remember. No key, mask or dealer's seed is in them.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from fedweave.errors import InputError
from fedweave.store.checkpoint import LoopState, digest_of_arrays
from fedweave.store.checksum import digest, verify, with_checksum
from fedweave.store.folder import write_bytes
from fedweave.store.ownership import half_written_in, snapshots_in

SNAPSHOT_FORMAT = 1

State = Mapping[str, Any]
"""Dicts and lists, to any depth, of arrays, tensors, `LoopState`s and JSON's plain values."""


class Mark(NamedTuple):
    """Names a snapshot. Roles whose snapshots have the same mark can go on from them together."""

    loop: str
    round: int
    attempt: str
    """Tells apart the starts of one run, whose shares of the same round would not add up."""
    roles: tuple[str, ...]
    """All that save this loop in step. Empty where a role saves by itself."""

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Mark":
        loop, number, attempt, roles = fields
        return cls(str(loop), int(number), str(attempt), tuple(map(str, roles)))


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """As JSON, in which each array is a name in `arrays`."""
    if hasattr(value, "detach"):  # A tensor.
        return {"tensor": _packed(value.detach().cpu().numpy(), arrays)}
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if isinstance(value, LoopState):
        return {"loop": _packed([value.record(), value.arrays], arrays)}
    if isinstance(value, Mapping):
        return {"pairs": [[key, _packed(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_packed(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"tensor": array}:
            import torch

            return torch.from_numpy(_unpacked(array, arrays))
        case {"array": name}:
            return arrays[name]
        case {"loop": parts}:
            return LoopState.from_record(*_unpacked(parts, arrays))
        case {"pairs": pairs}:
            return {key: _unpacked(item, arrays) for key, item in pairs}
        case list():
            return [_unpacked(item, arrays) for item in value]
    return value


def _read(path: Path) -> tuple[Mark, State]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = dict(sorted((file.metadata() or {}).items()))  # The file keeps no order.
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        verify(metadata)
        if int(metadata["format"]) > SNAPSHOT_FORMAT:
            raise InputError(f"{path}: a checkpoint of format {metadata['format']}; upgrade fedweave")
        if metadata["arrays"] != digest_of_arrays(arrays):
            raise ValueError("the checksum of its weights does not match")
        return Mark.from_json(json.loads(metadata["mark"])), _unpacked(json.loads(metadata["state"]), arrays)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path}: the checkpoint is damaged ({error!s:.200}); restore it from a copy, or start the run afresh "
            "with --overwrite"
        ) from None


class Snapshots:
    """Without a folder, nothing is stored.

    Args:
        owner: starts the names of the role's files, since on one machine all roles share a folder.
    """

    def __init__(self, folder: Path | None = None, owner: str = "") -> None:
        self.folder = folder
        self._owner = owner
        paths = folder.glob(f"{owner}.*") if folder else ()
        self.marks = {_read(path)[0] for path in paths if path.suffix == ".safetensors"}

    def _path(self, mark: Mark) -> Path:
        assert self.folder is not None
        return self.folder / f"{self._owner}.{digest(mark.loop.encode())[:8]}.{mark.round}.safetensors"

    def of(self, loop: str) -> list[Mark]:
        """The oldest first."""
        return sorted(mark for mark in self.marks if mark.loop == loop)

    def save(self, mark: Mark, state: State) -> None:
        arrays: dict[str, np.ndarray] = {}
        metadata = {"format": str(SNAPSHOT_FORMAT), "mark": json.dumps(mark)}
        metadata["state"] = json.dumps(_packed(state, arrays))
        metadata["arrays"] = digest_of_arrays(arrays)
        write_bytes(self._path(mark), safetensors.numpy.save(arrays, with_checksum(dict(sorted(metadata.items())))))
        self.marks = {one for one in self.marks if (one.loop, one.round) != (mark.loop, mark.round)} | {mark}

    def load(self, mark: Mark) -> State:
        return _read(self._path(mark))[1]

    def remove(self, mark: Mark) -> None:
        self._path(mark).unlink(missing_ok=True)
        self.marks.discard(mark)


def discard_snapshots(folder: Path) -> None:
    """Those of every role."""
    for path in [*snapshots_in(folder), *half_written_in(folder)]:
        path.unlink()
    with suppress(OSError):
        folder.rmdir()
