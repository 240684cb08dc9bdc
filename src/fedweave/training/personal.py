"""From a party's trained network to what it stores: the shared weights, and those that are its own."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction
from fedweave.training.strategies.base import local_optimiser
from fedweave.training.trainer import LocalTrainer
from fedweave.training.weights import Weights, as_arrays, as_tensors

SHARED = "The shared model, before fine-tuning"
MEAN = "The mean of the personal models"


def _fine_tune(config: TrainingConfig, trainer: LocalTrainer, weights: Weights) -> tuple[dict[str, Tensor], int]:
    """More rounds at this party alone. Returns the state with the least validation loss, and its round.

    That may be the shared model's. Without validation rows it is the last whose loss was finite.
    """
    training = config.training
    model = trainer.model
    share = next(iter(config.shares.values()))
    optimiser = local_optimiser(weights, training)
    least_loss = math.inf
    best: tuple[dict[str, Tensor], int] = {}, 0
    for number in range(training.fine_tune + 1 if share else 1):
        if number:
            trainer.begin(training.rounds + number)
            for _ in range(trainer.steps):
                trainer.backward(1 / share)
                optimiser.step(training.rate_at((number - 1) / training.fine_tune))
        _, y, loss = trainer.validate()
        is_finite = all(parameter.isfinite().all() for parameter in model.parameters())
        if not number or (is_finite and (loss < least_loss or not len(y))):
            least_loss = loss
            best = ({name: one.clone() for name, one in model.state_dict().items()}, number)
    model.load_state_dict(best[0])
    return best


def finish(
    config: TrainingConfig, trainer: LocalTrainer, rounds: int, predict: Callable[[nn.Module], Prediction]
) -> PartyFit:
    """After the rounds, which left their best weights in the trainer's model."""
    weights = Weights(trainer.model)
    shared = weights.shared_state()
    prediction = predict(trainer.model)
    if config.personal:
        trainer.model.load_state_dict(as_tensors(config.personal))
    if config.personal and not config.training.fine_tune:
        own = dict(config.personal)
        variants = {MEAN: prediction.scores}
        return PartyFit(weights=shared, own=own, rounds=rounds, prediction=predict(trainer.model), variants=variants)
    if not config.training.fine_tune:
        return PartyFit(weights=shared, own=as_arrays(weights.local_state()), rounds=rounds, prediction=prediction)
    tuned, config.findings["fine_tuned_rounds"] = _fine_tune(config, trainer, weights)
    own = as_arrays(tuned)
    variants = {SHARED: prediction.scores}
    return PartyFit(weights=shared, own=own, rounds=rounds, prediction=predict(trainer.model), variants=variants)
