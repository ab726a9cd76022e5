"""Dead channels. Weight decay and pruning leave filters that are all zeros, and channels that no filter reads.

First, a channel that always holds the same code moves into the biases of the layers that read it. Then every channel
that meets only zero weights is left out, back through the pools and depthwise layers that carried it.
"""

from dataclasses import replace

import numpy as np

from edgednn.graph.pruning import kept_channels
from edgednn.targets.micro.standalone.layers import (
    Convolution,
    Dense,
    Depthwise,
    Layer,
    Network,
    Pool,
    Weighted,
    Windowed,
)
from firmware_sim.kernels import Array
from firmware_sim.micro.fixed_point import Multiplier


def without_dead_channels(network: Network) -> Network:
    return _drop_unread(_fold_constants(network))


def _is_channelwise(layer: Layer) -> bool:
    return isinstance(layer, Depthwise | Pool)


def _is_plain(layer: Layer, network: Network) -> bool:
    """Whether its channels are those of its tensors' last axes, and each filter sees one of them or all."""
    if not isinstance(layer, Convolution | Depthwise | Dense | Pool):
        return False
    if isinstance(layer, Dense) and layer.weight_zero_point:
        return False
    ungrouped = not isinstance(layer, Weighted) or layer.weights.shape[3] == layer.source.channels
    same_channels = network.tensors[layer.inputs[0]].shape[-1:] == (layer.source.channels,)
    return same_channels and (ungrouped or _is_channelwise(layer))


def _fold_constants(network: Network) -> Network:
    # By tensor, the code that each channel always holds, or NaN.
    constants: dict[int, Array] = {}
    layers = []
    for layer in network.layers:
        if isinstance(layer, Windowed) and _is_plain(layer, network):
            codes = constants.get(layer.inputs[0], np.full(layer.source.channels, np.nan))
            if isinstance(layer, Weighted):
                layer = _absorbing(layer, codes - layer.input_zero_point)
                results = layer.gains.times(layer.bias) + layer.codes.zero_point
                codes = np.where(layer.weights.any(axis=(1, 2, 3)), np.nan, results)
            constants[layer.output] = codes.clip(layer.codes.low, layer.codes.high)
        layers.append(layer)
    return replace(network, layers=tuple(layers))


def _absorbing(layer: Weighted, values: Array) -> Weighted:
    """Padding is 0, so next to it only a channel of zeros is still constant."""
    constant = values == 0 if layer.window.padded else ~np.isnan(values)
    axes = (-1, 1, 1, 1) if _is_channelwise(layer) else (1, 1, 1, -1)
    share = layer.weights * np.where(constant, values, 0).astype(np.int64).reshape(axes)
    silent = constant.reshape(axes) | (layer.gains.mantissa == 0).reshape(-1, 1, 1, 1)
    return replace(layer, weights=np.where(silent, 0, layer.weights), bias=layer.bias + share.sum(axis=(1, 2, 3)))


def _drop_unread(network: Network) -> Network:
    plain = {layer: layer for layer in network.layers if isinstance(layer, Windowed) and _is_plain(layer, network)}
    # Tensors on either side of a channelwise layer keep the same channels. The first of them stands for all.
    family = list(range(len(network.tensors)))
    for carrier in filter(_is_channelwise, plain):
        family[carrier.output] = family[carrier.inputs[0]]
    others = (number for each in network.layers if each not in plain for number in (*each.inputs, each.output))
    fixed = {family[number] for number in (network.input, *network.outputs, *others)}
    read = {
        head: np.full(tensor.shape[-1:], head in fixed) for head, tensor in enumerate(network.tensors) if tensor.shape
    }
    for layer in reversed(plain):
        if isinstance(layer, Weighted) and not _is_channelwise(layer):
            read[family[layer.inputs[0]]] |= layer.weights[read[family[layer.output]]].any(axis=(0, 1, 2))
    tensors = list(network.tensors)
    for layer in plain:
        inputs, outputs = (kept_channels(read[family[number]]) for number in (layer.inputs[0], layer.output))
        plain[layer] = _keeping(layer, inputs, outputs)
        tensor = tensors[layer.output]
        tensors[layer.output] = replace(tensor, shape=(*tensor.shape[:-1], len(outputs)))
    layers = (plain[each] if isinstance(each, Windowed) and each in plain else each for each in network.layers)
    return replace(network, tensors=tuple(tensors), layers=tuple(layers))


def _keeping(layer: Windowed, inputs: Array, outputs: Array) -> Windowed:
    source, target = layer.source._replace(channels=len(inputs)), layer.target._replace(channels=len(outputs))
    layer = replace(layer, source=source, target=target)
    if not isinstance(layer, Weighted):
        return layer
    weights = layer.weights[outputs] if _is_channelwise(layer) else layer.weights[outputs][..., inputs]
    gains = Multiplier(*(part[outputs] for part in layer.gains))
    return replace(layer, weights=weights, bias=layer.bias[outputs], gains=gains)
