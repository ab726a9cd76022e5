"""ONNX's operators on maps, which have their channels first and one or two axes after them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, ops
from edgednn.graph.layout import View, channels_last, inverse
from edgednn.readers.dataflow import layers, moves
from edgednn.readers.dataflow.batch import full_shape, rearranging
from edgednn.readers.dataflow.call import Call, Translation, Value, axis_of, check_size
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

_SAME = ("SAME_UPPER", "SAME_LOWER")
_ALIGNMENTS: tuple[Literal["half_pixel", "origin", "corners"], ...] = ("half_pixel", "origin", "corners")


def _on_map(translate: Callable[[Call, View], View]) -> Translation:
    """Hands over the first operand with its channels last, a sequence as a map of one row."""

    def channels_first(call: Call) -> View:
        x = call.view()
        if x.ndim not in (3, 4):
            raise Refusal(f"only 1-D and 2-D {call.step.operator} is supported, but its input has shape {x.shape}")
        order = channels_last(x.ndim)
        return moves.on_map(x.transpose(order), partial(translate, call)).transpose(inverse(order))

    return channels_first


def _pair(values: Sequence[int], neutral: int) -> Pair:
    vertical, horizontal = (neutral, neutral, *values)[-2:]
    return int(vertical), int(horizontal)


def _window(call: Call, size: Sequence[int]) -> Window:
    """With the padding that the file spells out."""
    options = call.options
    pads = options.get("pads", ()) if options.get("auto_pad", "NOTSET") in ("NOTSET", "") else ()
    (top, left), (bottom, right) = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    stride, dilation = (_pair(options.get(name, ()), 1) for name in ("strides", "dilations"))
    return Window(_pair(size, 1), stride, dilation, ((top, bottom), (left, right)))


def _sliding_window(call: Call, x: View, size: Sequence[int]) -> Window:
    window = _window(call, size)
    if call.options.get("auto_pad") not in _SAME:
        return window
    window = window.same(x.shape[1], x.shape[2])
    rows, columns = window.padding
    return window if call.options["auto_pad"] == "SAME_UPPER" else replace(window, padding=(rows[::-1], columns[::-1]))


def _kernel(call: Call) -> Array:
    """[height, width, second axis, first axis] of the stored weights."""
    weights = call.constant(1)
    if call.options.get("kernel_shape", weights.shape[2:]) != weights.shape[2:]:
        raise Refusal(f"its weights {weights.shape} do not match its kernel_shape")
    return (weights[:, :, None] if weights.ndim == 3 else weights).transpose(2, 3, 1, 0)


@_on_map
def conv(call: Call, x: View) -> View:
    weights = _kernel(call)
    if weights.shape[2] * call.options.get("group", 1) != x.shape[3]:
        raise Refusal(f"its weights {weights.shape} do not match its {x.shape[3]} channels")
    return layers.conv(call, x, weights, _sliding_window(call, x, weights.shape[:2]))


@_on_map
def conv_transpose(call: Call, x: View) -> View:
    weights, options = _kernel(call), call.options
    height, width, outputs, _ = weights.shape
    groups = options.get("group", 1)
    weights = weights.reshape(height, width, outputs, groups, -1).transpose(0, 1, 4, 3, 2)
    window = _window(call, (height, width))
    extra, mode = _pair(options.get("output_padding", ()), 0), options.get("auto_pad", "")
    padding, size = list(window.padding), []
    for axis in (0, 1):
        full = (x.shape[axis + 1] - 1) * window.stride[axis] + window.span[axis] + extra[axis]
        if "output_shape" in options:
            wanted = _pair(options["output_shape"], 1)[axis]
        elif mode in _SAME:
            wanted = min(x.shape[axis + 1] * window.stride[axis], full)
        else:
            size.append(full - sum(padding[axis]))
            continue
        excess = max(full - wanted, 0)
        padding[axis] = (excess // 2 if mode == "SAME_UPPER" else excess - excess // 2, 0)
        size.append(wanted)
    window = replace(window, padding=(padding[0], padding[1]))
    return layers.transposed_conv(
        call, x, weights.reshape(height, width, -1, groups * outputs), 2, window, _pair(size, 1)
    )


@_on_map
def pool(call: Call, x: View) -> View:
    window = _sliding_window(call, x, call.options["kernel_shape"])
    counted = call.options.get("count_include_pad", 0)
    padding = []
    for extent, (before, after), span, stride in zip(
        x.shape[1:], window.padding, window.span, window.stride, strict=False
    ):
        overhang = (span - extent - before - after) % stride if call.options.get("ceil_mode", 0) else 0
        # A last window that would start beyond the map is dropped.
        if after + overhang >= span:
            overhang = 0
        padding.append((0, overhang) if counted else (before, after + overhang))
    if counted:
        padded = moves.pad(x, ((0, 0), *window.padding, (0, 0)), call.name)
        assert isinstance(padded, View)
        x = padded
    kind = ops.MaxPool if call.step.operator == "MaxPool" else ops.AveragePool
    return layers.pool(call, kind(replace(window, padding=(padding[0], padding[1]))), x)


@_on_map
def depth_to_space(call: Call, x: View) -> View:
    result = moves.depth_to_space(x, int(call.options["blocksize"]), call.name, _channels_outermost(call))
    # The convolution that had the quantization parameters may just have been replaced.
    if qparams := call.quantization.qparams_of.get(x.node):
        call.quantization.qparams_of.setdefault(result.node, qparams)
    return result


@_on_map
def space_to_depth(call: Call, x: View) -> View:
    return moves.space_to_depth(x, int(call.options["blocksize"]), _channels_outermost(call))


def _channels_outermost(call: Call) -> bool:
    if (mode := call.options.get("mode", "DCR")) not in ("DCR", "CRD"):
        raise Refusal(f"the mode {mode!r:.40} is not supported")
    return bool(mode == "CRD")


def resize(call: Call) -> Value:
    """Works out where the file's many options sample the input, and finds the alignment that does the same."""
    x, options = call.view(), call.options
    mode = options.get("mode", "nearest")
    if mode not in ("nearest", "linear") or options.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal(f"this {mode} Resize is not supported", "Use nearest or bilinear, stretched to the size.")
    axes = [axis_of(axis, x.ndim) for axis in options.get("axes", range(x.ndim))]
    if sizes := call.integers(3):
        if call.original and x.ndim == 4:
            spatial = (2, 3) if call.original.operand[1] == call.original.result[1] else (1, 2)
            new = dict(zip(spatial, call.original.size(spatial, x.shape), strict=True))
            sizes = [new.get(axis, full_shape(x)[axis]) for axis in axes]
        targets = {axis: (size, size / x.shape[axis]) for axis, size in zip(axes, sizes, strict=True)}
        # Exporters write the batch size of their example, even where they leave it open.
        if 0 in targets and (x.batch is None or targets[0][0] == full_shape(x)[0]):
            del targets[0]
    else:
        scales = zip(axes, call.constant(2), strict=True)
        targets = {axis: (math.floor(np.float32(x.shape[axis]) * scale), float(scale)) for axis, scale in scales}
    check_size([targets[axis][0] if axis in targets else size for axis, size in enumerate(x.shape)])
    positions = {
        axis: _positions(call, x.shape[axis], size, scale) for axis, (size, scale) in targets.items() if scale != 1
    }
    if not positions:
        return x
    rearranging(x, positions)
    if mode == "linear" and options.get("antialias") and any(scale < 1 for _, scale in targets.values()):
        raise Refusal("Resize with antialiasing is not supported", "Turn it off, or shrink with average pooling.")

    # Exporters resize with the channels first or last, so go by the axes that change.
    first = x.ndim - 1 in positions or (1 not in positions and x.memory_order() != tuple(range(x.ndim)))
    order = channels_last(x.ndim) if first else tuple(range(x.ndim))
    if x.ndim in (3, 4) and x.shape[0] == 1 and set(positions) <= set(order[1:-1]):
        size = [len(positions[axis]) if axis in positions else x.shape[axis] for axis in order]
        for alignment in _ALIGNMENTS:
            op = ops.Resize(_pair(size[1:-1], 1), "nearest" if mode == "nearest" else "bilinear", alignment)
            if all(
                np.allclose(op.positions(order.index(axis) + 3 - x.ndim, x.shape[axis]), wanted, 1e-6, 1e-5)
                for axis, wanted in positions.items()
            ):
                last = x.transpose(order)
                node = last.as_node((*_pair(last.shape[1:-1], 1), last.shape[-1]))
                return View.of(Node(op, (node,), call.name), tuple(size)).transpose(inverse(order))
    if mode == "linear":
        raise Refusal("this Resize samples between the supported alignments", "Give the output's size, not a scale.")
    result: Value = x
    for axis, wanted in positions.items():
        result = moves.gather(result, wanted.astype(int), axis, call.name)
    return result


