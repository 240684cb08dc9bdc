"""What one party has spent of a run's privacy budget. An entry is on the disk before what it pays for is used."""

import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fedweave.errors import InputError
from fedweave.store.checkpoint import refuse_changes
from fedweave.store.checksum import digest, is_first_format, verify, with_checksum
from fedweave.store.folder import write_bytes, write_text

ACCOUNT_FORMAT = 2
_FIRST_KEYS = {"format", "key", "spent", "identity"}


def _lost(path: Path) -> InputError:
    state = "damaged" if path.exists() else "missing"
    return InputError(
        f"{path}: the privacy account is {state}, so the spent privacy budget is unknown; "
        "start the run afresh with --overwrite"
    )


class Account:
    """Without a path, nothing is stored.

    Args:
        identity: as for a `Checkpoint`.
    """

    def __init__(self, path: Path | None = None, identity: dict[str, Any] | None = None) -> None:
        self.path = path
        self.identity = identity or {}
        self.key = secrets.token_hex(8)
        """Names this run in a site's totals, also after a resume."""
        self.spent: dict[str, tuple[float, float, int]] = {}
        """By what it was for: the noise, the sampling rate and the steps."""
        self._digests: dict[str, str] = {}
        """Of each file that `keep` wrote."""

    @property
    def exists(self) -> bool:
        return self.path is not None and self.path.exists()

    def save(self) -> None:
        if self.path:
            keys = {"format": ACCOUNT_FORMAT, "key": self.key, "spent": self.spent, "identity": self.identity}
            write_text(self.path, json.dumps(with_checksum(keys | {"kept": self._digests})))

    def restore(self) -> None:
        assert self.path is not None
        try:
            keys = json.loads(self.path.read_bytes())
            if is_first_format(keys, _FIRST_KEYS):
                paths = {name: self._kept_path(name) for name in keys["spent"]}
                keys["kept"] = {name: digest(path.read_bytes()) for name, path in paths.items() if path.exists()}
            else:
                verify(keys)
            if keys["format"] > ACCOUNT_FORMAT:
                raise InputError(f"{self.path}: a privacy account of format {keys['format']}; upgrade fedweave")
            self.key = str(keys["key"])
            self.spent = {name: (float(one[0]), float(one[1]), int(one[2])) for name, one in keys["spent"].items()}
            self._digests = dict(keys["kept"])
            identity = dict(keys["identity"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise _lost(self.path) from None
        refuse_changes(identity, self.identity)

    def _kept_path(self, name: str) -> Path:
        assert self.path is not None
        return self.path.with_suffix(f".{name}.safetensors")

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
            content = safetensors.numpy.save(arrays)
            write_bytes(self._kept_path(name), content)
            self._digests[name] = digest(content)  # On the disk with the payment that follows.

    def kept(self, name: str) -> dict[str, np.ndarray]:
        path = self._kept_path(name)
        with suppress(OSError, safetensors.SafetensorError):
            content = path.read_bytes()
            if digest(content) == self._digests.get(name):
                return safetensors.numpy.load(content)
        raise _lost(path)

    def once(self, name: str, draw: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """A noisy release that a resumed run repeats as it was, and so does not pay for again."""
        if self.path is None:
            return draw()
        if name in self.spent:
            return self.kept(name)
        arrays = draw()
        self.keep(name, arrays)
        self.count(name)
        return arrays

    def count(self, name: str, releases: int = 1) -> None:
        """For releases whose noise the job settles, so that only their number has to be kept."""
        self.pay(name, 0.0, 1.0, releases)

    def discard_kept(self) -> None:
        """Once the run has finished."""
        for name in self.spent if self.path else ():
            self._kept_path(name).unlink(missing_ok=True)
