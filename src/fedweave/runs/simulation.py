"""Plays a job's roles on this machine, under the conditions that the job imitates."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Observer
from fedweave.engines.local import Line, Role, run_local
from fedweave.settings import rounds
from fedweave.settings.base import Settings

_BYTES_IN_A_MEGABIT = 125_000


def _uses_pair_keys(job: Settings) -> bool:
    """Only masks and messages between parties do, and a setting that brings either has an effect."""
    return job.privacy.secure_aggregation or job.topology == "peers" or bool(rounds.foreign_effects(job))


def play(
    job: Settings,
    roles: Mapping[str, Role],
    allowed: Collection[Kind],
    gates: Mapping[str, Gate],
    observer: Observer | None,
) -> dict[str, Any]:
    """What each role returned."""
    of = job.simulation.of
    lines = {
        name: Line(of("latency", name, 0.0), of("bandwidth", name, math.inf) * _BYTES_IN_A_MEGABIT)
        for name in job.parties
    }
    keys = _uses_pair_keys(job)
    return run_local(roles, allowed, gates=gates, observer=observer, lines=lines, pair_keys=keys).results
