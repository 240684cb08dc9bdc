"""A checked job, as the code that runs it sees it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator

from fedweave.settings.choice import Choice
from fedweave.settings.round_keys import Simulation
from fedweave.settings.section import Effect, Section
from fedweave.settings.spec import Spec
from fedweave.settings.tables import DataKeys, Extensions, Federation, Model, Party, Privacy, Report, Training

JOB_FORMAT = 2
"""A job of format 1 derives no features of nodes unless it asks for them."""
EDITION = 2
"""Of the rules that no key chooses, such as how a molecule is read. A stopped run goes on under those it began with."""


class Settings(Section):
    """`Job` adds the keys of all features to these tables."""

    format: int = JOB_FORMAT
    task: str
    setting: Literal["horizontal", "vertical", "transfer", "devices"] = "horizontal"
    topology: Literal["coordinator", "peers"] = "coordinator"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    data: DataKeys = DataKeys()
    parties: Annotated[dict[str, Party], Field(min_length=1)]
    model: Model = Model()
    training: Training = Training()
    privacy: Privacy = Privacy()
    federation: Federation = Federation()
    report: Report = Report()
    simulation: Simulation = Simulation()
    extensions: Extensions = Extensions()
    _edition: int = PrivateAttr(EDITION)

    @property
    def edition(self) -> int:
        return self._edition

    def in_edition(self, edition: int) -> Self:
        job = self.model_copy()
        job._edition = edition
        return job

    _choice: Choice | None = PrivateAttr(None)
    _cross_edges_alone: str = PrivateAttr("drop")

    @property
    def choice(self) -> Choice | None:
        """None if the job names its model, and while the choice waits for the data."""
        return self._choice

    @property
    def spec(self) -> Spec["Settings"]:
        """What the feature that runs this job declares about it."""
        raise NotImplementedError

    def changed(self, keys: Mapping[str, Any]) -> Self:
        """A copy with other values for some dotted keys, which are not checked."""
        job = self
        for path, value in keys.items():
            table, _, key = path.partition(".")
            job = job.model_copy(update={table: getattr(job, table).model_copy(update={key: value}) if key else value})
        return job

    def as_one(self, name: str) -> Self:
        """The job of a baseline, in which one party trains by itself."""
        keys = {"topology": "coordinator", "privacy.min_parties": None, **self.spec.baseline()}
        keys["extensions"] = Extensions(task=self.extensions.task)
        job = self.changed(keys | {"parties": {name: self.parties.get(name) or next(iter(self.parties.values()))}})
        job._cross_edges_alone = self.spec.baseline_cross_edges()
        return job

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if not 1 <= value <= JOB_FORMAT:
            raise ValueError(f"must be 1 or {JOB_FORMAT}; a later format needs a later fedweave")
        return value

    def changes(self, path: str) -> bool:
        """Whether a dotted key differs from its declared default; for `[data]`, at any party."""
        table, key = path.split(".")
        sections = (self.data, *self.parties.values()) if table == "data" else (getattr(self, table),)
        return any(section.changes(key) for section in sections)

    def changed_keys(self) -> list[str]:
        """The dotted keys that differ from their declared defaults, in the tables that features read."""
        tables = ("data", "model", "training", "privacy", "report", "simulation")
        paths = (f"{table}.{key}" for table in tables for key in type(getattr(self, table)).model_fields)
        return [path for path in paths if self.changes(path)]

    def party(self, name: str) -> Party:
        """One party's tables and keys, with `[data]` filling in what it does not override."""
        party = self.parties[name]
        return type(party)(**{**self.data.given(), **party.given()})

    def all_parties(self) -> list[Party]:
        return [self.party(name) for name in self.parties]

    @property
    def is_regression(self) -> bool:
        return self.task in self.spec.regression

    @property
    def simulates_devices(self) -> bool:
        return self.spec.simulates_devices

    @property
    def effects(self) -> list[Effect]:
        return list(self.spec.effects())

    @property
    def on_shares(self) -> bool:
        """Whether the model is trained on secret shares, with the coordinator as dealer."""
        return len(self.parties) > 1 and (bool(self.privacy.sealed) or self.cross_edges == "sealed")

    @property
    def own_code(self) -> list[str]:
        """The user's own functions and classes that the roles load."""
        model = [] if self.model.built_in else [self.model.title]
        return model + [effect.code for effect in self.effects if effect.code]

    @property
    def cross_edges(self) -> str:
        """The mode in force: "drop" where no other could change the result."""
        if len(self.parties) == 1:
            return self.spec.mode or self._cross_edges_alone
        if self.privacy.cross_edges == "exact" and not self.spec.network.reads_edges:
            return "drop"
        return self.privacy.cross_edges

    @property
    def shares_attention(self) -> bool:
        attends = self.spec.network.attends and self.model.attention
        return attends and self.privacy.attention == "global" and len(self.parties) > 1

    @property
    def joint(self) -> str | None:
        """The setting under which the model needs all its parties to predict, if there is one."""
        return next((effect.setting for effect in self.effects if effect.joint), None)

    @property
    def needs_everyone(self) -> str | None:
        """The setting under which training cannot go on without a party, if there is one."""
        return next((effect.setting for effect in self.effects if effect.needs_everyone), None)

    @property
    def threshold(self) -> int | None:
        """The fewest parties with which training goes on: by default over half, and three. None for all."""
        fewest = self.privacy.min_parties or max(3, len(self.parties) // 2 + 1)
        return None if self.needs_everyone or fewest >= len(self.parties) else fewest

    def as_dict(self) -> dict[str, Any]:
        """The keys that were set, as nested dicts from which `Job(**keys)` builds this job again."""
        keys = {key: value.given() if isinstance(value, Section) else value for key, value in self.given().items()}
        return keys | {"parties": {name: party.given() for name, party in self.parties.items()}}

    def settings(self) -> dict[str, Any]:
        """Every key but the parties, in a form that JSON can hold."""
        settings = self.model_dump(exclude={"parties"})
        settings["model"]["name"] = self.model.title
        settings["data"]["encoding"] = self.data.encoding or "utf-8"  # As models and checkpoints of 0.2.0 hold it.
        return settings
