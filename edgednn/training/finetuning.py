"""Taking over the layers of a trained Keras model, without its last ones."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from edgednn.errors import EdgeDNNError
from edgednn.readers.keras.vetting import version_if_harmless
from edgednn.training.backend import keras
from edgednn.training.base import Base
from edgednn.training.rebuilding import rebuild
from edgednn.training.recipe import BaseSettings


def reuse(base: Base, settings: BaseSettings, x: Any, train_batch_norm: bool) -> tuple[Any, list[Any]]:
    """The base's features for `x`, which may have another size than the base's input, and the layers that make them."""
    if base.path and base.graph:
        model = _load(base.path) or rebuild(base.graph)
    elif base.weights:
        model = keras.applications.MobileNetV2(
            (*x.shape[1:3], 3), settings.alpha, include_top=False, weights=base.weights
        )
        # At its own 0.999, statistics that are trained would stay ImageNet's for thousands of updates.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.9
    else:
        model = _imagenet_mobilenet(settings.alpha, x.shape[1:])
    whole = _calls(model, keras.Input(model.input_shape[1:] if None not in model.input_shape[1:] else x.shape[1:]))
    if settings.last_layer:
        last = matching(settings.last_layer, [layer for layer, _ in whole], "base.last_layer")[-1]
    else:
        # A network that was saved without its classifier ends in an activation of its last map.
        is_trunk = settings.head_first and isinstance(whole[-1][0], keras.layers.ReLU)
        last = _last_of_trunk(whole, has_classifier=base.path is not None and not is_trunk)
    try:
        features = dict(_calls(model, x, until=last))[last]
    except ValueError as error:
        raise EdgeDNNError(
            f"The base takes {model.input_shape[1:]} and cannot take {x.shape[1:]}. Give it data like its own."
        ) from error

    kept = keras.Model(x, features).layers
    frozen = [layer for pattern in settings.frozen for layer in matching(pattern, kept, "base.frozen")]
    frozen += kept[: round(settings.frozen_share * len(kept))]
    for layer in kept:
        # A few small batches would only spoil the statistics of the base's own data.
        keeps_statistics = isinstance(layer, keras.layers.BatchNormalization) and not train_batch_norm
        layer.trainable = not (keeps_statistics or layer in frozen)
    return features, kept


def matching(pattern: str, layers: Sequence[Any], setting: str) -> list[Any]:
    if found := [layer for layer in layers if fnmatchcase(layer.name, pattern)]:
        return found
    nearest = get_close_matches(pattern, [layer.name for layer in layers], 3, cutoff=0)
    raise EdgeDNNError(f"{setting}: no layer is named {pattern!r}. The nearest are {', '.join(nearest)}.")


class _Reached(Exception):
    """Ends a walk through a model's layers."""


def _calls(model: Any, x: Any, until: Any = None) -> list[tuple[Any, Any]]:
    """Applies the model's own layers to `x`, those of nested models too, and lists each with its output."""
    calls = []

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(layer, keras.Model):
            # Only functional models can be walked.
            functional = keras.Model(layer.inputs[0], layer.outputs[0] if len(layer.outputs) == 1 else layer.outputs)
            return keras.models.clone_model(functional, arguments[0], lambda same: same, call).output
        calls.append((layer, layer(*arguments, **options)))
        if layer is until:
            raise _Reached
        return calls[-1][1]

    with suppress(_Reached):
        call(model, x)
    # Names need only be unique within each nested model, but now they all meet.
    owners: dict[str, Any] = {}
    for layer, _ in calls:
        while owners.setdefault(layer.name, layer) is not layer:
            layer.name += "_again"
    return calls


def _last_of_trunk(calls: Sequence[tuple[Any, Any]], has_classifier: bool) -> Any:
    """The last layer that gives a map, or failing that a vector, before the one that gives the base's answers."""
    weighted = [number for number, (layer, _) in enumerate(calls) if hasattr(layer, "kernel")]
    trunk = calls[: weighted[-1]] if has_classifier and weighted else calls
    maps = [(layer, x) for layer, x in trunk if len(getattr(x, "shape", ())) == 4 and x.shape[1:3] != (1, 1)]
    if not any(layer.weights for layer, _ in trunk):
        raise EdgeDNNError("The base has nothing to reuse but its output layer. Train without a base.")
    has_convolutions = any(layer.weights for layer, _ in maps)
    return (maps if has_convolutions else trunk)[-1][0]


def _imagenet_mobilenet(alpha: float, shape: tuple[int, ...]) -> Any:
    if alpha not in (0.25, 0.5, 0.75, 1.0):
        raise EdgeDNNError("The ImageNet MobileNet comes with a base.alpha of 0.25, 0.5, 0.75 or 1.")
    # The weights are those trained at the nearest size.
    side = min((128, 160, 192, 224), key=lambda side: abs(side - max(shape[:2])))
    try:
        # Keras reports the download on stdout, which may be carrying JSON.
        with redirect_stdout(sys.stderr):
            return keras.applications.MobileNet((side, side, 3), alpha, include_top=False, weights="imagenet")
    # Keras raises a bare Exception when the download fails.
    except Exception as error:
        raise EdgeDNNError(
            f"Keras could not get its ImageNet weights ({error!s:.200}). "
            "Go online once, or set base.model to a Keras file."
        ) from error


class _OldDepthwise:
    """Keras 2 saved settings with this layer that it never used, and that Keras 3 refuses."""

    @staticmethod
    def from_config(config: dict[str, Any]) -> Any:
        used = {key: value for key, value in config.items() if key != "groups" and not key.startswith("kernel_")}
        return keras.layers.DepthwiseConv2D.from_config({**used, "kernel_size": config["kernel_size"]})


def _load(path: Path) -> Any:
    """None where loading could run code, as a Lambda's, or where Keras fails."""
    # Keras raises anything at files that are merely old, and its warnings about them are for their authors.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if version_if_harmless(path):
            return keras.models.load_model(path, {"DepthwiseConv2D": _OldDepthwise}, compile=False, safe_mode=True)
    return None
