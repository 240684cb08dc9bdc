"""Plays the roles of a local run: in processes where that gains time, and else on threads."""

import math
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from threadpoolctl import threadpool_limits

from fedweave.comm.disclosure import Gate
from fedweave.comm.link import Link, Observer
from fedweave.comm.wire import Payload
from fedweave.data.party import PartyData
from fedweave.engines.local import Role, run_local
from fedweave.engines.processes import Errand, Group, run_in_processes
from fedweave.engines.turns import Line
from fedweave.names import COORDINATOR
from fedweave.runs.resume import size_of
from fedweave.settings import rounds
from fedweave.settings.base import Settings
from fedweave.training.device import can_fork, cpu_threads

_BYTES_IN_A_MEGABIT = 125_000
_WORTH_PROCESSES = 2**19
"""Bytes of all parties' data. With less, passing messages between processes costs more than a second core saves."""
_DEARER_ON_SHARES = 64
"""Such a job has many more messages, and little work between them until it is that much larger."""
_PROCESSES_FOR_A_CORE = 4
"""With only one, a core would idle whenever most of a round's parties were in another's process."""


def _uses_pair_keys(job: Settings) -> bool:
    """Only masks and messages between parties do, and a setting that brings either has an effect."""
    return job.privacy.secure_aggregation or job.topology == "peers" or bool(rounds.foreign_effects(job))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _cores(job: Settings) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return job.training.threads or (min(_usable_cores(), int(asked)) if asked.isdecimal() else _usable_cores())


def _needs_one_process(job: Settings) -> bool:
    reads_the_clock = job.simulation.active or bool(rounds.goes_on_without(job))
    keeps_accounts = job.privacy.epsilon is not None
    has_other_roles = job.topology == "peers" or job.simulates_devices or bool(job.extensions.protocol)
    shares_objects_with_the_caller = callable(job.model.name)
    return reads_the_clock or keeps_accounts or has_other_roles or shares_objects_with_the_caller


@contextmanager
def _threads(count: int) -> Iterator[None]:
    with threadpool_limits(count, "blas"), cpu_threads(count):
        yield


@contextmanager
def _threads_for_good(count: int) -> Iterator[None]:
    os.environ["OMP_NUM_THREADS"] = str(count)  # For a library that is loaded later.
    with _threads(count):
        yield


def _groups(sizes: Mapping[str, int], processes: int, cores: int) -> list[Group]:
    """Of about equal size. Each gets its share of the cores as threads."""
    members: list[list[str]] = [[] for _ in range(processes)]
    loads = [0] * processes
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        lightest = loads.index(min(loads))
        members[lightest].append(name)
        loads[lightest] += sizes[name]
    shares = [max(1, cores * load // sum(loads)) for load in loads]
    return [Group(names, _threads_for_good(share)) for names, share in zip(members, shares, strict=True)]


def groups_for(job: Settings, parties: Collection[PartyData]) -> list[Group]:
    """Empty where the roles take turns in one process. Only Linux can fork one that has loaded numerical libraries."""
    if sys.platform != "linux" or len(parties) < 2 or _needs_one_process(job):
        return []
    cores = _cores(job)
    sizes = {data.name: max(1, size_of(data)) for data in parties}
    enough = _WORTH_PROCESSES * (_DEARER_ON_SHARES if job.on_shares else 1)
    if cores < 2 or sum(sizes.values()) < enough or not can_fork():
        return []
    most = cores if cores < _usable_cores() else cores * _PROCESSES_FOR_A_CORE
    return _groups(sizes, min(len(parties), most), cores)


@dataclass(frozen=True)
class Passage:
    """How a party's result comes back from a process of its own, and what the party may have done here."""

    pack: Callable[[Any], Payload]
    unpack: Callable[[Payload], Any]
    errand: Errand = field(default_factory=lambda: Errand(lambda: None))


def on_threads(
    job: Settings, roles: Mapping[str, Role], gates: Mapping[str, Gate], observer: Observer | None
) -> dict[str, Any]:
    of = job.simulation.of
    lines = {
        name: Line(of("latency", name, 0.0), of("bandwidth", name, math.inf) * _BYTES_IN_A_MEGABIT)
        for name in job.parties
    }
    return run_local(roles, (), gates=gates, observer=observer, lines=lines, pair_keys=_uses_pair_keys(job)).results


def _in_processes(
    job: Settings, roles: Mapping[str, Role], gates: Mapping[str, Gate], groups: list[Group], passage: Passage
) -> dict[str, Any]:
    def packing(role: Role) -> Callable[[Link], Payload]:
        return lambda link: passage.pack(role(link))

    def coordinator(link: Link) -> Any:
        with _threads(max(1, _cores(job) // (len(groups) + 1))):
            return roles[COORDINATOR](link)

    played = {name: coordinator if name == COORDINATOR else packing(role) for name, role in roles.items()}
    results = run_in_processes(played, groups, gates, passage.errand, pair_keys=_uses_pair_keys(job)).results
    return {name: result if name == COORDINATOR else passage.unpack(result) for name, result in results.items()}


def play(
    job: Settings,
    parties: Collection[PartyData],
    roles: Mapping[str, Role],
    gates: Mapping[str, Gate],
    observer: Observer | None,
    passage: Passage,
) -> dict[str, Any]:
    """What each role returned. An observer must see every role, so it keeps them in one process."""
    groups = groups_for(job, parties) if observer is None else []
    return _in_processes(job, roles, gates, groups, passage) if groups else on_threads(job, roles, gates, observer)
