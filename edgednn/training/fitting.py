"""Running Keras's `fit`: the stream of batches, the measurements after each epoch, and the checkpoints."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from edgednn import progress
from edgednn.data import Boxes
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.training.augmentation import add_noise, augment_images
from edgednn.training.backend import keras, tf
from edgednn.training.blurring import blurrings
from edgednn.training.checkpoint import Checkpoint
from edgednn.training.examples import Examples, Split
from edgednn.training.history import Epoch, History, Recall
from edgednn.training.networks import Network
from edgednn.training.optimizers import optimizer_for
from edgednn.training.recipe import Recipe
from edgednn.training.signals.augmentation import augment_signals
from firmware_sim.kernels import Array

_CHECKPOINT_SECONDS = 5
# How much is run at once when measuring, and how much of the training split is measured.
_CHUNK_VALUES = 2**21
_MEASURED_VALUES = 2**23
_MEASURED_SAMPLES = 1000
_LOSS_WEIGHT = 0.1
_TRAINING_VOTES = 2
# With this recall in every class, augmentation has done no harm.
_WELL_LEARNT = 0.9


class Run:
    def __init__(self, recipe: Recipe, spec: Input, split: Split, network: Network) -> None:
        model, objective = network.model, network.objective
        self._recipe, self._spec, self._split, self._model, self._objective = recipe, spec, split, model, objective
        self._batch = min(recipe.training.batch, len(split.train))
        self._steps = math.ceil(len(split.train) / self._batch)
        self._balance = recipe.training.balance and recipe.task == "classify"
        measured = min(max(_MEASURED_VALUES // math.prod(spec.shape), 8), _MEASURED_SAMPLES)
        self._measured = split.train.sample(measured, balanced=self._balance)
        model.compile(optimizer_for(network, recipe, self._steps), objective.loss, jit_compile=False)
        self._variables = [*model.variables, *model.optimizer.variables]
        self._kernels = [weight for weight in model.trainable_weights if len(weight.shape) > 1]
        self._gradient_ratio = self._measure_gradients()
        self.fingerprint = self._fingerprint()

    def fit(self, resumed: Checkpoint | None, path: Path, on_epoch: Callable[[Epoch], None]) -> History:
        """Leaves the model with its best weights. Checkpoints go to `path`."""
        model, settings = self._model, self._recipe.training
        first_kernels = [kernel.numpy() for kernel in self._kernels]
        for variable, value in zip(self._variables, resumed.state if resumed else (), strict=False):
            variable.assign(value)
        latest = resumed or Checkpoint(self.fingerprint, (self._measure(0, 0.0),), (), 0, model.get_weights())
        done, written = len(latest.epochs) - 1, time.monotonic()
        mean_losses: list[float] = []
        diverged = False
        # A head that is fitted already gives way only to a better score, and there is none beyond 1.
        to_beat = latest.epochs[0].validation_score if self._recipe.head_first else -math.inf
        epochs = settings.epochs if to_beat < 1 else 0

        def after_batch(_: int, logs: dict[str, float]) -> None:
            mean_losses.append(logs["loss"])
            advance(1)

        def after_epoch(number: int, logs: dict[str, float]) -> None:
            nonlocal latest, written, diverged
            with np.errstate(all="ignore"):
                # Keras reports the mean so far.
                losses = np.diff(np.arange(1, len(mean_losses) + 1) * mean_losses, prepend=0)
                epoch = self._measure(number + 1, float(losses.max()))
            mean_losses.clear()
            logs["shortfall"] = self._shortfall(epoch)
            if not math.isfinite(epoch.loss + epoch.validation_loss + epoch.peak_loss):
                model.stop_training = diverged = True
                return
            reached = replace(latest, epochs=(*latest.epochs, epoch), state=[v.numpy() for v in self._variables])
            improved = not latest.best or logs["shortfall"] < self._shortfall(latest.epochs[latest.best])
            improved &= epoch.validation_score > to_beat
            latest = replace(reached, best=epoch.number, best_weights=model.get_weights()) if improved else reached
            if time.monotonic() > written + _CHECKPOINT_SECONDS:
                latest.write(path)
                written = time.monotonic()
            on_epoch(epoch)

        best_so_far = self._shortfall(latest.epochs[latest.best]) if resumed or self._recipe.head_first else None
        callbacks = [
            keras.callbacks.LambdaCallback(on_train_batch_end=after_batch, on_epoch_end=after_epoch),
            keras.callbacks.EarlyStopping("shortfall", patience=settings.patience, mode="min", baseline=best_so_far),
        ]
        try:
            with progress.task("Training", (epochs - done) * self._steps) as advance:
                model.fit(
                    self._stream(done),
                    epochs=epochs,
                    initial_epoch=done,
                    steps_per_epoch=self._steps,
                    callbacks=callbacks,
                    shuffle=False,
                    verbose=0,
                )
        except KeyboardInterrupt as interrupt:
            if not latest.best:
                raise
            latest.write(path)
            raise EdgeDNNError(
                f"Interrupted after epoch {len(latest.epochs) - 1}. Run the same command again to go on from there."
            ) from interrupt
        movement = max(map(_relative_change, first_kernels, (kernel.numpy() for kernel in self._kernels)))
        model.set_weights(latest.best_weights)
        facts = self._objective.score_name, self._objective.chance, self._gradient_ratio
        recalls = self._recalls()
        missed = any(each.recall < _WELL_LEARNT for each in recalls) and not self._spec.windowing
        blurred = tuple(blurrings(self._split.train, self._recipe.augment)) if missed else ()
        return History(latest.epochs, latest.best, *facts, movement, diverged, recalls=recalls, blurrings=blurred)

    def probabilities(self, examples: Examples) -> Array:
        """Of each class, whichever way the classifier ends."""
        values = self._predict(examples)
        if self._recipe.network.output == "linear":
            return np.asarray(keras.ops.softmax(values))
        return np.hstack([1 - values, values]) if values.shape[1] == 1 else values

    def _recalls(self) -> tuple[Recall, ...]:
        if not (classify := self._objective.classify):
            return ()
        examples = self._split.train.sample(len(self._measured), balanced=True)
        labels, counts = np.asarray(examples.dataset.labels), np.bincount(np.asarray(self._split.train.dataset.labels))
        right = classify(self._predict(examples)) == labels
        return tuple(
            Recall(
                self._split.classes[label], float(counts[label] / counts.sum()), float(right[labels == label].mean())
            )
            for label in np.unique(labels)
        )

    def _shortfall(self, epoch: Epoch) -> float:
        """What the best epoch has least of.

        The score alone moves in lucky jumps, and the loss alone prefers a network too young to be sure of anything.
        The training side counts as a few samples, which matters only where the validation split is tiny.
        """
        training = _LOSS_WEIGHT * epoch.loss - epoch.score
        validation = _LOSS_WEIGHT * epoch.validation_loss - epoch.validation_score
        # A detector's mAP jumps by more than the last epochs gain, and would choose an early one. YOLOv2 predates this.
        votes = 0 if self._recipe.network.boxes == "anchor_free" else len(self._split.validation)
        return _TRAINING_VOTES * training + votes * validation

    def _stream(self, first_epoch: int) -> Any:
        batches = self._batches(first_epoch)
        signature = tuple(tf.TensorSpec(part.shape, tf.float32) for part in next(self._batches(first_epoch)))
        return tf.data.Dataset.from_generator(lambda: batches, output_signature=signature).repeat().prefetch(2)

    def _batches(self, first_epoch: int) -> Iterator[tuple[Array, Array]]:
        """Without end. Each epoch has its own seed, so a resumed run sees what an unbroken one would."""
        train, settings = self._split.train, self._recipe.augment
        deviation = 0.0 if self._spec.image_shape else settings.noise * self._measured.samples.std(axis=0)
        for epoch in count(first_epoch):
            generator = np.random.default_rng((self._recipe.seed, epoch))
            # The last batch is filled up from the first: a few stragglers would upset batch normalisation.
            for indices in np.resize(self._order(generator), (self._steps, self._batch)):
                samples = train.samples[indices]
                boxes: Sequence[Boxes] = [train.boxes[index] for index in indices] if train.boxes else ()
                if self._spec.image_shape:
                    samples, boxes = augment_images(samples, boxes, settings, generator)
                targets = self._objective.targets(train, indices, boxes)
                if windowing := self._spec.windowing:
                    classes, is_sound = self._split.classes, windowing.is_sound
                    samples, targets = augment_signals(samples, targets, classes, is_sound, settings, generator)
                elif not self._spec.image_shape:
                    samples = add_noise(samples, deviation, generator)
                yield self._spec.to_source(samples), targets

    def _order(self, generator: np.random.Generator) -> Array:
        labels = self._split.train.dataset.labels
        if labels is None or not self._balance:
            return generator.permutation(len(self._split.train))
        weights = 1 / np.bincount(labels)[labels]
        return generator.choice(len(labels), len(labels), p=weights / weights.sum())

    def _measure(self, number: int, peak_loss: float) -> Epoch:
        training = self._loss_and_score(self._measured)
        validation = self._loss_and_score(self._split.validation) if len(self._split.validation) else training
        return Epoch(number, float(self._model.optimizer.learning_rate), *training, *validation, peak_loss)

    def _predict(self, examples: Examples) -> Array:
        size = max(_CHUNK_VALUES // math.prod(self._spec.shape), 1)
        chunks = (examples.samples[start : start + size] for start in range(0, len(examples), size))
        return np.concatenate([self._model.predict_on_batch(self._spec.to_source(chunk)) for chunk in chunks])

    def _loss_and_score(self, examples: Examples) -> tuple[float, float]:
        values = self._predict(examples)
        if not np.isfinite(values).all():
            return math.nan, math.nan
        loss = float(self._objective.loss(self._targets(examples), values))
        return loss, self._objective.score(examples, values)

    def _targets(self, examples: Examples) -> Array:
        return self._objective.targets(examples, np.arange(len(examples)), examples.boxes)

    def _measure_gradients(self) -> float:
        examples, kept = self._measured.sample(self._batch), [variable.numpy() for variable in self._variables]
        with tf.GradientTape() as tape:
            values = self._model(self._spec.to_source(examples.samples), training=True)
            loss = self._objective.loss(self._targets(examples), values)
        gradients = tape.gradient(loss, [self._kernels[0], self._kernels[-1]])
        first, last = (float(tf.norm(gradient)) for gradient in gradients)
        # Batch normalisation and dropout have moved on.
        for variable, value in zip(self._variables, kept, strict=True):
            variable.assign(value)
        return first / last if last else 0.0

    def _fingerprint(self) -> str:
        recipe = replace(self._recipe, data=replace(self._recipe.data, path=None))
        digest = hashlib.sha256(repr((recipe, self._spec, self._split.classes)).encode())
        for examples in (self._split.train, self._split.validation):
            boxes = (part for boxes in examples.boxes for part in (boxes.corners, boxes.labels))
            for array in (examples.samples, examples.dataset.labels, examples.dataset.targets, *boxes):
                digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        for weights in self._model.get_weights():
            digest.update(weights.tobytes())
        return digest.hexdigest()


def _relative_change(before: Array, after: Array) -> float:
    with np.errstate(all="ignore"):
        change, *sizes = (float(np.linalg.norm(weights)) for weights in (after - before, before, after))
    return change / (max(sizes) or 1)
