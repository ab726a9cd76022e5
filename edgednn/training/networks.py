"""The networks, built only from layers that the KPU runs at no extra cost."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.training.backend import keras
from edgednn.training.base import Base
from edgednn.training.defaults import SMALL_IMAGE
from edgednn.training.examples import Split
from edgednn.training.finetuning import reuse
from edgednn.training.initializers import initial_kernel
from edgednn.training.normalization import decorrelate, standardize
from edgednn.training.objectives import Objective, objective_for
from edgednn.training.recipe import Recipe

layers = keras.layers

# Halving a smaller side would leave less than the KPU's 4 x 4.
_SMALLEST_HALVED = 7
_STATISTICS_VALUES = 2**24
# Twice what a K210's flash holds.
_MOST_WEIGHTS = 2**25


@dataclass(frozen=True, eq=False)
class Network:
    model: Any
    objective: Objective
    # The layers that come from a base.
    reused: Sequence[Any]


def build(recipe: Recipe, spec: Input, split: Split, base: Base | None) -> Network:
    keras.utils.set_random_seed(recipe.seed)
    network = recipe.network
    x = start = keras.Input(spec.shape, name="image" if spec.image_shape else "features")
    x, reused = reuse(base, recipe.base, x, network.batch_norm) if base and recipe.base else (x, [])
    stack = _Stack(recipe, taken={layer.name for layer in reused})
    convolves = network.kind in ("cnn", "mobilenet", "temporal") and len(x.shape) > 2
    samples = spec.to_source(split.train.sample(max(_STATISTICS_VALUES // math.prod(spec.shape), 1)).samples)
    # Images are standardised by their preprocessing.
    if recipe.input.normalize != "none" and not spec.image_shape:
        x, samples = standardize(x, samples)
    if convolves and len(x.shape) == 3:
        shape = (1, *x.shape[1:]) if network.kind == "temporal" else (*x.shape[1:], 1)
        x = layers.Reshape(shape, name=stack.name("as_map"))(x)
    elif not convolves:
        x = stack.flatten(x)
    if recipe.input.normalize in ("pca", "whiten"):
        x = decorrelate(x, samples, recipe.input)

    for number, width in enumerate(network.widths):
        if not convolves:
            x = stack.dropout(stack.hidden(x, layers.Dense, "dense", units=width))
            continue
        if network.kind == "temporal":
            x = stack.along_time(x, width > network.widths[number - 1]) if number else x
            x = stack.hidden(x, layers.Conv2D, "pointwise", filters=width, kernel_size=1)
            continue
        grows = width > network.widths[number - 1] if number else max(x.shape[1:3]) > SMALL_IMAGE
        halve = grows and min(x.shape[1:3]) >= _SMALLEST_HALVED
        if network.kind == "mobilenet" and (number or base):
            x = stack.window(x, layers.DepthwiseConv2D, "depthwise", halve)
            x = stack.hidden(x, layers.Conv2D, "pointwise", filters=width, kernel_size=1)
        else:
            x = stack.window(x, layers.Conv2D, "conv", halve, filters=width)

    if recipe.task == "detect" and len(x.shape) != 4:
        raise EdgeDNNError("A detector needs a map, and the base ends in a vector. Name an earlier base.last_layer.")
    objective = objective_for(recipe, split, x.shape[1:])
    if recipe.task == "detect":
        x = stack.weighted(stack.dropout(x), layers.Conv2D, "boxes", filters=len(objective.bias), kernel_size=1)
        stack.last.bias.assign(objective.bias)
        return Network(keras.Model(start, x, name="detector"), objective, reused)
    if convolves and network.head == "average":
        x = layers.GlobalAveragePooling2D(name=stack.name("average"))(x)
    elif convolves and network.head == "quarters":
        # The halves of an odd side share its middle.
        halves, strides = zip(*(((side + 1) // 2, max(side // 2, 1)) for side in x.shape[1:3]), strict=True)
        x = layers.AveragePooling2D(halves, strides, name=stack.name("quarters"))(x)
    x = stack.flatten(x)
    x = stack.dropout(x) if convolves or not network.widths else x
    x = stack.weighted(x, layers.Dense, "output", units=len(objective.bias), activation=network.output)
    if objective.units:
        x = layers.Rescaling(*(values.tolist() for values in objective.units), name=stack.name("units"))(x)
    return Network(keras.Model(start, x, name=network.kind), objective, reused)


class _Stack:
    """Adds layers in the recipe's style, named conv_1, conv_2 and so on, clear of the names that a base has taken."""

    def __init__(self, recipe: Recipe, taken: set[str]) -> None:
        self._network, self._seed, self._taken = recipe.network, recipe.seed, taken
        self._counts: Counter[str] = Counter()
        self._weights = 0
        self.last: Any = None

    def name(self, role: str) -> str:
        self._counts[role] += 1
        name = f"{role}_{self._counts[role]}"
        return self.name(role) if name in self._taken else name

    def weighted(self, x: Any, kind: Any, role: str, **options: Any) -> Any:
        network, name = self._network, self.name(role)
        self._weights += (
            x.shape[-1] * options.get("units", options.get("filters", 1)) * options.get("kernel_size", 1) ** 2
        )
        if self._weights > _MOST_WEIGHTS:
            raise EdgeDNNError(
                f"The network has {self._weights:,} weights by layer {name!r}, far more than a board holds. "
                "Lower network.widths or input.size."
            )
        if network.l1 or network.l2:
            penalised = "depthwise_regularizer" if kind is layers.DepthwiseConv2D else "kernel_regularizer"
            options[penalised] = keras.regularizers.L1L2(network.l1, network.l2)
        self.last = kind(name=name, **options)
        x = self.last(x)
        kernel, seed = self.last.kernel, self._seed + self._counts.total()
        # A depthwise kernel's units are its channels, each with one input.
        shape = (*kernel.shape[:2], 1, kernel.shape[2]) if kind is layers.DepthwiseConv2D else tuple(kernel.shape)
        kernel.assign(initial_kernel(network.initializer, network.initializer_scale, shape, seed).reshape(kernel.shape))
        return x

    def hidden(self, x: Any, kind: Any, role: str, **options: Any) -> Any:
        network = self._network
        x = self.weighted(x, kind, role, use_bias=not network.batch_norm, **options)
        if network.batch_norm:
            # Keras's 0.99 would leave the statistics far behind in a run of a few hundred updates.
            x = layers.BatchNormalization(momentum=0.9, name=f"{self.last.name}_norm")(x)
        return layers.Activation(network.activation, name=f"{self.last.name}_{network.activation}")(x)

    def window(self, x: Any, kind: Any, role: str, halve: bool, **options: Any) -> Any:
        if not halve:
            return self.hidden(x, kind, role, kernel_size=3, padding="same", **options)
        # The KPU pads before the first row and column. Keras's "same" at stride 2 does not.
        x = layers.ZeroPadding2D(1, name=self.name("pad"))(x)
        return self.hidden(x, kind, role, kernel_size=3, strides=2, **options)

    def along_time(self, x: Any, halve: bool) -> Any:
        """Mixes each channel's neighbouring frames. The KPU would store a whole convolution three times over."""
        x = layers.ZeroPadding2D((0, 1), name=self.name("pad"))(x)
        strides = 2 if halve and x.shape[2] - 2 >= _SMALLEST_HALVED else 1
        return layers.DepthwiseConv2D((1, 3), strides, use_bias=False, name=self.name("depthwise"))(x)

    def flatten(self, x: Any) -> Any:
        return layers.Flatten(name=self.name("flatten"))(x) if len(x.shape) > 2 else x

    def dropout(self, x: Any) -> Any:
        rate = self._network.dropout
        return layers.Dropout(rate, name=self.name("dropout"))(x) if rate else x
