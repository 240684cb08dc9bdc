"""Takes apart the scores of a model that one party holds whole. Nothing is sent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.attribution.base import Attributing, Attribution, Output, evenly, on_scale
from fedweave.core.attribution.forest import leaf_rows, shapley_values
from fedweave.core.play import Predictor
from fedweave.core.roles import Roles
from fedweave.core.tree_roles import TreeRoles
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.node_views import NodeGraph, present, take_columns
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.data.splits import TRAIN
from fedweave.store.model import StoredModel
from fedweave.training.boosting import stored_forest
from fedweave.training.config import TrainingConfig
from fedweave.trees.bins import ColumnValues

LISTED = "(its listed features)"
NETWORK = "network/"
"""Begins the names of a network's weights in a model that is the mean of trees and that network."""
TREES_HALF = "the trees' half of the model"
NETWORK_HALF = "(the network's half of the model)"
_MOST_BACKGROUND = 20_000
_MOST_TRIED = 100
"""Columns of a network, each of which takes a pass over the rows."""
_ADDS_UP = 1e-4


def as_scored(data: PartyData) -> PartyData:
    return present(data) if isinstance(data.content, NodeGraph) else data


class TreeInputs:
    """A forest with one party's rows."""

    def __init__(
        self, roles: TreeRoles, config: TrainingConfig, data: PartyData, weights: Mapping[str, np.ndarray]
    ) -> None:
        features = config.schema.features
        self._config = config
        self._data = data
        self._forest = stored_forest(weights)
        self._is_half = any(name.startswith(NETWORK) for name in weights)
        self._columns: ColumnValues = roles.columns(config, as_scored(data))
        self._own = len(features.numbers) + len(features.sparse)
        self._names = [*features.numbers, *features.sparse, *roles.derived_names(config), *features.categories]

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        return self._columns.at(rows).codes(self._forest.bins)

    def background(self) -> np.ndarray:
        """Of the party's training rows, or of all where it has none."""
        trains = self._data.rows(TRAIN)
        rows = np.flatnonzero(trains if trains.any() else self._data.asked)
        return leaf_rows(self._forest, self._codes(evenly(rows, _MOST_BACKGROUND)))

    def attribution(self, stored: list[int] | None, rows: np.ndarray, column: int) -> Attribution:
        """A model without a `stored` background takes it from the rows at hand."""
        forest = self._forest
        fits = stored is not None and len(stored) == sum(map(len, forest.batches))
        output = Output.of(self._config, len(forest.base), column)
        background = np.array(stored) if fits else self.background()
        used, parts, base = shapley_values(forest, background, self._codes(rows), output.number)
        numbers = self._columns.numbers
        values = {self._names[one]: numbers[one] for one in used if self._own <= one < len(numbers)}
        names = [self._names[one] for one in used]
        if self._is_half:
            return replace(
                output.attribution(names, parts / 2, base / 2), values=values, rest=NETWORK_HALF, only=TREES_HALF
            )
        return replace(output.attribution(names, parts, base), values=values)


def tree_inputs(predictor: Predictor, data: PartyData) -> TreeInputs | None:
    roles = predictor.roles
    if not isinstance(roles, TreeRoles):
        return None
    return TreeInputs(roles, predictor.config, data, predictor.model.weights)


def _usual(features: FeatureSchema, columns: Columns, rows: np.ndarray) -> Iterator[tuple[str, Columns]]:
    """Each column with what stands for its absence: the training mean, no category, or zero."""
    count = columns.count
    for name, scaling in features.numbers.items():
        yield name, Columns(count, {name: Numbers(np.full(count, scaling.mean))})
    for name in features.categories:
        yield name, Columns(count, categories={name: Words(np.full(count, -1), columns.categories[name].names)})
    if columns.listed:
        yield LISTED, Columns(count, listed=Listed(columns.listed.names, columns.listed.matrix * 0))
    held = {name: np.isin(columns.numbers[name].nonzero()[0], rows).sum() for name in features.sparse}
    for name in sorted(filter(held.get, held), key=held.__getitem__, reverse=True):
        yield name, Columns(count, {name: Numbers(np.zeros(0), np.zeros(0, int))})


def _overlaid(columns: Columns, changes: list[Columns]) -> Columns:
    numbers = {name: one for part in (columns, *changes) for name, one in part.numbers.items()}
    categories = {name: one for part in (columns, *changes) for name, one in part.categories.items()}
    listed = next((part.listed for part in changes if part.listed), columns.listed)
    return Columns(columns.count, numbers, categories, listed)


def by_removal(
    link: Link, roles: Roles, config: TrainingConfig, data: PartyData, model: StoredModel, rows: np.ndarray, column: int
) -> Attribution:
    """What each score loses without each column. In a graph the neighbours lose that column too."""
    data = as_scored(data)
    if roles.scores_each_row_alone and data.content is None:
        data = replace(data, ids=data.ids.take(rows), columns=take_columns(data.columns, rows))
        rows = np.arange(len(rows))

    def scored(*changes: Columns) -> np.ndarray:
        changed = replace(data, columns=_overlaid(data.columns, list(changes)))
        return on_scale(config, roles.score(link, config, changed, model).scores[rows], column)

    tried = dict(islice(_usual(config.schema.features, data.columns, rows), _MOST_TRIED))
    whole = scored()
    parts = np.array([whole - scored(change) for change in tried.values()]).reshape(len(tried), len(rows)).T
    bare = scored(*tried.values())
    is_linear = np.allclose(bare[0] + parts.sum(axis=1), whole, rtol=_ADDS_UP, atol=_ADDS_UP)
    base = float(bare[0]) if is_linear and len(tried) > 1 else None
    return Attribution(list(tried), parts, base, "log-odds" if config.task.has_classes else "label")


def attribution_of(
    link: Link, predictor: Predictor, data: PartyData, rows: np.ndarray, column: int
) -> Attribution | None:
    """`link` reaches nobody, and `data` has its weights in the model's unit. None if other parties hold a part."""
    model = predictor.model
    config = predictor.config
    roles = predictor.roles
    if isinstance(roles, Attributing):
        return roles.attribution(link, config, data, model, rows, column)
    trees = tree_inputs(predictor, data)
    if trees:
        return trees.attribution(model.reference.leaf_rows, rows, column)
    return None if model.joint else by_removal(link, roles, config, data, model, rows, column)
