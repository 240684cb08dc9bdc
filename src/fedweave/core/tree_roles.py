"""The roles of a horizontal job with boosted trees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.link import Link
from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.sealed_roles import too_few_outside
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.shape import Shape
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import RefusalError
from fedweave.settings.base import Settings
from fedweave.settings.sealed import computing
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel
from fedweave.training.boosting import Boosting, boost_party, forest_scores
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.flat_forest import FlatForest
from fedweave.training.loop import curve
from fedweave.training.monotone import column_signs
from fedweave.training.sealed.summed import boost_summed
from fedweave.trees.bins import ColumnValues
from fedweave.trees.growth import Forest, Limits, usual_leaf_rows

_MOST_GRAPH_COLUMNS = 200
_MOST_GRAPH_OUTPUTS = 10


def usual_growth(job: Settings, train_rows: int) -> dict[str, Any]:
    """On shares each level takes many rounds, so there are fewer and larger steps."""
    return {
        "model.depth": 4 if job.on_shares else 5,
        "model.bins": 32 if job.on_shares else 64,
        "model.leaf_rows": usual_leaf_rows(train_rows),
        "model.l2": 10.0,
        "training.learning_rate": 0.15 if job.on_shares else 0.1,
    }


def unsuited_graph(shape: Shape) -> Suited | None:
    """Trees read every column of the neighbours several times over, and grow anew for each class."""
    if shape.columns > _MOST_GRAPH_COLUMNS:
        return Suited(False, f"the graph has {shape.columns:,} columns, and a network does better on such wide data")
    if shape.outputs > _MOST_GRAPH_OUTPUTS:
        return Suited(False, f"boosted trees would need {shape.outputs:,} trees in each round")
    return None


def _limits(config: TrainingConfig) -> Limits:
    model = config.model
    rate = config.training.learning_rate
    assert model.depth and model.leaf_rows and model.l2 is not None and rate
    return Limits(depth=model.depth, leaf_rows=model.leaf_rows, l2=model.l2, rate=rate)


class TreeRoles(Roles):
    """On the rows' own columns, and on any further numbers that a subclass derives."""

    def __init__(self, column_share: float = 1.0) -> None:
        self.column_share = column_share
        """Of the columns of numbers, drawn anew for each round."""

    def derived_names(self, config: TrainingConfig) -> Sequence[str]:
        return ()

    def derived(self, config: TrainingConfig, data: PartyData) -> Sequence[np.ndarray]:
        return ()

    def columns(self, config: TrainingConfig, data: PartyData) -> ColumnValues:
        features = config.schema.features
        numbers, categories = features.as_written(data.columns)
        counts = [len(names) for names in features.categories.values()]
        return ColumnValues(data.columns.count, [*numbers, *self.derived(config, data)], categories, counts)

    def _signs(self, config: TrainingConfig) -> np.ndarray | None:
        features = config.schema.features
        own = (*features.numbers, *features.sparse)
        derived = self.derived_names(config)
        return column_signs(config, own, derived, len(own) + len(derived) + len(features.categories))

    def fewest_rounds(self, config: TrainingConfig) -> int:
        """That validation may choose for a new model."""
        return 0

    def counted(self, job: Settings, data: PartyData) -> np.ndarray:
        """A mask of the rows that may train and validate at this party."""
        return np.ones(len(data.ids), bool)

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        layout = super().merge(job, summaries)
        problems = list(too_few_outside(layout, job.privacy.min_count)) if job.on_shares else []
        if problems:
            raise RefusalError(problems)
        return layout

    def _on_shares(
        self,
        link: Link,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        previous: StoredModel | None,
        columns: ColumnValues,
        y: np.ndarray | None,
        train_rows: int,
    ) -> tuple[Forest, LoopState]:
        fewest = 0 if previous else self.fewest_rounds(config)
        with shares.join(link, computing(config.job), repeats=True) as mpc:
            return boost_summed(
                mpc, config, layout, callbacks, previous, columns, y, train_rows, fewest, self._signs(config)
            )

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage = self.first_stage(config, layout, previous)
        columns = self.columns(config, data)
        y = config.schema.labels.targets(data)
        train, val = (np.flatnonzero(data.rows(split) & self.counted(config.job, data)) for split in (TRAIN, VAL))
        if config.job.on_shares:
            used = np.concatenate([train, val])
            own = columns.at(used), y[used], len(train)
            forest, state = self._on_shares(link, config, layout, Callbacks(), previous, *own)
            rounds = state.best_round
        else:
            forest, rounds = boost_party(link, config, stage, columns, y, train, val, self.column_share)
        prediction = Prediction(forest_scores(config, forest, columns))
        return PartyFit(weights=forest.arrays(), rounds=rounds, prediction=prediction)

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        features = config.schema.features
        numbers = (*features.numbers, *features.sparse, *self.derived_names(config))
        columns = ColumnValues.without_rows(len(numbers), [len(names) for names in features.categories.values()])
        if config.job.on_shares:
            forest, state = self._on_shares(link, config, layout, callbacks, previous, columns, None, 0)
        else:
            stage = self.first_stage(config, layout, previous)
            boosting = Boosting(link, config, stage, _limits(config), callbacks, self.column_share, self._signs(config))
            forest, state = boosting.run(columns, previous, 0 if previous else self.fewest_rounds(config))
        gains = dict(zip((*numbers, *features.categories), forest.gains().tolist(), strict=False))
        config.findings["trees"] = {"trees": len(forest.batches) * len(forest.base), "gains": gains}
        curves = {"federated": curve(state, by_loss=config.job.on_shares)}
        return CoordinatorFit(weights=forest.arrays(), rounds=state.best_round, curves=curves)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        forest = FlatForest.stored(model.weights)
        margins = forest.margins(self.columns(config, data).codes(forest.bins))
        return Prediction(config.scores_of(margins))
