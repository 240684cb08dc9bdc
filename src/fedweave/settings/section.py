"""What the tables of a job file are built from."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from fedweave.names import value_key

KindName = Literal[
    "sealed", "schema", "totals", "overlap", "results", "update", "branches", "scores", "embeddings", "attention", "raw"
]


def _as_text(value: Any) -> Any:
    """Let `unlisted = 0` and `positive = true` mean what they would in a table."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value_key(value))
    except ValueError:
        return value_key(value)


def as_list(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return value if isinstance(value, list) else [value]


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], BeforeValidator(as_list)]
Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_meant(cls, value: Any, validated: ValidatorFunctionWrapHandler) -> Any:
        """Text that does not fit may be a number in quotes, or a keyword in another spelling."""
        try:
            return validated(value)
        except ValidationError:
            with suppress(ValidationError):
                return validated(_unquoted(value))
            raise

    def given(self) -> dict[str, Any]:
        """The keys that the user set, as opposed to defaults."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    def changes(self, key: str) -> bool:
        """Whether a key differs from its declared default. To turn off what is off anyway changes nothing."""
        usual = type(self).model_fields[key].get_default(call_default_factory=True)
        value = getattr(self, key)
        return bool(value != usual and (value or usual))


class Table(Section):
    """A section to which features add keys of their own. A test holds each feature to the keys that it declares."""

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...


class Effect(NamedTuple):
    """What follows from one setting of a job, beyond what every job does."""

    setting: str
    """As the user writes it, such as `privacy.cross_edges = "scores"`."""
    discloses: tuple[KindName, ...] = ()
    needs_everyone: bool = False
    """Training cannot go on without a party."""
    joint: bool = False
    """The model needs all its parties to predict, and discloses the same then."""
    resumable: bool = True
    hides_model: bool = False
    """The coordinator never has the weights, and no party may see what it sees."""
    code: str | None = None
    """A user's own code that the roles load, as `package.module:name`. A site must allow it."""
