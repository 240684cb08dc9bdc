"""What `rating` and `forecasting` share: one user or sensor to a client, simulated or held by organisations."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fedweave.errors import InputError

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("devices",)
TASKS = ("rating", "forecasting")
DEVICES = "devices"
"""The name of the one party that `[devices]` stands for. Its role plays all the devices, in batches."""

_TABLES = ("data", "model", "training", "privacy", "report", "simulation")


def with_devices(keys: dict[str, Any]) -> dict[str, Any]:
    """A job's keys with `[devices]` as a party, and the setting that its task implies."""
    keys = {"setting": "devices", **keys} if keys.get("task") in TASKS else dict(keys)
    if DEVICES not in keys:
        return keys
    table = keys.pop(DEVICES)
    parties = keys.get("parties", {})
    if keys.get("setting") != "devices":
        raise InputError(f"devices: only the tasks {' and '.join(TASKS)} simulate devices; name [parties.NAME] instead")
    if not isinstance(table, Mapping):
        raise InputError("devices: must be a table of keys, such as the file to read")
    if not isinstance(parties, Mapping) or parties.keys() - {DEVICES}:
        raise InputError("[devices] takes the place of the parties; remove one of the two")
    return keys | {"parties": {DEVICES: {**parties.get(DEVICES, {}), **table}}}


def unhonoured(job: "Settings", honoured: Mapping[str, Collection[str]]) -> Iterator[str]:
    """An error for each key that differs from its default, and is not listed for its table."""
    for table in _TABLES:
        for key in job.unusual_keys(table):
            if key not in honoured.get(table, ()):
                yield f"{table}.{key}: {job.task} cannot honour this key; remove it"


def mismatched(job: "Settings") -> Iterator[str]:
    """For a job of any setting."""
    if job.task in TASKS and job.setting != "devices":
        yield f'setting: {job.task} has one user or sensor to a client; set it to "devices"'
    elif job.task not in TASKS and job.setting == "devices":
        yield f'task: setting = "devices" can do {" and ".join(TASKS)}'


def unsendable(job: "Settings") -> Iterator[str]:
    if job.simulates_devices:
        yield "[devices] is a simulation on one machine; divide the file with `fedweave split`, and name parties"
