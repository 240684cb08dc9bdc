"""The reasons for a node's score under a sealed model, from its party's own graph."""

from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.reasons import Explainer, Reasons, Subject
from fedweave.core.roles import Roles
from fedweave.core.sealed_reasons import SharedColumnExplainer, by_itself, in_clear, own_value
from fedweave.core.sealed_roles import OpenModel
from fedweave.core.tree_reasons import NodeTreeExplainer, keeping
from fedweave.data.party import PartyData
from fedweave.features.sealed.graph import Graph
from fedweave.features.sealed.linear import LinearRoles, column_names, own_features
from fedweave.features.sealed.roles import later_view
from fedweave.features.sealed.settings import SealedTreeSpec
from fedweave.features.sealed.tables import NodeTables
from fedweave.mpc import Mpc, decode, encode
from fedweave.store.explanation import EdgeReason, FeatureReason
from fedweave.training.sealed.linear import VECTOR_BITS
from fedweave.training.sealed.propagation import propagated

_NEIGHBOURS = ("mean rank of ", "high end of ", "low end of ")


def _heard(mpc: Mpc, model: OpenModel, data: PartyData, row: int) -> tuple[np.ndarray, Any]:
    """Each node's share in the score of this one, and all nodes' features."""
    graph = Graph(mpc, model.schema, model.notes, data, loops=True)
    later = later_view(model.schema, graph, data)[1]
    assert later is not None
    places = graph.places.place
    asked = mpc.public(encode(np.arange(len(places)) == places[row], VECTOR_BITS)[None])
    steps = model.notes["steps"]
    spread = propagated(mpc, graph.mean() if steps else None, asked, steps, back=True, exact=True)
    features = own_features(NodeTables.stored(model.schema, model.arrays), later)
    return decode(in_clear(mpc, spread)[0, places], VECTOR_BITS), features


class LinearExplainer(NodeTreeExplainer):
    """A column's part in a margin is its weight times its value, at the node itself or summed over the others."""

    roles = LinearRoles

    def without(self, subject: Subject, edge: int) -> tuple[dict[str, Any], PartyData]:
        edges = subject.data.content.network.edges
        sides = np.sort([edges.source, edges.target], axis=0)
        return super().without(subject, edge)[0], keeping(subject.data, (sides != sides[:, [edge]]).any(axis=0))

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        model = OpenModel.of(subject.model)
        config = subject.config
        row = subject.row
        mpc = by_itself(link)
        weights = model.arrays["weights"].astype(float)

        def scored(margins: np.ndarray) -> np.ndarray:
            return config.scores_of(margins + model.arrays["base"][:, None])

        def margins_in(data: PartyData) -> np.ndarray:
            shares, x = _heard(mpc, model, data, row)
            return weights @ (x.T @ shares)[:, None]

        shares, x = _heard(mpc, model, subject.data, row)
        every = x.T @ shares
        own = shares[row] * x[[row]].toarray()[0]
        margins = weights @ every[:, None]
        scores = scored(margins)[0]
        chosen = int(scores.argmax()) if column is None else column
        names = column_names(NodeTables.stored(model.schema, model.arrays))
        features = []
        for owner, inputs in (("node", own), ("neighbours", every - own)):
            effects = scores[chosen] - scored(margins - weights * inputs)[:, chosen]
            for place in np.argsort(-np.abs(effects))[:count]:
                name = names[place]
                if name is not None and abs(inputs[place]) > 2.0**-VECTOR_BITS:
                    value = own_value(subject, name) if owner == "node" else None
                    features.append(FeatureReason(feature=name, of=owner, value=value, effect=float(effects[place])))
        nearby = self.nearby_edges(subject) if model.notes["steps"] else np.zeros(0, int)
        edges = [
            EdgeReason(**named, effect=float(scores[chosen] - scored(margins_in(rest))[0, chosen]))
            for named, rest in (self.without(subject, edge) for edge in nearby[:count].tolist())
        ]
        return Reasons(scores, chosen, features, edges, len(nearby) - len(edges))


class SealedNodeExplainer(SharedColumnExplainer, NodeTreeExplainer):
    def for_roles(self, roles: Roles) -> Explainer | None:
        return super().for_roles(roles) or LinearExplainer().for_roles(roles)

    def owner_of(self, derived: str) -> str:
        return "neighbours" if derived.startswith(_NEIGHBOURS) else "node"


EXPLAINERS = dict.fromkeys(SealedTreeSpec.tasks, SealedNodeExplainer())
