"""Which method a job of node classification or regression runs."""

from fedweave.features.nodes.neighbour_generation import MendingMethod
from fedweave.features.nodes.roles import NodeMethod
from fedweave.features.nodes.shared import SharedMethod
from fedweave.settings.base import Settings


class _SharedAndMending(SharedMethod, MendingMethod):
    pass


def node_method(job: Settings) -> NodeMethod:
    if job.privacy.shared_nodes:
        return _SharedAndMending() if job.model.missing_neighbours else SharedMethod()
    return MendingMethod() if job.model.missing_neighbours else NodeMethod()
