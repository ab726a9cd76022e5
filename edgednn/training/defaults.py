"""Choosing what a recipe leaves open, from the data."""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

import numpy as np

from edgednn.data import Dataset
from edgednn.data.images import UnreadableImage, open_image
from edgednn.data.sources import TABLE_SUFFIXES
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.inputs.image import as_image
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.training.recipe import (
    ANOMALY,
    IMAGENET,
    VERSION,
    AugmentSettings,
    BaseSettings,
    Document,
    Recipe,
    Task,
    parse,
)
from firmware_sim.board.profiles import QVGA

# Images up to this size are used as they are, and the first convolution does not halve them.
SMALL_IMAGE = 64
_PHOTO_SIZE = (96, 96)
_IMAGES_LOOKED_AT = 16
_SAMPLES_PER_CLASS = 5
# Under these headings, a few numbers such as 10, 20 and 30 are codes for classes.
_CLASS_HEADINGS = ("label", "labels", "class", "category", "species")
_MOST_CODES = 20
_FOR_RECORDINGS = (
    *("input.rate", "input.frame", "input.hop", "input.bands", "input.coefficients"),
    *("augment.shift", "augment.gain", "augment.gaps", "augment.drift", "data.healthy"),
)
# Enough updates for these small networks to settle.
_UPDATES = 2500
_UPDATES_FROM_A_BASE = 400
_DETECTOR_IMAGES_SEEN = 12_000
_FEW_IMAGES = 1000
# A class is rare with under this share of the commonest one's images.
_RARE = 0.5


