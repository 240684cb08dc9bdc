"""A whole job, and the rules that span its tables."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator

from fedweave.errors import InputError
from fedweave.job.messages import explain
from fedweave.job.rules import conflicts_in
from fedweave.job.sections import DataKeys, Federation, Model, Party, Privacy, Report, Section, Training

JOB_FORMAT = 1


class Job(Section):
    """A checked job. Takes the keys of a job file; its tables may be given as dicts.

    Raises:
        InputError: listing every key that is unknown or wrong.
    """

    format: int = JOB_FORMAT
    task: Literal["node-classification", "node-regression"]
    setting: Literal["horizontal"] = "horizontal"
    topology: Literal["coordinator", "peers"] = "coordinator"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    data: DataKeys = DataKeys()
    parties: Annotated[dict[str, Party], Field(min_length=1)]
    model: Model = Model()
    training: Training = Training()
    privacy: Privacy = Privacy()
    federation: Federation = Federation()
    report: Report = Report()

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InputError(explain(error, Job)) from None
        if conflicts := list(conflicts_in(self)):
            raise InputError(conflicts)

    @field_validator("format")
    @classmethod
    def _known_format(cls, value: int) -> int:
        if value != JOB_FORMAT:
            raise ValueError(f"must be {JOB_FORMAT}; a later format needs a later fedweave")
        return value

    def party(self, name: str) -> Party:
        """One party's tables and keys, with `[data]` filling in what it does not override."""
        return Party(**{**self.data.given(), **self.parties[name].given()})

    @property
    def cross_edges(self) -> str:
        """The mode in force: "drop" where no other could change the result."""
        if len(self.parties) == 1 or (self.privacy.cross_edges == "exact" and self.model.name == "mlp"):
            return "drop"
        return self.privacy.cross_edges

    @property
    def shares_attention(self) -> bool:
        attends = self.model.name == "nodeformer" and self.model.attention
        return attends and self.privacy.attention == "global" and len(self.parties) > 1

    @property
    def needs_everyone(self) -> str | None:
        """The setting under which training cannot go on without a party, if there is one."""
        reasons = {
            f'privacy.cross_edges = "{self.cross_edges}"': self.cross_edges != "drop",
            'privacy.attention = "global"': self.shares_attention,
            'topology = "peers"': self.topology == "peers",
            "privacy.secure_aggregation = false": not self.privacy.secure_aggregation,
        }
        return next((setting for setting, holds in reasons.items() if holds), None)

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
        return settings
