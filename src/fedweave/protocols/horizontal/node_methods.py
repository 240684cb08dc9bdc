"""Which method a job of node classification or regression runs."""

from fedweave.job import Job
from fedweave.protocols.horizontal.nodes import NodeMethod


def node_method(job: Job) -> NodeMethod:
    return NodeMethod()
