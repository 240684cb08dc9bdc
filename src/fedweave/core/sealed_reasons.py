"""The reasons for a sealed model's score, from one party's own data. Nothing is opened.

Another party's columns have no part in them: their values, even rounded, would single out its rows.
"""

from typing import ClassVar

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.reasons import Reasons, Row, Subject
from fedweave.core.roles import Roles
from fedweave.core.sealed_roles import ColumnRoles, OpenModel
from fedweave.core.tree_reasons import TreeExplainer
from fedweave.data.party import PartyData
from fedweave.mpc import Mpc, Shared
from fedweave.store.explanation import EdgeReason, FeatureReason
from fedweave.training.sealed.dense import plain_inputs
from fedweave.trees.growth import Forest


def by_itself(link: Link) -> Mpc:
    return shares.join(link, [link.name], [link.name])


def in_clear(mpc: Mpc, values: Shared) -> np.ndarray:
    """Of a party that computes by itself."""
    opened = mpc.open(values, [mpc.name], Kind.RESULTS, "its own values")
    assert opened is not None
    return opened


def own_value(subject: Subject, name: str) -> float | None:
    """As it is written, if the row has such a column of numbers."""
    if name not in subject.unbounded.columns.numbers:
        return None
    value = Row(subject.unbounded.columns, subject.row).value(name)
    return None if np.isnan(value) else value


def _margins(model: OpenModel, columns: np.ndarray) -> np.ndarray:
    if "weights" in model.arrays:
        return model.arrays["weights"] @ plain_inputs(columns) + model.arrays["base"][:, None]
    forest = Forest.from_arrays(model.arrays)
    return forest.margins(forest.bins.codes(columns.shape[1], list(columns.astype(float)), []))


class SharedColumnExplainer(TreeExplainer):
    """Goes before the explainer of the same rows under trees in the clear. A column is tried at its median here."""

    roles: ClassVar[type[Roles]] = ColumnRoles  # type: ignore[type-abstract]

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        roles = subject.roles
        assert isinstance(roles, ColumnRoles)
        model = OpenModel.of(subject.model)
        config = subject.config
        mpc = by_itself(link)

        def table(data: PartyData) -> np.ndarray:
            found = roles.columns(mpc, model, data, subject.model.own_notes)
            return in_clear(mpc, found.shared)[:, found.places]

        def scored(columns: np.ndarray) -> np.ndarray:
            return config.scores_of(_margins(model, columns))

        columns = table(subject.data)
        own = columns[:, [subject.row]]
        scores = scored(own)[0]
        chosen = int(scores.argmax()) if column is None else column
        each_replaced = np.where(np.eye(len(own), dtype=bool), np.median(columns, axis=1)[:, None], own)
        effects = scores[chosen] - scored(each_replaced)[:, chosen]
        features = [
            FeatureReason(feature=name, of=self.owner_of(name), value=own_value(subject, name), effect=float(effect))
            for name, effect in zip(roles.column_names(model), effects, strict=True)
        ]
        nearby = self.nearby_edges(subject)
        edges = [
            EdgeReason(**named, effect=float(scores[chosen] - scored(table(rest)[:, [subject.row]])[0, chosen]))
            for named, rest in (self.without(subject, edge) for edge in nearby[:count].tolist())
        ]
        return Reasons(scores, chosen, features, edges, len(nearby) - len(edges))
