"""Linear models and scorecards over the columns of several parties, under Paillier."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Section
from fedweave.settings.vertical import VERTICAL, UnderPaillier


class Model(Section):
    scorecard: bool = False
    bin_rows: Annotated[int, Field(ge=10)] | None = None
    min_iv: Annotated[float, Field(ge=0)] = 0.02
    base_points: float = 600.0
    base_odds: Annotated[float, Field(gt=0)] = 50.0
    points_to_double: Annotated[float, Field(gt=0)] = 20.0


class Privacy(Section):
    key_holder: Literal["parties", "coordinator"] = "parties"


class LinearSpec(UnderPaillier):
    title = f'model.name = "linear" under {VERTICAL}'
    models = ("linear",)
    tables = {"model": Model, "privacy": Privacy}
    shows = "scores"

    def feature(self) -> str:
        return "feature:VerticalLinear"

    def keys(self) -> Keys:
        return super().keys() | dotted(model="bins" if self.job.model.scorecard else "", training="batch_size")

    def unread(self) -> Mapping[str, str]:
        points = dotted(model="bin_rows min_iv base_points base_odds points_to_double")
        return {} if self.job.model.scorecard else dict.fromkeys(points, "model.scorecard = true")

    def defaults(self) -> dict[str, Any]:
        """It has no round to choose by held-out rows."""
        usual = super().defaults() | {"training.rounds": 100}
        return usual | ({} if self.job.report.contributions else {"training.validation": 0.0})

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from super().conflicts()
        if job.training.batch_size:
            yield (
                "training.batch_size: a party could solve a small batch's gradient for the labels, and here all "
                "training rows in one batch cost no more; remove the key"
            )
        if job.topology == "peers" and job.privacy.key_holder == "coordinator":
            yield 'privacy.key_holder = "coordinator" needs one, and topology = "peers" has none; remove one of the two'


SPECS = (LinearSpec,)
