"""Draws that protect a role and must still repeat from run to run.

Every role knows the job's seed, so these follow from a secret that stays in a file on the role's own machine. Noise,
masks and keys must not repeat, and do not come from here.
"""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from typer import get_app_dir

from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import keystream
from fedweave.errors import InputError

FILE_VARIABLE = "FEDWEAVE_SECRET_FILE"
SECRET_FORMAT = 1

_SECRET_BYTES = 32
_TWISTER = slice(3, 3 + 624)
"""The words of the Mersenne Twister in the state of torch's CPU generator, taken as `uint64`."""


def secret_file() -> Path:
    return Path(os.environ.get(FILE_VARIABLE) or Path(get_app_dir("fedweave", roaming=False), "secret.json"))


def _create(path: Path) -> None:
    """The file appears whole, for its owner alone. Of two processes that make one at once, the first one's stays."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=f".{path.name}.") as draft:
        json.dump({"format": SECRET_FORMAT, "secret": os.urandom(_SECRET_BYTES).hex()}, draft)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)


def _parsed(path: Path, content: bytes) -> bytes:
    try:
        stored = json.loads(content)
        if stored["format"] > SECRET_FORMAT:
            raise InputError(f"{path}: a later version of fedweave wrote this secret; upgrade fedweave")
        secret = bytes.fromhex(stored["secret"])
    except (ValueError, KeyError, TypeError):
        secret = b""
    if len(secret) != _SECRET_BYTES:
        raise InputError(
            f"{path}: not a secret as fedweave writes it; restore the file, or have a new secret made by deleting it "
            f"or by naming another in {FILE_VARIABLE}. Stored models do not need it"
        )
    return secret


def _secret() -> bytes:
    path = secret_file()
    try:
        if not path.exists():
            _create(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: this machine's secret cannot be kept there ({error.strerror or error}); set {FILE_VARIABLE} to "
            "a file in a folder that only you can read"
        ) from None
    return _parsed(path, content)


def own_key(*purpose: str | int) -> bytes:
    """256 bits that no other machine can work out, and that are the same here for the same purpose.

    A purpose names what is drawn and by which role, and mostly the job's seed too.
    """
    return derive_key(_secret(), "own draws", *purpose)


def own_rng(*purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(own_key(*purpose), "big"))


def key_torch(key: bytes) -> None:
    """Fill the calling role's random state from a key. `manual_seed` keeps 32 bits, which can all be tried."""
    state = torch.Generator().get_state()
    words = state.numpy().view(np.uint64)[_TWISTER]
    keystream(derive_key(key, "cpu"), words)
    words >>= np.uint64(32)
    torch.set_rng_state(state)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(int.from_bytes(derive_key(key, "cuda")[:8], "big"))
