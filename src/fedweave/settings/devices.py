"""Jobs with one user or sensor to a client, simulated or held by organisations."""

from collections.abc import Iterator

from fedweave.settings.base import Settings
from fedweave.settings.spec import Spec

DEVICES = "devices"
"""The name of the one party that `[devices]` stands for. Its role plays all the devices, in batches."""


class Devices(Spec[Settings]):
    setting = "devices"

    @property
    def simulates_devices(self) -> bool:
        return list(self.job.parties) == [DEVICES]

    def unsendable(self) -> Iterator[str]:
        if self.simulates_devices:
            yield "[devices] is a simulation on one machine; divide the file with `fedweave split`, and name parties"
