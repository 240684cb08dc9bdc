"""Which method a job of node classification or regression runs."""

from fedweave.job import Job
from fedweave.protocols.horizontal.mending import MendingMethod
from fedweave.protocols.horizontal.nodes import NodeMethod
from fedweave.protocols.horizontal.shared import SharedMethod


class _SharedAndMending(SharedMethod, MendingMethod):
    pass


def node_method(job: Job) -> NodeMethod:
    if job.privacy.shared_nodes:
        return _SharedAndMending() if job.model.missing_neighbours else SharedMethod()
    return MendingMethod() if job.model.missing_neighbours else NodeMethod()
