"""A whole job, checked against the rules of the feature that runs it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PrivateAttr, ValidationError

from fedweave.errors import InputError
from fedweave.job.registry import SPECS, TASKS, pick, preferred_models, settings_for
from fedweave.job.rules import asked_of, conflicts_in
from fedweave.job.tables import DataKeys, Model, Party, Privacy, Task, Training
from fedweave.own_code import registered
from fedweave.settings.base import Settings
from fedweave.settings.choice import Choice
from fedweave.settings.devices import DEVICES, Devices
from fedweave.settings.messages import explain
from fedweave.settings.section import Section
from fedweave.settings.spec import Spec


def _with_own_task(keys: dict[str, Any]) -> dict[str, Any]:
    """A registered `task` becomes the one that it builds on, and `extensions.task`."""
    task = keys.get("task")
    table = keys.get("extensions", {})
    if isinstance(task, str) and task not in TASKS and isinstance(table, Mapping):
        for base in (base for spec in SPECS for base in spec.extensible):
            code = registered(f"tasks.{base}").get(task)
            if code:
                return keys | {"task": base, "extensions": {**table, "task": code}}
    return keys


def _with_devices(keys: dict[str, Any]) -> dict[str, Any]:
    """With the setting that a task of devices implies, and `[devices]` as a party."""
    is_of_devices = settings_for(keys.get("task")) == [Devices.setting]
    keys = {"setting": Devices.setting, **keys} if is_of_devices else dict(keys)
    if DEVICES not in keys:
        return keys
    table = keys.pop(DEVICES)
    parties = keys.get("parties", {})
    if not is_of_devices:
        tasks = " and ".join(task for spec in SPECS if issubclass(spec, Devices) for task in spec.tasks)
        raise InputError(f"devices: only the tasks {tasks} simulate devices; name [parties.NAME] instead")
    if not isinstance(table, Mapping):
        raise InputError("devices: must be a table of keys, such as the file to read")
    if not isinstance(parties, Mapping) or parties.keys() - {DEVICES}:
        raise InputError("[devices] takes the place of the parties; remove one of the two")
    return keys | {"parties": {DEVICES: {**parties.get(DEVICES, {}), **table}}}


def _by_keys(preferred: Settings, usual: Settings) -> Choice | None:
    """Takes one job with each of two models. None if its keys allow both."""
    name = preferred.model.title
    for job, other in ((usual, preferred), (preferred, usual)):
        for key in asked_of(job, other):
            return Choice(model=job.model.title, reason=f"the job sets {key}, which {other.model.title} does not read")
    reason = preferred.spec.passed_over()
    if not reason and any(conflicts_in(preferred)):
        reason = f"{name} cannot run the job as it is set"
    if reason:
        return Choice(model=usual.model.title, reason=reason)
    if any(conflicts_in(usual)):
        return Choice(model=name, reason=f"{usual.model.title} cannot run the job as it is set")
    return None


class Job(Settings):
    """A checked job. Takes the keys of a job file; its tables may be given as dicts.

    Raises:
        InputError: listing every key that is unknown or wrong.
    """

    task: Task
    data: DataKeys = DataKeys()
    parties: Annotated[dict[str, Party], Field(min_length=1)]  # type: ignore[assignment]
    model: Model = Model()
    training: Training = Training()
    privacy: Privacy = Privacy()

    _candidates: tuple[str, ...] = PrivateAttr(())

    def __init__(self, /, **keys: Any) -> None:
        self._validate(keys)
        if self.model.name is None:
            self._fill({"model.name": self._pick()})
        self._fill(self.spec.defaults())
        conflicts = list(conflicts_in(self))
        if conflicts:
            raise InputError(conflicts)

    @classmethod
    def unruled(cls, keys: Mapping[str, Any]) -> "Job":
        """A job in the making: each key is checked, but not the rules that span its tables."""
        job = cls.__new__(cls)
        job._validate(dict(keys))
        return job

    @property
    def spec(self) -> Spec[Settings]:
        model = self.model.name if self.model.built_in else None
        return pick(self.setting, self.task, model, self.privacy.cross_edges)(self)

    @property
    def candidates(self) -> tuple[str, ...]:
        """The preferred model and the usual one, if the data must decide. Until then the job stands for the first."""
        return self._candidates

    def naming(self, model: str) -> "Job":
        keys = self.as_dict()
        return Job(**keys | {"model": keys.get("model", {}) | {"name": model}})

    def picking(self, choice: Choice) -> "Job":
        job = self.naming(choice.model)
        job._choice = choice
        return job

    def _trying(self, model: str) -> "Job":
        job = self.model_copy()
        job._fill({"model.name": model})
        job._fill(job.spec.defaults())
        return job

    def _pick(self) -> str:
        """The model of a job that names none, as far as its keys decide."""
        usual = self.spec.default_model()
        preferred = [one for one in preferred_models(self.setting, self.task, self.privacy.cross_edges) if one != usual]
        if not preferred:
            self._choice = Choice(model=usual, reason="that is the usual one for such a job")
        else:
            choices = {one: _by_keys(self._trying(one), self._trying(usual)) for one in preferred}
            left = [one for one, choice in choices.items() if choice is None or choice.model == one]
            first, second = left[:2] if left[1:] else ((left or preferred)[-1], usual)
            self._choice = _by_keys(self._trying(first), self._trying(second))
            self._candidates = () if self._choice else (first, second)
        return self._choice.model if self._choice else self._candidates[0]

    def _validate(self, keys: dict[str, Any]) -> None:
        try:
            Section.__init__(self, **_with_devices(_with_own_task(keys)))
        except ValidationError as error:
            raise InputError(explain(error, Job)) from None

    def _fill(self, defaults: Mapping[str, Any]) -> None:
        """Set dotted keys that the user has not, and leave them counted as not given."""
        for path, value in defaults.items():
            table, key = path.split(".")
            section = getattr(self, table)
            if key not in section.model_fields_set:
                self.__dict__[table] = section.model_construct(
                    set(section.model_fields_set), **dict(section) | {key: value}
                )
