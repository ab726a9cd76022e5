"""What each task asks of a network: its last layers, the targets, the loss, and a score whose best is 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from edgednn.data import Boxes
from edgednn.data.images import WHOLE
from edgednn.outputs.base import Output
from edgednn.outputs.classes import Binary
from edgednn.outputs.mean_ap import LOWEST_SCORE, AveragePrecision
from edgednn.outputs.values import Values
from edgednn.outputs.yolo2 import Yolo2
from edgednn.training import anchor_free, yolo
from edgednn.training.backend import keras
from edgednn.training.examples import Examples, Split
from edgednn.training.recipe import Recipe
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Objective:
    # Of the output layer; a detector's bias also gives their number.
    bias: Array
    # For some of the examples, by index, with their boxes after augmentation.
    targets: Callable[[Examples, Array, Sequence[Boxes]], Array]
    loss: Callable[[Any, Any], Any]
    score: Callable[[Examples, Array], float]
    score_name: str
    # The score of a model that ignores its input.
    chance: float = 0.0
    # The scale and offset from the output layer to the answers' own units.
    units: tuple[Array, Array] | None = None
    # Where its kind cannot be told from the model.
    output: Output | None = None
    # For a classifier: each sample's best class.
    classify: Callable[[Array], Array] | None = None


def objective_for(recipe: Recipe, split: Split, features: tuple[int, ...]) -> Objective:
    """`features` is the shape of what the output layer reads."""
    if recipe.task == "detect":
        return (_anchor_free if recipe.network.boxes == "anchor_free" else _yolo2)(split, (features[0], features[1]))
    return (_classification if recipe.task == "classify" else _regression)(recipe, split)


def _loss(recipe: Recipe) -> Any:
    if recipe.training.loss == "mse":
        return keras.losses.MeanSquaredError()
    if recipe.network.output == "sigmoid":
        return keras.losses.BinaryCrossentropy()
    return keras.losses.CategoricalCrossentropy(from_logits=recipe.network.output == "linear")


def _classification(recipe: Recipe, split: Split) -> Objective:
    binary = recipe.network.output == "sigmoid" and len(split.classes) == 2
    rows = np.eye(len(split.classes), dtype=np.float32)[:, int(binary) :]
    output = (Binary if binary else Values)("", rows.shape[1:])

    def labels(examples: Examples) -> Array:
        return np.asarray(examples.dataset.labels)

    def score(examples: Examples, values: Array) -> float:
        truth, balance = labels(examples), recipe.training.balance
        weights = 1 / np.bincount(truth)[truth] if balance else None
        return float(np.average(output.best_classes(values) == truth, weights=weights))

    counts = np.bincount(labels(split.train))
    return Objective(
        np.zeros(rows.shape[1], np.float32),
        lambda examples, indices, _: rows[labels(examples)[indices]],
        _loss(recipe),
        score,
        "balanced accuracy" if recipe.training.balance else "accuracy",
        chance=float(1 / np.count_nonzero(counts) if recipe.training.balance else counts.max() / len(split.train)),
        classify=output.best_classes,
    )


def _regression(recipe: Recipe, split: Split) -> Objective:
    def answers(examples: Examples) -> Array:
        return np.asarray(examples.dataset.targets, np.float32).reshape(len(examples), -1)

    mean, spread = answers(split.train).mean(axis=0), answers(split.train).std(axis=0)
    spread[spread == 0] = 1
    # The network learns standardised answers, so one learning rate suits prices and millivolts alike.
    linear, plain = recipe.network.output == "linear", _loss(recipe)
    return Objective(
        np.zeros_like(mean),
        lambda examples, indices, _: answers(examples)[indices],
        (lambda truth, values: plain(truth / spread, values / spread)) if linear else plain,
        lambda examples, values: 1 - float(np.mean(np.square((values - answers(examples)) / spread, dtype=float))),
        "R²",
        units=(spread, mean) if linear else None,
    )


def _anchor_free(split: Split, grid: tuple[int, int]) -> Objective:
    classes = len(split.classes)
    output = anchor_free.detector(split.train.samples.shape[1:], grid, classes)
    encode = partial(anchor_free.encode, grid=grid, classes=classes)
    loss = partial(anchor_free.loss, weights=anchor_free.class_weights(map(encode, split.train.boxes)))
    return _detection(split, output, anchor_free.initial_bias(classes), encode, loss)


def _yolo2(split: Split, grid: tuple[int, int]) -> Objective:
    anchors = yolo.fit_anchors(split.train.boxes, grid)
    bias = yolo.initial_bias(len(split.classes))
    output = Yolo2("", (*grid, len(bias)), anchors=tuple(map(tuple, anchors.tolist())))
    encode = partial(yolo.encode, anchors=anchors, grid=grid)
    return _detection(split, output, bias, encode, partial(yolo.loss, anchors=anchors))


def _detection(split: Split, output: Output, bias: Array, encode: Callable[[Boxes], Array], loss: Any) -> Objective:
    def score(examples: Examples, heads: Array) -> float:
        precision = AveragePrecision(len(split.classes))
        answers = output.decode([heads], (), [WHOLE] * len(heads), LOWEST_SCORE)
        for answer, boxes in zip(answers, examples.boxes, strict=True):
            precision.add(answer.objects, boxes)
        return precision.mean() or 0.0

    return Objective(
        bias,
        lambda examples, indices, boxes: np.stack([encode(each) for each in boxes]),
        loss,
        score,
        "mAP@0.5",
        output=output,
    )
