"""Keras's optimizers and schedules, with the learning-rate multipliers that it lacks."""

from typing import Any

from edgednn.training.backend import keras
from edgednn.training.finetuning import matching
from edgednn.training.networks import Network
from edgednn.training.recipe import Recipe, TrainingSettings

_WARM_UP = 0.05


def optimizer_for(network: Network, recipe: Recipe, steps_per_epoch: int) -> Any:
    model, settings = network.model, recipe.training
    groups = [(model.layers, 1.0), (network.reused, recipe.base.rate_multiplier if recipe.base else 1.0)]
    for pattern, factor in settings.rate_multipliers:
        groups.append((matching(pattern, model.layers, "training.rate_multipliers"), factor))
    # Keras hands the update step the backend's own variable.
    factors = {id(weight.value): factor for layers, factor in groups for layer in layers for weight in layer.weights}
    stock: Any = keras.optimizers.Adam if settings.optimizer == "adam" else keras.optimizers.SGD

    class Multiplied(stock):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            # Scaling the gradient instead would do nothing under Adam.
            super().update_step(gradient, variable, learning_rate * factors[id(variable)])

    optimizer = Multiplied(
        _schedule(settings, steps_per_epoch),
        gradient_accumulation_steps=settings.accumulate if settings.accumulate > 1 else None,
        **{"beta_1" if settings.optimizer == "adam" else "momentum": settings.momentum},
    )
    optimizer.build(model.trainable_weights)
    return optimizer


def _schedule(settings: TrainingSettings, steps_per_epoch: int) -> Any:
    """Keras's schedules count batches, even while gradients accumulate."""
    schedules, rate = keras.optimizers.schedules, settings.learning_rate
    if settings.decay == "none":
        return rate
    if settings.decay == "cosine":
        steps = settings.epochs * steps_per_epoch
        warm_up = int(_WARM_UP * steps)
        return schedules.CosineDecay(rate / 10, max(steps - warm_up, 1), 0.01, warmup_target=rate, warmup_steps=warm_up)
    period = settings.decay_epochs * steps_per_epoch
    return schedules.ExponentialDecay(rate, period, settings.decay_factor, staircase=settings.decay == "step")
