"""The check for an optional dependency."""

from importlib.util import find_spec

from fedweave.errors import InputError


def require_extra(purpose: str, extra: str, *modules: str) -> None:
    """Raise unless these top-level modules are installed. Nothing is imported."""
    if not all(map(find_spec, modules)):
        raise InputError(f"{purpose} needs the extra fedweave[{extra}]; in a clone: pip install '.[{extra}]'")
