"""Checksums against damage by a disk, a copy or an edit. They do not stop someone who computes them anew."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

CHECKSUM = "checksum"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def with_checksum(keys: Mapping[str, Any]) -> dict[str, Any]:
    """It covers the values and their order, so it outlives a change of line endings."""
    rest = {name: value for name, value in keys.items() if name != CHECKSUM}
    return rest | {CHECKSUM: digest(json.dumps(rest).encode())}


def verify(keys: Any) -> None:
    """Raise `ValueError` unless these are keys as `with_checksum` gave them."""
    if not isinstance(keys, dict) or keys.get(CHECKSUM) != with_checksum(keys)[CHECKSUM]:
        raise ValueError("its checksum does not match")


def is_first_format(keys: Any, names: set[str]) -> bool:
    """Format 1 has no checksum, and just these `names`. So one damaged byte cannot make a later file pass for it."""
    return isinstance(keys, dict) and keys.keys() == names and keys["format"] in (1, "1")
