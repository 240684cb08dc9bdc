"""What another package builds on, to add a model, task, strategy, protocol or attack. See `docs/extending.md`."""

from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.attention import serve_collectives
from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.errors import DisclosureError, PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.nn.context import Context
from fedweave.store.result import Finding
from fedweave.tasks.base import Tally, Task
from fedweave.tasks.classification import Classification
from fedweave.tasks.regression import Regression
from fedweave.training.own_protocol import Protocol, Round
from fedweave.training.strategies.base import LocalWork, Strategy
from fedweave.training.strategies.fedavg import FedAvg

__all__ = [
    "COORDINATOR",
    "Classification",
    "Context",
    "DisclosureError",
    "FedAvg",
    "Finding",
    "Kind",
    "Link",
    "LinkContext",
    "LocalWork",
    "NotApplicableError",
    "PartyGoneError",
    "Protocol",
    "Regression",
    "Round",
    "Route",
    "Scene",
    "SecureSum",
    "Strategy",
    "Tally",
    "Task",
    "serve_collectives",
]
