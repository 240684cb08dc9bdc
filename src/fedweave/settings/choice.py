"""What `model.name = "auto"` picked."""

from pydantic import BaseModel

AUTO = "auto"


class Choice(BaseModel, frozen=True):
    """The model that was picked for a job that names none."""

    model: str
    reason: str
    """Goes on from "because"."""
    validation: dict[str, float | None] = {}
    """Each model that was trained on trial, with its validation metric. Only the coordinator has the figures."""

    @property
    def sentence(self) -> str:
        return f"The model is {self.model}, because {self.reason}."

    def for_parties(self) -> "Choice":
        return Choice(model=self.model, reason=self.reason, validation=dict.fromkeys(self.validation))
