"""Layers that move values about: reshaping, padding, cropping and resizing."""

from typing import Any

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.readers.keras.layer import Apply, KerasLayer, tensor_axes
from firmware_sim.kernels.windows import Pair

_INTERPOLATIONS = ("nearest", "bilinear")


def flatten(layer: KerasLayer) -> Apply:
    layer.channels_last()
    return lambda x: compose.reshape(x, layer.name, [-1])


def reshape(layer: KerasLayer) -> Apply:
    shape = layer.integers("target_shape", len(layer.get("target_shape")), least=-1)
    return lambda x: compose.reshape(x, layer.name, shape)


def permute(layer: KerasLayer) -> Apply:
    dims = layer.get("dims")
    return lambda x: compose.transpose(x, layer.name, tensor_axes(dims, len(x.shape)))


def _margins(layer: KerasLayer, key: str) -> list[Pair]:
    """(before, after) on each spatial axis, and none on the channels."""
    layer.channels_last()
    value = layer.get(key)
    axes: Any = [value] * layer.rank if layer.rank == 1 or isinstance(value, int) else value
    pairs = [(sides, sides) if isinstance(sides, int) else (sides[0], sides[1]) for sides in axes]
    if not all(type(side) is int and side >= 0 for sides in pairs for side in sides):
        raise Refusal(f"its {key} {value!r:.80} is not made of whole numbers of at least 0")
    return [*pairs, (0, 0)]


def zero_padding(layer: KerasLayer) -> Apply:
    op = ops.Pad(tuple(_margins(layer, "padding")))
    return lambda x: Node(op, (x,), layer.name)


def cropping(layer: KerasLayer) -> Apply:
    margins = _margins(layer, "cropping")

    def apply(x: Node) -> Node:
        kept = (range(before, size - after) for size, (before, after) in zip(x.shape, margins, strict=True))
        return Node(ops.Slice(tuple(kept)), (x,), layer.name)

    return apply


def up_sampling_1d(layer: KerasLayer) -> Apply:
    factor, name = layer.integer("size", 2), layer.name
    return lambda x: compose.as_sequence(
        _resize(compose.as_row(x, name), name, (1, x.shape[0] * factor), "nearest"), name
    )


def up_sampling_2d(layer: KerasLayer) -> Apply:
    layer.channels_last()
    (rows, columns), method = layer.integers("size", 2, 2), layer.choice("interpolation", _INTERPOLATIONS)
    if method == "bilinear" and layer.old_backend:
        if layer.old_backend != "tensorflow":
            raise Refusal(f"{layer.old_backend}'s bilinear upsampling is not supported", "Use nearest, and retrain.")
        # TensorFlow 1 counts pixels from the origin, not from their centres.
        return lambda x: Node(ops.Resize((x.shape[0] * rows, x.shape[1] * columns), method, "origin"), (x,), layer.name)
    return lambda x: _resize(x, layer.name, (x.shape[0] * rows, x.shape[1] * columns), method)


def resizing(layer: KerasLayer) -> Apply:
    size, method = _image_size(layer), layer.choice("interpolation", _INTERPOLATIONS[::-1])
    for key in ("antialias", "pad_to_aspect_ratio"):
        layer.choice(key, [False])
    # They only concern that padding.
    layer.ignore("fill_mode", "fill_value")
    resize = _crop_and_resize if layer.flag("crop_to_aspect_ratio") else _resize
    return lambda x: resize(x, layer.name, size, method)


def center_crop(layer: KerasLayer) -> Apply:
    size = _image_size(layer)

    def apply(x: Node) -> Node:
        if x.shape[0] >= size[0] and x.shape[1] >= size[1]:
            return _middle(x, layer.name, size)
        return _crop_and_resize(x, layer.name, size, "bilinear")

    return apply


def random_crop(layer: KerasLayer) -> Apply:
    size = _image_size(layer)
    layer.ignore("seed", "rng_type")

    def apply(x: Node) -> Node:
        if layer.keras_major == 3 and x.shape[:2] != size:
            raise Refusal(
                "what RandomCrop does at inference differs between releases of Keras 3, and the latest do not crop",
                "Replace it with CenterCrop or Resizing.",
            )
        return _crop_and_resize(x, layer.name, size, "bilinear")

    return apply


def _image_size(layer: KerasLayer) -> Pair:
    layer.channels_last()
    layer.ignore("bounding_box_format")
    return layer.integer("height"), layer.integer("width")


def _resize(x: Node, name: str, size: Pair, method: Any) -> Node:
    return x if x.shape[:-1] == size else Node(ops.Resize(size, method), (x,), name)


def _middle(x: Node, name: str, size: Pair) -> Node:
    if x.shape[:-1] == size:
        return x
    spans = zip(x.shape, (*size, x.shape[-1]), strict=True)
    return Node(ops.Slice(tuple(range((old - new) // 2, (old - new) // 2 + new) for old, new in spans)), (x,), name)


def _crop_and_resize(x: Node, name: str, size: Pair, method: Any) -> Node:
    """Resize the largest central part that has the proportions of `size`."""
    height, width, _ = x.shape
    part = max(min(height, width * size[0] // size[1]), 1), max(min(width, height * size[1] // size[0]), 1)
    return _resize(_middle(x, name, part), name, size, method)
