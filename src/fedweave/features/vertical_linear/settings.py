"""Linear models and scorecards over the columns of several parties."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.keys import Keys, dotted
from fedweave.settings.sealed import ridge_conflicts
from fedweave.settings.section import Effect, Section
from fedweave.settings.vertical import VERTICAL, InParts


class Model(Section):
    scorecard: bool = False
    bin_rows: Annotated[int, Field(ge=10)] | None = None
    min_iv: Annotated[float, Field(ge=0)] = 0.02
    base_points: float = 600.0
    base_odds: Annotated[float, Field(gt=0)] = 50.0
    points_to_double: Annotated[float, Field(gt=0)] = 20.0


class Privacy(Section):
    key_holder: Literal["parties", "coordinator"] = "parties"


class LinearSpec(InParts):
    title = f'model.name = "linear" under {VERTICAL}'
    models = ("linear",)
    tables = {"model": Model, "privacy": Privacy}
    shows = "scores"

    def feature(self) -> str:
        return "sealed:SealedVerticalLinear" if self.is_sealed else "feature:VerticalLinear"

    def needs_paillier(self) -> str | None:
        return "privacy.key_holder" if "key_holder" in self.job.privacy.model_fields_set else super().needs_paillier()

    def effects(self) -> Iterator[Effect]:
        yield from super().effects()
        if self.job.model.scorecard and self.is_sealed:
            yield Effect("model.scorecard = true, which opens each party's points to it", ("update",))

    def passed_over(self) -> str | None:
        return super().passed_over() or (None if self.is_sealed else "on tables trees usually do best")

    @property
    def has_checkpoints(self) -> bool:
        return self.is_sealed

    def keys(self) -> Keys:
        own = dotted(
            model="bins monotone" if self.job.model.scorecard else "",
            training="batch_size" if not self.is_sealed else "",
        )
        of_shares = dotted(model="propagation" if self.on_nodes else "", training="patience")
        return super().keys() | own | (of_shares if self.is_sealed else frozenset())

    def unread(self) -> Mapping[str, str]:
        points = dotted(model="bin_rows min_iv base_points base_odds points_to_double")
        return {} if self.job.model.scorecard else dict.fromkeys(points, "model.scorecard = true")

    def defaults(self) -> dict[str, Any]:
        """Under Paillier it has no round to choose by held-out rows."""
        if self.is_sealed:
            return super().defaults() | {"training.rounds": 40, "training.patience": 2 if self.on_nodes else 4}
        usual = super().defaults() | {"training.rounds": 100}
        return usual | ({} if self.job.report.contributions else {"training.validation": 0.0})

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from super().conflicts()
        yield from ridge_conflicts(job) if self.is_sealed else ()
        if job.model.scorecard and self.on_nodes:
            yield "model.scorecard: a scorecard reads a table, and no graph; remove the key"
        if job.training.batch_size:
            yield (
                "training.batch_size: a party could solve a small batch's gradient for the labels, and here all "
                "training rows in one batch cost no more; remove the key"
            )
        if job.topology == "peers" and job.privacy.key_holder == "coordinator":
            yield 'privacy.key_holder = "coordinator" needs one, and topology = "peers" has none; remove one of the two'


SPECS = (LinearSpec,)
