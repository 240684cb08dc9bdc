"""The state from which a stopped run goes on. It is one file, replaced in a single step.

It is the coordinator's. What another role has to remember is in its own `Snapshots`. No key or mask is stored, so all
of those are fresh after a resume.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fedweave.data.layout import Layout
from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.settings.choice import Choice
from fedweave.store.checksum import is_first_format, verify, with_checksum
from fedweave.store.folder import write_bytes

CHECKPOINT_FORMAT = 2
_FIRST_KEYS = {"format", "agreed", "record"}
_STORED_AS = {
    "committed_until": "promised_until",
    "best_round": "kept_round",
    "validated_over": "judged_over",
    "validated": "judged",
}
"""The fields of `LoopState` that have another name in the file."""


@dataclass
class LoopState:
    """One training, at the start of `round`."""

    arrays: dict[str, np.ndarray]
    """Parameters and buffers, now and at their best, and the optimiser's state."""
    members: list[str]
    """The parties that the last sums were drawn from."""
    round: int = 0
    committed_until: int = 0
    """Rounds before this one may have been opened over `members`, and must never be over any others."""
    best_round: int = 0
    best: list[float] = field(default_factory=lambda: [-math.inf, -math.inf])
    """The best round's metric and loss, each signed so that higher is better."""
    lowest_loss: float = math.inf
    improved_in: int = 0
    history: list[list[float | None]] = field(default_factory=list)
    """For each round: training loss, validation loss, validation metric."""
    missed: dict[str, int] = field(default_factory=dict)
    """By party, the rounds that went without it."""
    finished: bool = False
    opened: dict[str, list[str]] = field(default_factory=dict)
    """By sum, the parties over whom it may have been opened in this very round."""
    stepped_over: list[str] | None = None
    """The parties whose updates made the last step."""
    validated_over: list[str] | None = None
    """The parties whose validation rows gave `best`."""
    validated: bool = False
    """Whether the present weights have been validated."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What else the coordinator has to remember, as JSON."""

    def record(self) -> dict[str, Any]:
        """All but the arrays, as JSON."""
        return {_STORED_AS.get(name, name): value for name, value in vars(self).items()} | {"arrays": None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> "LoopState":
        names = {stored: name for name, stored in _STORED_AS.items()}
        values = {names.get(key, key): value for key, value in record.items() if key != "arrays"}
        return cls(arrays, **values)


def digest_of_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


class Checkpoint:
    """Without a path, nothing is stored.

    Args:
        identity: what must not change between a run and its resumption, by a name fit for messages.
    """

    def __init__(self, path: Path | None = None, identity: dict[str, Any] | None = None) -> None:
        self.path = path
        self.identity = identity or {}
        self.agreed: tuple[Layout, Schema] | None = None
        self.choice: Choice | None = None
        self.stages: dict[int, LoopState] = {}
        self.ledgers: dict[str, Any] = {}
        """What had been disclosed when the file was last saved."""
        self.current_ledgers: Callable[[], dict[str, Any]] = dict
        self.begun = False
        """Whether this run, or the stopped one that it goes on with, has got as far as `begin`."""
        self.saved_rounds: dict[int, list[int]] = {}
        """By stage, the rounds at which the last two saves found it."""
        self._agreed_text = ""

    def begin(self) -> None:
        """Before any training. The file then says what the run is, also where the roles keep all its state."""
        if not self.begun:
            self.begun = True
            self.save()

    def save(self) -> None:
        if self.path is not None and (self.agreed or self.begun):
            self._write(self.path)
            self._note_save()

    def _note_save(self) -> None:
        self.begun = True
        for number, state in self.stages.items():
            self.saved_rounds[number] = sorted({*self.saved_rounds.get(number, ()), state.round})[-2:]

    def _write(self, path: Path) -> None:
        if self.agreed and not self._agreed_text:
            self._agreed_text = json.dumps([part.model_dump() for part in self.agreed])
        stages = {number: state.record() for number, state in self.stages.items()}
        record = {"identity": self.identity, "stages": stages, "ledgers": self.current_ledgers()}
        record |= {"choice": self.choice.model_dump()} if self.choice else {}
        arrays = {
            f"{number}/{name}": array for number, one in self.stages.items() for name, array in one.arrays.items()
        }
        metadata = {"format": str(CHECKPOINT_FORMAT), "agreed": self._agreed_text or "[]", "record": json.dumps(record)}
        metadata = with_checksum(dict(sorted((metadata | {"arrays": digest_of_arrays(arrays)}).items())))
        write_bytes(path, safetensors.numpy.save(arrays, metadata))

    def give_up(self) -> None:
        """For a run that could not go on from one."""
        if self.path:
            self.path.unlink(missing_ok=True)
        self.path = None

    def restore(self) -> None:
        """Load the file. Raises `InputError` if it is damaged, or if the job or the data has changed."""
        refuse_changes(self.load(), self.identity)

    def fits(self) -> bool:
        """Whether `restore` would accept the file."""
        try:
            Checkpoint(self.path, self.identity).restore()
        except InputError:
            return False
        return True

    def load(self) -> dict[str, Any]:
        """Returns the identity of the run that wrote it."""
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                metadata = dict(sorted((file.metadata() or {}).items()))  # The file keeps no order.
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            if not is_first_format(metadata, _FIRST_KEYS):
                verify(metadata)
                if int(metadata["format"]) > CHECKPOINT_FORMAT:
                    raise InputError(f"{self.path}: a checkpoint of format {metadata['format']}; upgrade fedweave")
                if metadata["arrays"] != digest_of_arrays(arrays):
                    raise ValueError("the checksum of its weights does not match")
            record = json.loads(metadata["record"])
            self._agree(json.loads(metadata["agreed"]))
            identity = dict(record["identity"])
            self.ledgers = record["ledgers"]
            self.choice = Choice.model_validate(record["choice"]) if "choice" in record else None
            for number, state in record["stages"].items():
                own = {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{number}/")}
                self.stages[int(number)] = LoopState.from_record(state, own)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{self.path}: the checkpoint is damaged ({error!s:.200}); "
                "restore it from a copy, or start the run afresh with --overwrite"
            ) from None
        self._note_save()
        return identity

    def _agree(self, dumps: list[Any]) -> None:
        if dumps:
            layout, schema = dumps
            self.agreed = Layout.model_validate(layout), Schema.model_validate(schema)


def refuse_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    now = json.loads(json.dumps(now))
    # A key that a later release adds is absent from `before`, and is no change.
    changed = [name for name in before if before[name] != now.get(name)]
    if changed:
        raise InputError(
            f"--resume: {name} has changed since the run stopped; restore it, or start the run afresh"
            for name in changed
        )
