"""The check for the optional dependency, and what fedweave changes in it."""

import importlib.util

from fedweave.errors import InputError


def require_flare() -> None:
    if importlib.util.find_spec("nvflare") is None:
        raise InputError("running across machines needs the extra fedweave[flare]; in a clone: pip install '.[flare]'")


def tune_flare() -> None:
    """Set, for this process, what FLARE 2.9 has no setting for."""
    from nvflare.fuel.f3.sfm import conn_manager
    from nvflare.private.fed import authenticator

    # Pauses between attempts to reconnect otherwise grow to 10 s, which adds to every outage.
    conn_manager.MAX_WAIT = 2
    # FLARE would look up this machine's address in its own network, only for the server's log.
    authenticator._get_client_ip = lambda: "undisclosed"