def complete(stated: Document, dataset: Dataset, base: Input | None) -> Recipe:
    """`base` is the input of the model to be fine-tuned."""
    document = copy.deepcopy(stated)
    task = document.setdefault("task", guess_task(dataset))
    given, network, training, augment = (
        document.setdefault(key, {}) for key in ("input", "network", "training", "augment")
    )
    images = dataset.holds_images
    if images:
        if document.get("version") == VERSION:
            _fill_for_images(document, dataset, base is not None)
        *size, channels = image_shape(dataset, task, base)
        shape = (*given.setdefault("size", size), given.setdefault("channels", channels))
        if task != "regress":
            with_defaults(augment, colour=0.2, scale=0.15, crop=0.1, rotation=0 if task == "detect" else 10)
    else:
        shape = dataset.sample_shape or ()
        given.setdefault("normalize", "none" if base else "standard")

    kind = network.setdefault("kind", "cnn" if len(shape) == 3 else "mlp")
    convolves = kind in ("cnn", "mobilenet")
    with_defaults(
        network,
        widths=[] if base else _widths(kind, task, shape),
        head="flatten" if task == "regress" else "average",
        output="softmax" if task == "classify" else "linear",
        batch_norm=convolves and not base,
    )
    if kind == "perceptron" and task == "classify" and "output" not in stated.get("network", {}):
        network["output"] = "sigmoid"

    batch = training.setdefault("batch", 8 if task == "detect" else 16 if len(dataset) < 500 else 32)
    steps = math.ceil(0.7 * len(dataset) / batch)
    updates = _UPDATES_FROM_A_BASE if base else _UPDATES
    epochs = training.setdefault("epochs", min(max(updates // steps, 10), 150 if images else 300))
    rate = 0.01 if training.get("optimizer") == "sgd" or not (images or convolves) else 0.003
    with_defaults(
        training,
        loss="mse" if task == "regress" else "cross_entropy",
        learning_rate=rate,
        patience=max(epochs // 3, 10),
    )

    recipe = parse(document)
    if problems := list(_contradictions(recipe, dataset, shape)):
        raise EdgeDNNError("\n  ".join((f"These settings do not suit {dataset.origin} or each other:", *problems)))
    return recipe


def idle_settings(recipe: Recipe, dataset: Dataset) -> Iterator[str]:
    """A warning for each setting that was changed from its default, and that the other settings make pointless."""
    network, base = recipe.network, recipe.base
    in_steps = recipe.training.decay in ("step", "exponential"), 'training.decay = "step" or "exponential"'
    needs = {
        **dict.fromkeys(("data.column", "data.columns", "data.features"), (is_table(dataset), "a table as data")),
        **dict.fromkeys(_FOR_RECORDINGS, (False, "recordings as data")),
        "input.fit": (dataset.sample_shape is None, "image files as data"),
        "training.balance": (recipe.task == "classify", 'task = "classify"'),
        "network.head": (recipe.task != "detect", "a task other than detection"),
        "network.boxes": (recipe.task == "detect", 'task = "detect"'),
        "network.activation": (bool(network.widths), "hidden layers; the last layer's is network.output"),
        "network.batch_norm": (bool(network.widths or base), "hidden layers"),
        "network.initializer_scale": (
            network.initializer in ("constant", "gaussian", "uniform"),
            'network.initializer = "constant", "gaussian" or "uniform"',
        ),
        "training.decay_factor": in_steps,
        "training.decay_epochs": in_steps,
    }
    if base:
        needs["base.alpha"] = needs["base.family"] = base.model == IMAGENET, f'base.model = "{IMAGENET}"'
    plain = Recipe(base=BaseSettings(IMAGENET))
    for key, (met, need) in needs.items():
        if not met and attrgetter(key)(recipe) != attrgetter(key)(plain):
            yield f"{key} has no effect here. It needs {need}."


def is_table(dataset: Dataset) -> bool:
    return Path(dataset.origin).suffix.lower() in TABLE_SUFFIXES and dataset.sample_shape is not None


def guess_task(dataset: Dataset) -> Task:
    if dataset.boxes is not None:
        return "detect"
    if dataset.labels is None and dataset.targets is None:
        raise EdgeDNNError(
            f"{dataset.origin} holds no answers to learn. Put images in one folder for each class, or give VOC, "
            "YOLO or COCO labels, a table with a column of answers, or an .npz with x and y."
        )
    if dataset.targets is None or (dataset.labels is not None and dataset.targets[0].size > 1):
        return "classify"
    # Class numbers are whole, few and close together. Counts and prices are whole too, but spread out.
    values = np.unique(dataset.targets)
    whole = dataset.targets[0].size == 1 and (values == values.round()).all()
    codes = any(name.lower() in _CLASS_HEADINGS for name in dataset.columns.answers) and len(values) <= _MOST_CODES
    close = codes or values[-1] <= len(values) + 1
    few = len(values) <= 2 or (len(values) * _SAMPLES_PER_CLASS <= len(dataset) and close)
    return "classify" if whole and few else "regress"


def with_defaults(table: Document, **defaults: object) -> Document:
    table.update(defaults | table)
    return table


def _fill_for_images(document: Document, dataset: Dataset, has_base: bool) -> None:
    """Where the defaults of version 2 differ from the first ones."""
    task, network, training = document["task"], document["network"], document["training"]
    if task == "classify" and dataset.labels is not None:
        counts = np.unique(dataset.labels, return_counts=True)[1]
        with_defaults(training, balance=bool(counts.min() < _RARE * counts.max()))
    if not has_base:
        return
    base = document["base"]
    if task == "detect":
        with_defaults(network, kind="mobilenet", widths=[96, 96], batch_norm=True, boxes="anchor_free")
        with_defaults(base, frozen_share=0.3, rate_multiplier=0.3)
        epochs = training.setdefault("epochs", min(max(_DETECTOR_IMAGES_SEEN // len(dataset), 10), 60))
        # Small batches give more updates for the same work. Boxes grow precise only as the rate falls, at the end.
        with_defaults(training, batch=4, learning_rate=0.01, patience=epochs)
        # So no validation images are needed to choose an epoch, and one held-out split is enough for the score.
        with_defaults(document.setdefault("data", {}), validation=0, test=0.15 * ("val" not in dataset.splits))
    elif base.setdefault("head_first", task == "classify" and _has_plain_head(network)):
        # Cross-validation scores on every image, so a few need no test split.
        with_defaults(document.setdefault("data", {}), validation=0.2, test=0.15 * (len(dataset) > _FEW_IMAGES))
        with_defaults(base, frozen_share=0.75, rate_multiplier=0.1)
        with_defaults(training, epochs=20, patience=3, learning_rate=0.0005)
        with_defaults(document["augment"], flip="horizontal")
        # ImageNet's networks gain more from a larger, undistorted subject than they lose at the sides.
        with_defaults(document["input"], fit="stretch" if dataset.sample_shape else "crop")


def _has_plain_head(network: Document) -> bool:
    return not network.get("widths") and network.get("output", "softmax") == "softmax"


def image_shape(dataset: Dataset, task: Task, base: Input | None) -> tuple[int, int, int]:
    if dataset.sample_shape and (stored := as_image(dataset.sample_shape, dataset.sample_shape)):
        return stored
    if base and base.image_shape:
        return base.image_shape
    sizes, grey = [], True
    for file in dataset.sample(_IMAGES_LOOKED_AT).files:
        # Loading the data reports those.
        with suppress(UnreadableImage):
            image = open_image(Path(file), Preprocessing().background, max(QVGA))
            pixels = np.atleast_3d(np.asarray(image))
            sizes.append(pixels.shape[:2])
            grey = grey and bool((pixels == pixels[..., :1]).all())
    # The KPU wants even sides.
    height, width = (max(round(side / 2) * 2, 4) for side in np.median(sizes or [_PHOTO_SIZE], axis=0).tolist())
    if task == "detect":
        height, width = (
            min(math.ceil(side / 16) * 16, most) for side, most in zip((height, width), QVGA[::-1], strict=True)
        )
        height, width = max(height, SMALL_IMAGE), max(width, SMALL_IMAGE)
    elif max(height, width) > SMALL_IMAGE:
        height, width = _PHOTO_SIZE
    return height, width, 1 if grey else 3


def _widths(kind: str, task: Task, shape: tuple[int, ...]) -> list[int]:
    if kind == "perceptron":
        return []
    if kind == "mlp":
        return [128, 64] if math.prod(shape) > 64 else [32, 32]
    if max(shape[:2]) <= SMALL_IMAGE:
        return [16, 32, 32, 64, 64]
    if task == "detect":
        return [12, 24, 48, 48, 64, 64, 64, 64]
    return [16, 24, 48, 48, 96] if kind == "cnn" else [16, 32, 64, 64, 128, 128, 128]


def _contradictions(recipe: Recipe, dataset: Dataset, shape: tuple[int, ...]) -> Iterator[str]:
    network, given, task = recipe.network, recipe.input, recipe.task
    convolves = network.kind in ("cnn", "mobilenet")
    if task == ANOMALY or network.kind == "temporal":
        yield 'task = "anomaly" and network.kind = "temporal" are for recordings: sounds, or logs of sensors.'
    elif (task == "detect") != (dataset.boxes is not None):
        yield f'task = "{task}", but the data has {"no " * (task == "detect")}boxes. Leave task out.'
    elif task == "regress" and dataset.targets is None:
        yield 'task = "regress" needs numbers as answers, and these are class names.'
    elif task == "classify" and dataset.labels is None:
        yield 'task = "classify" needs class names, or class numbers from 0, as answers.'
    if task == "detect" and not (convolves and network.output == "linear" and recipe.training.loss == "cross_entropy"):
        yield "A detector is a cnn or a mobilenet with its own loss. Leave network.output and training.loss out."
    if task == "regress" and network.output == "linear" and recipe.training.loss == "cross_entropy":
        yield 'Cross-entropy needs probabilities. Set training.loss = "mse", or network.output = "sigmoid".'
    beyond = dataset.targets is not None and (dataset.targets.min() < 0 or dataset.targets.max() > 1)
    if task == "regress" and network.output != "linear" and beyond:
        yield f'A {network.output} gives 0 to 1, and the answers go beyond. Set network.output = "linear".'
    if convolves and len(shape) not in (2, 3):
        yield f'A {network.kind} needs rows and columns, and a sample has the shape {shape}. Set network.kind = "mlp".'
    if not recipe.base and (network.kind == "perceptron") == bool(network.widths):
        yield "A perceptron has no network.widths, and every other network needs at least one."
    if given.components and given.normalize not in ("pca", "whiten"):
        yield 'input.components needs input.normalize = "pca" or "whiten".'
    if recipe.head_first and not (task == "classify" and dataset.holds_images and _has_plain_head(vars(network))):
        yield "base.head_first is for classifying images with a softmax, and no network.widths."
    if recipe.base and given.normalize != "none":
        yield "A base model needs its input as it was trained. Leave input.normalize out."
    if not dataset.holds_images:
        if given.size or given.channels or given.range or recipe.augment != AugmentSettings(noise=recipe.augment.noise):
            yield (
                "input.size, channels and range, and all augmentation but noise, are for images, and this data holds "
                "features. Save images in arrays as uint8."
            )
    elif dataset.sample_shape and math.prod(shape) != math.prod(dataset.sample_shape):
        yield f"Images in an array keep their shape, {dataset.sample_shape}. Leave input.size and channels out."
