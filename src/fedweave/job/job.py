"""A whole job, checked against the rules that span its tables."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from fedweave.errors import InputError
from fedweave.job.rules import conflicts_in
from fedweave.settings.base import Settings
from fedweave.settings.devices import with_devices
from fedweave.settings.extensions import with_own_task
from fedweave.settings.messages import explain
from fedweave.settings.section import Section
from fedweave.settings.topics import gathered


def _spelt_out(keys: dict[str, Any]) -> dict[str, Any]:
    return with_devices(with_own_task(keys, get_args(Job.model_fields["task"].annotation)))


class Job(Settings):
    """A checked job. Takes the keys of a job file; its tables may be given as dicts.

    Raises:
        InputError: listing every key that is unknown or wrong.
    """

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**_spelt_out(keys))
        except ValidationError as error:
            raise InputError(explain(error, Job)) from None
        for defaults in gathered("defaults", self.setting):
            self._fill(defaults(self))
        conflicts = list(conflicts_in(self))
        if conflicts:
            raise InputError(conflicts)

    @classmethod
    def unruled(cls, keys: Mapping[str, Any]) -> "Job":
        """A job in the making: each key is checked, but not the rules that span its tables."""
        job = cls.__new__(cls)
        try:
            Section.__init__(job, **_spelt_out(dict(keys)))
        except ValidationError as error:
            raise InputError(explain(error, Job)) from None
        return job

    def _fill(self, defaults: Mapping[str, Any]) -> None:
        """Set dotted keys that the user has not, and leave them counted as not given."""
        for path, value in defaults.items():
            table, key = path.split(".")
            section = getattr(self, table)
            if key not in section.model_fields_set:
                self.__dict__[table] = section.model_construct(
                    set(section.model_fields_set), **dict(section) | {key: value}
                )
