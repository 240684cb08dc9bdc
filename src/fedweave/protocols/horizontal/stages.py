"""Runs one stage of training in the way that the job asks for."""

from fedweave.comm.link import Link
from fedweave.protocols.horizontal.contributions import ValuedRounds, valued_party
from fedweave.protocols.horizontal.encrypted import EncryptedRounds, encrypted_party
from fedweave.protocols.horizontal.gossip import gossip_coordinator, gossip_party
from fedweave.protocols.horizontal.own_protocol import OwnRounds, OwnWorker
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.sfl import GraphRounds, sfl_party
from fedweave.protocols.horizontal.training import Learner, Oversight, train_coordinator, train_party
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve


def take_part(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    """Party: leaves the best weights in the learner's model, and returns their round."""
    stage, learner = recipe.protection.join(link, recipe, stage, learner)
    if recipe.job.extensions.protocol:
        return OwnWorker(link, recipe, stage, learner).serve()
    if recipe.training.strategy == "gossip":
        return gossip_party(link, recipe, stage, learner)
    if recipe.training.strategy == "sfl":
        return sfl_party(link, recipe, stage, learner)
    if recipe.privacy.encryption == "paillier":
        return encrypted_party(link, recipe, stage, learner)
    return (valued_party if recipe.job.report.contributions else train_party)(link, recipe, stage, learner)


def coordinate(link: Link, recipe: Recipe, stage: Stage, oversight: Oversight) -> LoopState:
    stage = recipe.protection.limit(link, stage, oversight.checkpoint)
    if recipe.job.extensions.protocol:
        return train_coordinator(link, recipe, stage, oversight, OwnRounds)
    if recipe.training.strategy == "gossip":
        return gossip_coordinator(link, recipe, stage, oversight)
    if recipe.training.strategy == "sfl":
        return train_coordinator(link, recipe, stage, oversight, GraphRounds)
    if recipe.privacy.encryption == "paillier":
        return train_coordinator(link, recipe, stage, oversight, EncryptedRounds)
    return train_coordinator(link, recipe, stage, oversight, ValuedRounds if recipe.job.report.contributions else None)


def curve(state: LoopState) -> Curve:
    train_loss, loss, metric = map(list, zip(*state.history, strict=True))
    return Curve(train_loss=train_loss, validation_loss=loss, validation_metric=metric, best_round=state.kept_round)
