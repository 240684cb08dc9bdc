"""What a party sends in a round, and what the coordinator makes of the mean."""

from fedweave.errors import InputError
from fedweave.own_code import imported
from fedweave.settings.tables import Training
from fedweave.training.strategies.base import LocalWork, Strategy, local_optimiser
from fedweave.training.strategies.fedadam import FedAdam
from fedweave.training.strategies.fedavg import FedAvg
from fedweave.training.strategies.fedbuff import FedBuff
from fedweave.training.strategies.fedprox import FedProx
from fedweave.training.strategies.fedyogi import FedYogi
from fedweave.training.strategies.gradient import SummedGradient
from fedweave.training.strategies.scaffold import Scaffold
from fedweave.training.strategies.sfl import Sfl

__all__ = ["STRATEGIES", "FedAvg", "LocalWork", "Strategy", "local_optimiser", "strategy_of"]

STRATEGIES: dict[str, type[Strategy]] = {
    "gradient": SummedGradient,
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "fedbuff": FedBuff,
    "sfl": Sfl,
}


def strategy_of(training: Training) -> Strategy:
    name = training.strategy_name
    kind = STRATEGIES.get(name) or imported(name, "training.strategy")
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise InputError(f"training.strategy: {name} is not a subclass of fedweave.Strategy; make it one")
    try:
        return kind(training, **training.strategy_options)
    except TypeError as error:
        raise InputError(f"training.strategy: cannot make {name} ({error}); mend it, or strategy_options") from None
