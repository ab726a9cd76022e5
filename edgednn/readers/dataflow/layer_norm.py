"""LayerNormalization, which TFLite and older ONNX files spell with roots that the graph cannot hold one by one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from edgednn.errors import Refusal
from edgednn.graph import compose
from edgednn.graph.activations import TFLITE_CLIPS
from edgednn.graph.layout import View, inverse
from edgednn.readers.dataflow import layers
from edgednn.readers.dataflow.batch import rearranging
from edgednn.readers.dataflow.call import Call, Value, axis_of
from edgednn.readers.outline import Key, Outline, SourceOp

FUSED = "a spelled-out LayerNormalization"

# A variable's name, or an operator in upper case with the patterns of its operands.
Pattern = str | tuple[Any, ...]
Bindings = dict[str, Any]

_MEAN = ("MEAN", "x")
_CENTRED = ("SUB", "x", _MEAN)
_SQUARES = (("SQUARED_DIFFERENCE", "x", _MEAN), ("POW", _CENTRED, "two"), ("MUL", _CENTRED, _CENTRED))
_VARIANCES = (
    *(("MEAN", square) for square in _SQUARES),
    ("SUB", ("MEAN", _SQUARES[0]), ("SQUARE", ("MEAN", _CENTRED))),
)


def _spellings() -> Iterator[Pattern]:
    for variance in _VARIANCES:
        floored = ("ADD", variance, "epsilon")
        yield "DIV", _CENTRED, ("SQRT", floored)
        for gain in (("RSQRT", floored), ("MUL", ("RSQRT", floored), "gamma")):
            yield "MUL", _CENTRED, gain
            yield "ADD", ("MUL", "x", gain), ("SUB", "beta", ("MUL", _MEAN, gain))
            yield "ADD", ("MUL", "x", gain), ("ADD", "beta", ("MUL", ("NEG", _MEAN), gain))
            yield "ADD", ("MUL", "x", gain), ("MUL", ("NEG", _MEAN), gain)


_SPELLINGS = tuple(_spellings())


def fuse_layer_norms(outline: Outline) -> Outline:
    if not any(step.operator.upper() in ("SQRT", "RSQRT") for step in outline.steps):
        return outline
    return replace(outline, steps=[_fused(outline, step) for step in outline.steps])


def _fused(outline: Outline, step: SourceOp) -> SourceOp:
    for spelling in _SPELLINGS if step.operator.upper() in ("ADD", "DIV", "MUL") and step.outputs else ():
        for found in _matches(outline, spelling, step.outputs[0], {}):
            axes, options = found["reduction"]
            operands = (found["x"], axes, *map(found.get, ("epsilon", "gamma", "beta", "two")))
            activation = TFLITE_CLIPS[step.options.get("activation", "NONE")]
            return SourceOp(FUSED, step.name, operands, step.outputs, {**options, "activation": activation})
    return step


def _matches(outline: Outline, pattern: Pattern, key: Key, found: Bindings) -> Iterator[Bindings]:
    while (step := outline.producers.get(key)) and step.operator.endswith("QUANTIZE") and outline.operands(step):
        key = step.inputs[0]
    if isinstance(pattern, str):
        if found.get(pattern, key) == key:
            yield {**found, pattern: key}
        return
    operator, *operands = pattern
    if not step or step.operator.upper().removeprefix("REDUCE") != operator or len(step.inputs) < len(operands):
        return
    # A variance may be kept from rounding below zero.
    allowed = TFLITE_CLIPS if pattern in _SPELLINGS else ("NONE", "RELU") if pattern in _VARIANCES else ("NONE",)
    if step.options.get("activation", "NONE") not in allowed:
        return
    if operator == "MEAN":
        keeps_axes = step.options.get("keep_dims", step.options.get("keepdims", 1))
        reduction = (*step.inputs, None)[1], {"axes": step.options.get("axes", ()), "keeps_axes": keeps_axes}
        if (found := {"reduction": reduction, **found})["reduction"] != reduction:
            return
    for keys in (step.inputs, step.inputs[::-1]) if operator in ("ADD", "MUL") else (step.inputs,):
        for partly in _matches(outline, operands[0], keys[0], found):
            yield from _matches(outline, operands[1], keys[1], partly) if operands[1:] else (partly,)


def translate_fused(call: Call) -> Value:
    x = call.view()
    if call.constant(5, 2) != 2:
        raise Refusal("it normalises by another power than the square")
    axes = sorted({axis_of(axis, x.ndim) for axis in call.integers(1, "axes")} or range(x.ndim))
    if not call.options["keeps_axes"] and axes != list(range(len(axes))):
        raise Refusal("its means are broadcast along other axes than they were taken over")
    result = normalised(call, x, axes, call.constant(2).item(), gamma=3)
    assert isinstance(result, View)
    return layers.activate(result, call.options["activation"], call.name)


def normalised(call: Call, x: View, axes: list[int], epsilon: float, gamma: int) -> Value:
    """Over these axes together, then scaled and shifted by the operand `gamma` and the next, where they are given."""
    rearranging(x, axes)
    others = [axis for axis in x.memory_order() if axis not in axes]
    moved = x.transpose(others + axes)
    rows = moved.reshape((*moved.shape[: len(others)], math.prod(moved.shape[len(others) :])))
    rows = layers.along_axis(lambda node: compose.layer_norm(node, call.name, epsilon), rows, -1, call.name)
    result = rows.reshape(moved.shape).transpose(inverse(others + axes))
    scaled = layers.combine("multiply", result, call.constant(gamma, 1), call.name)
    return layers.combine("add", scaled, call.constant(gamma + 1, 0), call.name)
