"""All that fedweave changes or uses in FLARE beyond its settings and its documented classes."""

import functools
import importlib
from typing import Any

from fedweave.errors import FedweaveError

RELIED_ON = (
    "nvflare.fuel.f3.communicator:driver_mgr.class_cache",
    "nvflare.fuel.f3.drivers.aio_http_driver:AioHttpDriver",
    "nvflare.fuel.f3.mpm:MainProcessMonitor.run",
    "nvflare.fuel.f3.sfm.conn_manager:MAX_WAIT",
    "nvflare.fuel.hci.client.api:_print_hci_message",
    "nvflare.private.fed.authenticator:_get_client_ip",
)
"""Assigning to a name that is gone would pass in silence, so each is looked up first."""

ALSO_PRIVATE = (
    "nvflare.private.fed.app.client.client_train:main",
    "nvflare.private.fed.app.server.server_train:main",
    "nvflare.private.fed.server.job_runner:JobRunner.resolve_client_outcome",
)
"""These are only called, and so fail loudly by themselves. A test looks them up."""


def look_up(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        raise FedweaveError(
            f"this release of NVIDIA FLARE has no {name}, on which fedweave relies; install the one that the extra "
            "fedweave[flare] names"
        ) from None


@functools.cache
def tune_flare() -> None:
    """Set, for this process, what FLARE 2.9 has no setting for."""
    for name in RELIED_ON:
        look_up(name)
    from nvflare.fuel.f3.communicator import driver_mgr
    from nvflare.fuel.f3.mpm import MainProcessMonitor
    from nvflare.fuel.f3.sfm import conn_manager
    from nvflare.fuel.hci.client import api
    from nvflare.private.fed import authenticator

    from fedweave.engines.flare.drivers import InnerDriver, WebDriver

    # A driver that counts as seen is not loaded, which leaves its schemes free.
    driver_mgr.class_cache.add("AioHttpDriver")
    driver_mgr.register(WebDriver)
    driver_mgr.register(InnerDriver)
    # A job counts as finished only once its process has ended, which FLARE would put off for 3 s.
    MainProcessMonitor.run = functools.partial(MainProcessMonitor.run, shutdown_grace_time=0.2)
    # Pauses between attempts to reconnect otherwise grow to 10 s, which adds to every outage.
    conn_manager.MAX_WAIT = 2
    # A session would print to standard output, where a script may expect JSON.
    api._print_hci_message = lambda message: None
    # FLARE would look up this machine's address in its own network, only for the server's log.
    authenticator._get_client_ip = lambda: "undisclosed"
