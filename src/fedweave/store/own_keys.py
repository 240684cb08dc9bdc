"""A user's module is stored under its own `state_dict` keys. In a network it sits below a wrapper."""

import re
from collections.abc import Mapping

from torch import Tensor

_WRAPPED = re.compile(r"(?:[^.]+\.)*?module\.")


def module_prefix(weights: Mapping[str, Tensor]) -> str:
    """What the wrappers put before the module's keys. Empty if these weights have none of the module's."""
    matches = (_WRAPPED.match(name) for name in sorted(weights))
    return next((match[0] for match in matches if match), "")


def taken_apart(weights: Mapping[str, Tensor], prefix: str) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The module's weights, and those of the layers that fedweave has put around it."""
    own = {name.removeprefix(prefix): one for name, one in weights.items() if name.startswith(prefix)}
    added = {name: one for name, one in weights.items() if not name.startswith(prefix)}
    return own, added