def _positions(call: Call, extent: int, count: int, scale: float) -> Array:
    """Where each output samples the input along one axis, in float32 as in ONNX Runtime: that decides the ties."""
    index, ratio = np.arange(count, dtype=np.float32), np.float32(scale)
    exact: Array
    match call.options.get("coordinate_transformation_mode", "half_pixel"):
        case "pytorch_half_pixel" if count == 1:
            exact = index
        case "half_pixel" | "pytorch_half_pixel":
            exact = (index + 0.5) / ratio - 0.5
        case "half_pixel_symmetric":
            exact = (extent - count / ratio) / 2 + (index + 0.5) / ratio - 0.5
        case "tf_half_pixel_for_nn":
            exact = (index + 0.5) / ratio
        case "asymmetric":
            exact = index / ratio
        case "align_corners":
            exact = index * (extent - 1) / max(count - 1, 1)
        case other:
            raise Refusal(f"Resize with the coordinate mode {other} is not supported", "Use half_pixel or asymmetric.")
    if call.options.get("mode", "nearest") == "nearest":
        exact = {
            "floor": np.floor(exact),
            "ceil": np.ceil(exact),
            "simple": np.ceil(exact) if scale < 1 else np.floor(exact),
            "round_prefer_ceil": np.floor(exact + 0.5),
            "round_prefer_floor": np.ceil(exact - 0.5),
        }[call.options.get("nearest_mode", "round_prefer_floor")]
    return np.clip(exact, 0, extent - 1)
