"""Runs one stage of training in the way that the job asks for."""

from fedweave.comm.link import Link
from fedweave.protocols.horizontal.gossip import gossip_coordinator, gossip_party
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.training import Learner, Oversight, train_coordinator, train_party
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve


def take_part(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    """Party: leaves the best weights in the learner's model, and returns their round."""
    return (gossip_party if recipe.training.strategy == "gossip" else train_party)(link, recipe, stage, learner)


def coordinate(link: Link, recipe: Recipe, stage: Stage, oversight: Oversight) -> LoopState:
    role = gossip_coordinator if recipe.training.strategy == "gossip" else train_coordinator
    return role(link, recipe, stage, oversight)


def curve(state: LoopState) -> Curve:
    train_loss, loss, metric = map(list, zip(*state.history, strict=True))
    return Curve(train_loss=train_loss, validation_loss=loss, validation_metric=metric, best_round=state.kept_round)
