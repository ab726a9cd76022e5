"""Keras's optimizers and schedules, with the learning-rate multipliers that it lacks."""

from typing import Any

from edgednn.training.backend import keras
from edgednn.training.finetuning import leaves, matching
from edgednn.training.recipe import TrainingSettings

_WARM_UP = 0.05


def optimizer_for(model: Any, settings: TrainingSettings, steps_per_epoch: int) -> Any:
    multipliers = {
        id(weight): factor
        for pattern, factor in settings.rate_multipliers
        for layer in matching(pattern, leaves(model), "training.rate_multipliers")
        for weight in layer.trainable_weights
    }
    # Keras hands the update step the backend's own variable.
    by_value = {id(weight.value): multipliers.get(id(weight), 1.0) for weight in model.trainable_weights}
    stock: Any = keras.optimizers.Adam if settings.optimizer == "adam" else keras.optimizers.SGD

    class Multiplied(stock):  # type: ignore[misc]
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            # Scaling the gradient instead would do nothing under Adam.
            super().update_step(gradient, variable, learning_rate * by_value[id(variable)])

    optimizer = Multiplied(
        _schedule(settings, steps_per_epoch / settings.accumulate),
        gradient_accumulation_steps=settings.accumulate if settings.accumulate > 1 else None,
        **{"beta_1" if settings.optimizer == "adam" else "momentum": settings.momentum},
    )
    optimizer.build(model.trainable_weights)
    return optimizer


def _schedule(settings: TrainingSettings, updates_per_epoch: float) -> Any:
    schedules, rate = keras.optimizers.schedules, settings.learning_rate
    if settings.decay == "none":
        return rate
    if settings.decay == "cosine":
        updates = settings.epochs * updates_per_epoch
        warm_up = int(_WARM_UP * updates)
        return schedules.CosineDecay(
            rate / 10, max(updates - warm_up, 1), 0.01, warmup_target=rate, warmup_steps=warm_up
        )
    period = settings.decay_epochs * updates_per_epoch
    return schedules.ExponentialDecay(rate, period, settings.decay_factor, staircase=settings.decay == "step")
