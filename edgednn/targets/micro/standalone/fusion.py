"""Layers that a convolution can do on its way: the padding before it, and the sum after it."""

from dataclasses import replace

from edgednn.targets.micro.standalone.layers import Convolution, Depthwise, Elementwise, Layer, Map, Network, Pad


def without_unread(network: Network) -> Network:
    needed, kept = set(network.outputs), []
    for layer in reversed(network.layers):
        if layer.output in needed:
            needed.update(layer.inputs)
            kept.append(layer)
    return replace(network, layers=tuple(reversed(kept)))


def fuse_padding(network: Network) -> Network:
    pads = {layer.output: layer for layer in network.layers if isinstance(layer, Pad)}
    fused = (_padding_itself(layer, pads.get(layer.inputs[0])) for layer in network.layers)
    return without_unread(replace(network, layers=tuple(fused)))


def _padding_itself(layer: Layer, pad: Pad | None) -> Layer:
    if not (pad and isinstance(layer, Convolution | Depthwise) and len(pad.shape) == 4):
        return layer
    batch, height, width, channels = (size + sum(margin) for size, margin in zip(pad.shape, pad.margins, strict=True))
    spatial = (batch, channels) == pad.shape[::3]
    if not spatial or pad.fill != layer.input_zero_point or (height, width, channels) != layer.source:
        return layer
    rows, columns = (
        (own[0] + added[0], own[1] + added[1])
        for own, added in zip(layer.window.padding, pad.margins[1:3], strict=True)
    )
    window, operators = replace(layer.window, padding=(rows, columns)), layer.operators + pad.operators
    return replace(layer, inputs=pad.inputs, source=Map(*pad.shape[1:]), window=window, operators=operators)


def fuse_sums(network: Network) -> Network:
    """The convolution that gives the later term adds the earlier one to each result."""
    layers, readers = dict(enumerate(network.layers)), network.readers()
    writers = {layer.output: number for number, layer in layers.items()}
    for number, total in enumerate(network.layers):
        if not (isinstance(total, Elementwise) and total.formula.name == "add"):
            continue
        later = int(writers.get(total.inputs[1], -1) > writers.get(total.inputs[0], -1))
        place = writers.get(total.inputs[later], -1)
        layer = layers.get(place)
        same_shapes = total.is_pointwise(0) and total.is_pointwise(1)
        if same_shapes and isinstance(layer, Convolution) and not layer.then and readers[layer.output] == [number]:
            zero_points, (*gains, to_output) = total.formula.zero_points, total.formula.gains
            order = -1 if later else 1
            then = total.formula._replace(zero_points=zero_points[::order], gains=(*gains[::order], to_output))
            inputs, operators = (*layer.inputs, total.inputs[1 - later]), layer.operators + total.operators
            layers[place] = replace(layer, inputs=inputs, output=total.output, then=then, operators=operators)
            writers[total.output] = place
            del layers[number]
    return replace(network, layers=tuple(layers.values()))
