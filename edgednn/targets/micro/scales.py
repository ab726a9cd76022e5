"""What int8 operators ask of their tensors' scales, and which scale the file declares for each tensor.

A tensor declares one scale, yet its channels may each have their own. Layers with weights hide the difference in
their per-channel weight scales. Operators that move codes need only equal declared scales, and ADD, MEAN or a leaky
ReLU only the right ratio. Tensors linked by such operators form a region, whose declared scales are free up to a
common factor, unless something there needs a real value: a curve, a product, or whoever reads the model's output.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from edgednn.graph import Graph, Node, QuantParams, ops
from edgednn.graph.activations import HARD_SWISH, LINEAR, SIGMOID, TANH, Activation, Clip, Curve
from edgednn.graph.channels import gates_for_weights
from edgednn.quantize.contract import Quantized, Rule, Scales
from firmware_sim.kernels import Array

# Several operands and the result, all with the same quantization parameters.
JOINS = (ops.Concat, ops.Maximum, ops.Minimum)
# Below these bounds a curve is zero, to a fraction of any step.
_FLAT_BELOW: dict[Activation, float] = {HARD_SWISH: -3.0, SIGMOID: -8.0}


@dataclass(frozen=True, eq=False)
class Relabel(ops.Move):
    """The same codes in a tensor that starts another region."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


def fixed_qparams(node: Node) -> QuantParams | None:
    """The quantization parameters that the operator's specification prescribes for its result."""
    curve = node.op.activation if isinstance(node.op, ops.Activate) else None
    if isinstance(node.op, ops.Softmax) or curve == SIGMOID:
        return QuantParams.uniform(1 / 256, 0, node.shape[-1])
    if isinstance(node.op, ops.L2Normalize) or curve == TANH:
        return QuantParams.uniform(1 / 128, 128, node.shape[-1])
    return None


def keeps_codes(node: Node) -> bool:
    """Whether the operator's result has its operands' scale and zero point."""
    if isinstance(node.op, ops.AveragePool):
        return not node.op.is_global(node.inputs[0].shape)
    return isinstance(node.op, (ops.Move, ops.Resize, *JOINS))


def _own_rule(graph: Graph, node: Node, per_tensor_dense: bool) -> Rule:
    if keeps_codes(node):
        return Rule(Scales.INHERITED, uniform_inputs=isinstance(node.op, ops.Elementwise))
    match node.op:
        case ops.Input() | ops.Affine():
            return Rule(Scales.UNIFORM)
        case ops.Weighted():
            return Rule(Scales.FREE, single_multiplier=per_tensor_dense and isinstance(node.op, ops.Dense))
        case ops.Add() | ops.Subtract() if all(source.shape[-1] == node.shape[-1] for source in node.inputs):
            return Rule(Scales.PROPORTIONAL)
        case ops.Activate(activation) if not isinstance(activation, Curve):
            return Rule(Scales.PROPORTIONAL)
        case ops.AveragePool() | ops.PRelu():
            return Rule(Scales.PROPORTIONAL)
        case ops.Multiply(activation) if activation == LINEAR and gates_for_weights(graph, node):
            return Rule(Scales.PRODUCT)
    return Rule(Scales.UNIFORM, uniform_inputs=True, fixed=fixed_qparams(node))


def _what_matters(graph: Graph, node: Node) -> Clip:
    """A curve's operand needs no codes where the curve is flat. Swish reads it twice, in LOGISTIC and in MUL."""
    match [] if node in graph.outputs else graph.readers[node]:
        case [Node(op=ops.Activate(curve))] if curve in _FLAT_BELOW:
            return Clip(_FLAT_BELOW[curve])
        case [Node(op=ops.Activate(curve)) as gate, Node(op=ops.Multiply(), inputs=operands)] if curve == SIGMOID:
            return Clip(_FLAT_BELOW[SIGMOID]) if operands == (node, gate) else LINEAR
    return LINEAR


def _regions(rules: Mapping[Node, Rule]) -> Iterator[dict[Node, tuple[Node, Node] | None]]:
    """Each region from its first node on; the others come with the (result, operand) link that reached them."""
    links: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for node, rule in rules.items():
        if rule.scales in (Scales.INHERITED, Scales.PROPORTIONAL) and not isinstance(node.op, Relabel):
            for source in node.inputs:
                links[node].append((node, source))
                links[source].append((node, source))
    visited: set[Node] = set()
    for start in rules:
        if start in visited:
            continue
        region: dict[Node, tuple[Node, Node] | None] = {start: None}
        frontier = [start]
        for node in frontier:
            reached = {end: link for link in links[node] for end in link if end not in region}
            region |= reached
            frontier.extend(reached)
        visited.update(region)
        yield region


def rules(graph: Graph, per_tensor_dense: bool = False) -> dict[Node, Rule]:
    """Runtimes from before 2024 misread per-channel weights in FULLY_CONNECTED; `per_tensor_dense` serves them."""
    found = {
        node: replace(_own_rule(graph, node, per_tensor_dense), matters=_what_matters(graph, node))
        for node in graph.nodes
    }
    real = set(graph.outputs)
    real.update(x for node, rule in found.items() if rule.uniform_inputs for x in (node, *node.inputs))
    for region in _regions(dict(found)):
        if real.isdisjoint(region):
            continue
        for node in region:
            if found[node].scales is Scales.FREE:
                found[node] = replace(found[node], scales=Scales.UNIFORM)
            elif found[node].scales is not Scales.UNIFORM:
                found[node] = replace(found[node], uniform_inputs=True)
    if input_tensor(graph) is not graph.input:
        found[graph.input] = Rule(Scales.FLOAT)
    return found


def input_tensor(graph: Graph) -> Node:
    """The node that the file takes. Lowering leaves no `Affine` but a normalisation that the caller applies."""
    return next((node for node in graph.readers[graph.input] if isinstance(node.op, ops.Affine)), graph.input)


def declared_scales(quantized: Quantized) -> dict[Node, float]:
    """A region's first tensor declares its largest scale, and the links between tensors decide the rest."""
    graph, qparams_of = quantized.graph, quantized.qparams_of
    own_rules = {node: _own_rule(graph, node, False) for node in graph.nodes if node in qparams_of}
    scales: dict[Node, float] = {}
    for region in _regions(own_rules):
        for node, link in region.items():
            if link is None:
                scales[node] = float(qparams_of[node].scale.max())
                continue
            result, operand = link
            ratio = 1.0 if keeps_codes(result) else float(qparams_of[result].scale[0] / qparams_of[operand].scale[0])
            scales[node] = scales[operand] * ratio if node is result else scales[result] / ratio
    for node, rule in own_rules.items():
        if rule.scales is Scales.PRODUCT:
            scales[node] = qparams_of[node].scale[0] * math.prod(
                scales[x] / qparams_of[x].scale[0] for x in node.inputs
            )
    return scales
