"""A whole job, and the rules that span its tables."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator

from fedweave.errors import InputError
from fedweave.job.messages import explain
from fedweave.job.sections import DataKeys, Model, Party, Privacy, Report, Section, Training

JOB_FORMAT = 1
COORDINATOR = "coordinator"
"""The name of the role that sums, which no party may take."""


def name_problem(name: str) -> str | None:
    """Why this text cannot name a party, if so. A party's name is also that of its folder."""
    if name.casefold() == COORDINATOR:
        return "is the name of the role that sums the updates"
    if not 0 < len(name.encode(errors="replace")) <= 200 or name != name.strip() or name.startswith("."):
        return "must be 1 to 200 bytes long, and neither start with a dot nor start or end with a space"
    if any(character in "/\\" or not character.isprintable() for character in name):
        return "must hold no slash and no control character, since it also names a folder"
    return None


class Job(Section):
    """A checked job. Takes the keys of a job file; its tables may be given as dicts.

    Raises:
        InputError: listing every key that is unknown or wrong.
    """

    format: int = JOB_FORMAT
    task: Literal["node-classification", "node-regression"]
    setting: Literal["horizontal"] = "horizontal"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    data: DataKeys = DataKeys()
    parties: Annotated[dict[str, Party], Field(min_length=1)]
    model: Model = Model()
    training: Training = Training()
    privacy: Privacy = Privacy()
    report: Report = Report()

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InputError(explain(error, Job)) from None
        if conflicts := list(self._conflicts()):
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

    def as_dict(self) -> dict[str, Any]:
        """The keys that were set, as nested dicts from which `Job(**keys)` builds this job again."""
        keys = {key: value.given() if isinstance(value, Section) else value for key, value in self.given().items()}
        return keys | {"parties": {name: party.given() for name, party in self.parties.items()}}

    def settings(self) -> dict[str, Any]:
        """Every key but the parties, in a form that JSON can hold."""
        settings = self.model_dump(exclude={"parties"})
        settings["model"]["name"] = self.model.title
        return settings

    def _conflicts(self) -> Iterator[str]:
        yield from self._party_conflicts()
        training, model = self.training, self.model
        if training.strategy_name == "gradient" and (training.local_steps or 1) > 1:
            yield 'training.local_steps: the "gradient" strategy takes none; set training.strategy = "fedavg"'
        if training.validation + training.test >= 1:
            yield "training.validation and training.test leave no rows to train on; make their sum less than 1"
        if training.metric and (training.metric in ("rmse", "mae")) != (self.task == "node-regression"):
            yield f"training.metric: {training.metric} does not measure {self.task}; remove the key"
        if model.name == "gat" and model.heads and model.hidden % model.heads:
            yield f"model.heads: {model.heads} must divide model.hidden, which is {model.hidden}"
        if self.cross_edges == "exact" and training.strategy_name != "gradient":
            yield (
                'privacy.cross_edges = "exact" equals pooled training only while all parties hold the same '
                'weights, and local steps let them differ; use "scores", or training.strategy = "gradient"'
            )
        if self.cross_edges == "exact" and not model.built_in:
            yield (
                'privacy.cross_edges = "exact" needs a built-in model, whose layers exchange vectors along '
                'cross-party edges; use "scores" with your own model'
            )

    def _party_conflicts(self) -> Iterator[str]:
        folded: dict[str, str] = {}
        for name in self.parties:
            if problem := name_problem(name):
                yield f"parties: the name {name!r} {problem}; rename the party"
            if (twin := folded.setdefault(name.casefold(), name)) != name:
                yield f"parties: {twin!r} and {name!r} differ only in case and could share a folder; rename one"
            party = self.party(name)
            if party.edges is not None and not len(party.id) == len(party.source) == len(party.target):
                yield f"parties.{name}: id, source and target must each name the same number of columns"
            if len(set(party.label)) < len(party.label) or set(party.label) & set(party.id):
                yield f"parties.{name}: label must name each column once, and no id column"
        if len({len(self.party(name).label) for name in self.parties}) > 1:
            yield "label: every party must name the same number of label columns, in the same order"
        if len({self.party(name).positive for name in self.parties}) > 1:
            yield "positive: every party must name the same class; set it once, under [data]"
