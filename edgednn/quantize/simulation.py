"""The integer model's values, computed in float."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from edgednn.graph import Node
from edgednn.graph.activations import Activation
from edgednn.graph.ops import Move, Op, Weighted
from edgednn.quantize.contract import Quantized, Rule
from firmware_sim.kernels import Array


def kernel(quantized: Quantized, node: Node, rule: Rule | None = None) -> Callable[..., Array]:
    """From the real values of a node's operands to its own."""
    op, qparams = _effective_op(quantized, node), quantized.qparams_of.get(node)
    if rule and rule.approximation and qparams and isinstance(op, Weighted):
        op = replace(op, activation=cast(Activation, rule.approximation(qparams)))
    evaluate = op.evaluate
    if qparams is None:
        return evaluate
    if isinstance(node.op, Move) and all(source in quantized.qparams_of for source in node.inputs):
        return evaluate
    # Whole rows at a time: NumPy is slow to broadcast over a few channels.
    scale = np.ascontiguousarray(np.broadcast_to(qparams.scale, node.shape[-2:]), np.float32)

    def rounded(*operands: Array) -> Array:
        steps: Array = evaluate(*operands) / scale
        np.rint(steps, out=steps)
        np.clip(steps, -qparams.zero_point, 255 - qparams.zero_point, out=steps)
        steps *= scale
        return steps

    return rounded


def _effective_op(quantized: Quantized, node: Node) -> Op:
    op = node.op
    if not isinstance(op, Weighted):
        return op
    if node in quantized.float_weights:
        weights, bias = quantized.float_weights[node]
    else:
        integer = quantized.weights[node]
        # In place, as the weights may be hundreds of megabytes.
        weights, bias = integer.codes.astype(np.float32), integer.bias
        weights *= integer.scale
        weights /= op.per_weight(quantized.qparams_of[node.inputs[0]].scale)
    return replace(op, weights=np.asarray(weights, np.float32), bias=bias.astype(np.float32))
