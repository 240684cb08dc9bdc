"""Boosted trees, over the rows of all parties or over their columns."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import keys
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.rows import OnRows, form_of
from fedweave.settings.section import Count, Effect, Section
from fedweave.settings.vertical import VERTICAL, UnderPaillier

_TREES = 'model.name = "boosted-trees"'
_GROWTH = dotted(model="bins l2", training="patience learning_rate")


class Model(Section):
    depth: Annotated[int, Field(ge=1, le=16)] | None = None
    leaf_rows: Count | None = None
    own_trees: Annotated[int, Field(ge=0)] = 0
    tree_rows: Annotated[int, Field(ge=100)] = 20_000


class HorizontalTreeSpec(OnRows):
    title = _TREES
    models = ("boosted-trees",)
    tables = {"model": Model}
    checked_for_privacy = dotted(model="depth leaf_rows")

    def feature(self) -> str:
        return "feature:HorizontalTrees"

    def keys(self) -> Keys:
        return keys.LABELLED_ROWS | keys.ANY_FILE | keys.SUMS | keys.EPSILON | _GROWTH | dotted(privacy="delta")

    def unread(self) -> Mapping[str, str]:
        return dict.fromkeys(dotted(model="own_trees tree_rows"), VERTICAL)

    def units(self) -> tuple[str, ...]:
        """No other unit covers the exact histograms that the trees sum."""
        return () if self.job.is_regression else ("label",)

    def defaults(self) -> dict[str, Any]:
        return {"privacy.unit": self.unit, "training.rounds": 500, "training.patience": 20}

    def conflicts(self) -> Iterator[str]:
        if form_of(self.job) != "table":
            yield f'{_TREES} reads numbers and categories, not pictures or data.text; use "cnn" or "linear"'
        yield from super().conflicts()

    def own_code_obstacle(self, key: str) -> str | None:
        return "boosted trees, which grow by their own rule"

    def effects(self) -> Iterator[Effect]:
        yield from super().effects()
        yield Effect(_TREES, needs_everyone=True)


class VerticalTreeSpec(UnderPaillier):
    title = _TREES
    models = ("boosted-trees",)
    tables = {"model": Model}
    shows = "branches"

    def feature(self) -> str:
        return "feature:VerticalTrees"

    def keys(self) -> Keys:
        return super().keys() | _GROWTH

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"training.rounds": 30, "training.patience": 3}


SPECS = (HorizontalTreeSpec, VerticalTreeSpec)
