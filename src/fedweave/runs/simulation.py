"""Plays a job's roles on this machine, under the conditions that the job imitates."""

from collections.abc import Collection, Mapping
from typing import Any

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Observer
from fedweave.engines.local import Role, run_local
from fedweave.job import Job


def play(
    job: Job, roles: Mapping[str, Role], allowed: Collection[Kind], gates: Mapping[str, Gate], observer: Observer | None
) -> dict[str, Any]:
    """What each role returned."""
    return run_local(roles, allowed, gates=gates, observer=observer).results
