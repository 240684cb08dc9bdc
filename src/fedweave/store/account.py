"""What one party has spent of a run's privacy budget. An entry is on the disk before what it pays for is used."""

import json
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fedweave.errors import InputError
from fedweave.store.checkpoint import refuse_changes
from fedweave.store.folder import write_bytes, write_text

ACCOUNT_FORMAT = 1


class Account:
    """Without a path, nothing is stored.

    Args:
        identity: as for a `Checkpoint`.
    """

    def __init__(self, path: Path | None = None, identity: dict[str, Any] | None = None) -> None:
        self.path, self.identity = path, identity or {}
        self.key = secrets.token_hex(8)
        """Names this run in a site's totals, also after a resume."""
        self.spent: dict[str, tuple[float, float, int]] = {}
        """By what it was for: the noise, the sampling rate and the steps."""

    def save(self) -> None:
        if self.path:
            keys = {"format": ACCOUNT_FORMAT, "key": self.key, "spent": self.spent, "identity": self.identity}
            write_text(self.path, json.dumps(keys))

    def restore(self) -> None:
        assert self.path is not None
        try:
            keys = json.loads(self.path.read_bytes())
            self.key, identity = str(keys["key"]), dict(keys["identity"])
            self.spent = {name: (float(one[0]), float(one[1]), int(one[2])) for name, one in keys["spent"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise self._lost(self.path) from None
        refuse_changes(identity, self.identity)

    def _lost(self, path: Path) -> InputError:
        return InputError(f"{path}: missing or damaged, so the spent privacy budget is unknown; start the run afresh")

    def steps(self, name: str) -> int:
        return self.spent[name][2] if name in self.spent else 0

    def pay(self, name: str, noise: float, rate: float, steps: int) -> None:
        # Another version of the accountant may choose other noise after a resume. The least counts for all steps.
        earlier = self.spent.get(name, (noise, rate, 0))
        self.spent[name] = min(noise, earlier[0]), max(rate, earlier[1]), earlier[2] + steps
        self.save()

    def keep(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        """Store what was drawn once, so that a resumed run need not draw it again."""
        if self.path:
            write_bytes(self.path.with_suffix(f".{name}.safetensors"), safetensors.numpy.save(arrays))

    def kept(self, name: str) -> dict[str, np.ndarray]:
        assert self.path is not None
        path = self.path.with_suffix(f".{name}.safetensors")
        try:
            return safetensors.numpy.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            raise self._lost(path) from None

    def discard_kept(self) -> None:
        """Once the run has finished."""
        for name in self.spent if self.path else ():
            assert self.path is not None
            self.path.with_suffix(f".{name}.safetensors").unlink(missing_ok=True)
