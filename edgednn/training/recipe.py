"""Every setting of a training run, and its TOML form. `defaults` fills in those that depend on the data."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgednn.data.images import Fit
from edgednn.data.text import read_text
from edgednn.errors import EdgeDNNError
from edgednn.records import from_plain
from firmware_sim.board.profiles import BOARDS, FIRMWARES

Document = dict[str, Any]
Task = Literal["classify", "regress", "detect", "anomaly"]
Flip = Literal["none", "horizontal", "vertical", "both"]
Initializer = Literal["constant", "gaussian", "uniform", "positive_unitball", "xavier", "msra", "bilinear"]

ANOMALY = "anomaly"
# Values of base.model that are no file.
IMAGENET, NO_BASE = "imagenet", "none"
# Of the defaults. A recipe that states none is from before there were two, and goes on training what it did.
VERSION = 2
_RECIPE_BYTES = 2**20
_MOST_LAYERS = 100


def _between(low: float, high: float, default: object) -> Any:
    return field(default=default, metadata={"bounds": (low, high)})


@dataclass(frozen=True)
class DataSettings:
    path: str | None = None
    # A table's column of answers.
    column: str | None = None
    # Several columns of answers, and the columns of features.
    columns: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    # The classes that a detector of anomalies learns from.
    healthy: tuple[str, ...] = ()
    validation: float = _between(0, 0.45, 0.15)
    test: float = _between(0, 0.45, 0.15)


@dataclass(frozen=True)
class InputSettings:
    size: tuple[int, int] | None = _between(4, 1024, None)
    channels: Literal[1, 3] | None = None
    fit: Fit = "stretch"
    range: tuple[float, float] | None = _between(-1e4, 1e4, None)
    normalize: Literal["none", "standard", "pca", "whiten"] = "none"
    components: int | None = _between(1, 4096, None)
    # For recordings: samples a second, and samples in a window, in a frame, and from one frame to the next.
    rate: int | None = _between(1, 48_000, None)
    window: int | None = _between(1, 2**16, None)
    frame: int | None = _between(8, 2048, None)
    hop: int | None = _between(1, 2048, None)
    bands: int | None = _between(1, 256, None)
    # So many MFCCs take the place of the bands.
    coefficients: int | None = _between(1, 256, None)


@dataclass(frozen=True)
class NetworkSettings:
    kind: Literal["perceptron", "mlp", "cnn", "mobilenet", "temporal"] = "cnn"
    widths: tuple[int, ...] = _between(1, 4096, ())
    head: Literal["average", "quarters", "flatten"] = "average"
    boxes: Literal["yolo2", "anchor_free"] = "yolo2"
    activation: Literal["relu", "relu6", "leaky_relu", "sigmoid", "tanh"] = "relu"
    output: Literal["linear", "sigmoid", "softmax"] = "linear"
    batch_norm: bool = False
    dropout: float = _between(0, 0.95, 0.0)
    l1: float = _between(0, 1, 0.0)
    l2: float = _between(0, 1, 0.0)
    initializer: Initializer = "xavier"
    # The constant's value, the gaussian's standard deviation, or the uniform's limit.
    initializer_scale: float = _between(0, 100, 0.05)


@dataclass(frozen=True)
class BaseSettings:
    # A Keras file, IMAGENET or NO_BASE.
    model: str = IMAGENET
    # Which of Keras's ImageNet networks, and its width.
    family: Literal["mobilenet", "mobilenet_v2"] = "mobilenet"
    alpha: float = _between(0.25, 1, 0.25)
    last_layer: str | None = None
    # Layer names, with * for any text.
    frozen: tuple[str, ...] = ()
    # The share of its layers, from the input on, that is frozen too.
    frozen_share: float = _between(0, 1, 0.0)
    # Fit the output layer on the base's fixed features, and keep further training only if it validates better.
    head_first: bool = False
    # A factor on the learning rate of the base's layers. At the full rate they would forget what they know.
    rate_multiplier: float = _between(0, 1000, 0.03)


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int = _between(1, 100_000, 30)
    batch: int = _between(1, 65_536, 32)
    accumulate: int = _between(1, 1024, 1)
    # Draw each class equally often, however few samples it has.
    balance: bool = False
    loss: Literal["cross_entropy", "mse"] = "cross_entropy"
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = _between(1e-12, 1e6, 0.003)
    momentum: float = _between(0, 0.999, 0.9)
    decay: Literal["none", "step", "exponential", "cosine"] = "cosine"
    decay_factor: float = _between(1e-6, 1, 0.5)
    decay_epochs: int = _between(1, 100_000, 10)
    # Pairs of a layer name, with * for any text, and a factor on its learning rate. The last match counts.
    rate_multipliers: tuple[tuple[str, float], ...] = ()
    patience: int = _between(1, 100_000, 10)


@dataclass(frozen=True)
class AugmentSettings:
    colour: float = _between(0, 1, 0.0)
    scale: float = _between(0, 0.9, 0.0)
    crop: float = _between(0, 0.5, 0.0)
    flip: Flip = "none"
    noise: float = _between(0, 1, 0.0)
    rotation: float = _between(0, 180, 0.0)
    # For recordings: a share of the window, decibels, and the share of windows that may slide off their event.
    shift: float = _between(0, 0.5, 0.0)
    gain: float = _between(0, 40, 0.0)
    gaps: float = _between(0, 0.5, 0.0)
    # A sensor's offset, as a share of its deviation.
    drift: float = _between(0, 10, 0.0)


@dataclass(frozen=True)
class Recipe:
    version: Literal[1, 2] = 1
    name: str = "model"
    task: Task = "classify"
    seed: int = _between(0, 2**31 - 1, 0)
    format: Literal["keras", "h5"] = "keras"
    target: str | None = None
    board: str | None = None
    firmware: str | None = None
    # Bytes that a microcontroller has for the .tflite.
    ram: int | None = _between(1, 2**40, None)
    flash: int | None = _between(1, 2**40, None)
    data: DataSettings = DataSettings()
    input: InputSettings = InputSettings()
    network: NetworkSettings = NetworkSettings()
    base: BaseSettings | None = None
    training: TrainingSettings = TrainingSettings()
    augment: AugmentSettings = AugmentSettings()

    @property
    def device(self) -> dict[str, Any]:
        """The options of `convert` that say what the model is for."""
        return {name: getattr(self, name) for name in ("target", "board", "firmware", "ram", "flash")}

    @property
    def head_first(self) -> bool:
        return bool(self.base and self.base.head_first)


def read_document(path: Path) -> Document:
    """The settings that a recipe file states, checked."""
    if path.is_file() and path.stat().st_size > _RECIPE_BYTES:
        raise EdgeDNNError(f"{path} is larger than {_RECIPE_BYTES >> 20} MiB, too large for a recipe.")
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise EdgeDNNError(
            f'{path} is not valid TOML: {error}. Write settings as in learning_rate = 0.01 or path = "photos/cats", '
            "with straight quotes and forward slashes."
        ) from error
    parse(document, str(path))
    return document


def parse(document: Document, origin: str = "The recipe") -> Recipe:
    try:
        recipe = from_plain(Recipe, document)
        problems = [*_out_of_bounds(recipe, ""), *_bad_values(recipe)]
    except (ValueError, OverflowError) as error:
        problems = [f"{error}{_home_of_stray_key(document)}"]
    if problems:
        raise EdgeDNNError(f"{origin}: {'; '.join(problems)}.")
    return recipe


def _home_of_stray_key(document: Document) -> str:
    """A right key under the wrong heading is the commonest slip."""
    tables = {name: table for name, table in asdict(Recipe(base=BaseSettings(""))).items() if isinstance(table, dict)}
    homes = {top.name: "at the top" for top in fields(Recipe)}
    homes |= {key: f"under [{name}]" for name, table in tables.items() for key in table}
    stated = [(key, "at the top") for key in document]
    stated += [
        (key, f"under [{name}]") for name in tables if isinstance(document.get(name), dict) for key in document[name]
    ]
    return "".join(f"; {key} belongs {homes[key]}" for key, place in stated if homes.get(key, place) != place)


def _out_of_bounds(settings: Any, prefix: str) -> Iterator[str]:
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if is_dataclass(value):
            yield from _out_of_bounds(value, f"{setting.name}.")
        elif value is not None and "bounds" in setting.metadata:
            low, high = setting.metadata["bounds"]
            if not all(low <= number <= high for number in np.ravel(value)):
                yield f"{prefix}{setting.name} should be from {low:g} to {high:g}, not {value!s:.40}"


def _bad_values(recipe: Recipe) -> Iterator[str]:
    if not recipe.name.strip(". ") or not recipe.name.isprintable() or set(recipe.name) & set('/\\:*?"<>|'):
        yield f"name should be a plain file name, not {recipe.name!r:.40}"
    for key, value, known in (("board", recipe.board, BOARDS), ("firmware", recipe.firmware, FIRMWARES)):
        if value is not None and value not in known:
            yield f"{key} should be one of {', '.join(known)}, not {value!r:.40}"
    for key, path in (("data.path", recipe.data.path), ("base.model", recipe.base and recipe.base.model)):
        if path and any(character < " " for character in path):
            yield f"{key} holds a control character, {path!r:.60}: write paths with forward slashes"
    if len(recipe.network.widths) > _MOST_LAYERS:
        yield f"network.widths should list at most {_MOST_LAYERS} layers"
    if len(set(recipe.data.labels)) < len(recipe.data.labels):
        yield "data.labels names a class twice"
    if recipe.data.column is not None and recipe.data.columns:
        yield "give data.column or data.columns, not both"
    if any(factor < 0 for _, factor in recipe.training.rate_multipliers):
        yield "training.rate_multipliers cannot be negative"


def to_toml(recipe: Recipe) -> str:
    def lines(table: Document) -> list[str]:
        # JSON's strings, numbers and lists are TOML's too.
        stated = {key: value for key, value in table.items() if value is not None and not isinstance(value, dict)}
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in stated.items()]

    document = asdict(recipe)
    tables = ([f"\n[{name}]\n", *lines(table)] for name, table in document.items() if isinstance(table, dict))
    return "".join(map("".join, (lines(document), *tables)))
