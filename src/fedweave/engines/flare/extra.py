"""The check for the optional dependency."""

import importlib.util

from fedweave.errors import InputError


def require_flare() -> None:
    if importlib.util.find_spec("nvflare") is None:
        raise InputError("running across machines needs the extra fedweave[flare]; in a clone: pip install '.[flare]'")
