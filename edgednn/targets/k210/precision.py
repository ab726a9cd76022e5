"""Which values are bytes and which are floats. Floats are for feature input, averages and the outputs' tail."""

from dataclasses import replace
from functools import partial

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import LINEAR, SIGMOID
from edgednn.graph.channels import gates_for_weights
from edgednn.graph.folding import absorb_affine
from edgednn.graph.rewrite import instead, rebuild, towards
from edgednn.graph.units import Units, standardised
from edgednn.quantize.contract import Rule, Scales
from edgednn.targets.k210 import dips
from edgednn.targets.k210.front_end import Analysed
from edgednn.targets.k210.ops import Dequantize, EvenSum, Logistic, is_dense, is_group, runs_on_cpu

# A last layer up to this size costs at most 16 kB in float, and spares the logits any rounding.
MOST_FLOAT_WEIGHTS = 4096
# Quantizing takes a layer for each scale.
_MOST_INPUT_SCALES = 32


def _is_tail_step(node: Node) -> bool:
    sigmoid = isinstance(node.op, ops.Activate) and node.op.activation == SIGMOID
    return sigmoid or isinstance(node.op, ops.Rearrangement | ops.Softmax | ops.L2Normalize | Logistic)


def _is_small(op: ops.Weighted) -> bool:
    return op.activation == LINEAR and op.weights.size <= MOST_FLOAT_WEIGHTS


def _is_small_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Dense) and len(node.shape) == 1 and _is_small(node.op)


def with_own_scales(graph: Graph, units: Units) -> Graph:
    """A last layer that stays in float needs none."""
    return standardised(graph, {node: unit for node, unit in units.items() if not _is_small_dense(node)}, Dequantize)


def free_the_tail(graph: Graph) -> Graph:
    """Take a final sigmoid out of its layer, and let a float layer on raw features absorb their normalisation."""
    near = graph.tail(_is_tail_step)

    def remake(original: Node, node: Node) -> Node:
        op = node.op
        if original not in near or not isinstance(op, ops.Weighted | ops.Elementwise | ops.Activate):
            return node
        if op.activation == SIGMOID:
            logits = replace(
                node, op=replace(op, activation=LINEAR), name=f"{node.name} (logits)", merged=node.layers, qparams=None
            )
            return Node(Logistic(), (remake(original, logits),), node.name)
        return folded if _is_small_dense(node) and isinstance(folded := absorb_affine(node), Node) else node

    return rebuild(graph, remake)


def float_nodes(graph: Graph) -> set[Node]:
    near = graph.tail(_is_tail_step)
    last_layers = {node for node in near if is_dense(node) and _is_small(node.op_as(ops.Conv))}

    def only_feeds_floats(node: Node) -> bool:
        return node in near or all(
            reader in last_layers or (isinstance(reader.op, ops.Reshape) and only_feeds_floats(reader))
            for reader in graph.readers[node]
        )

    floats: set[Node] = set()
    for node in graph.nodes:
        match node.op:
            case ops.Input():
                in_float = node.qparams is None
            case ops.Softmax() | ops.L2Normalize() | Logistic() | ops.Affine() | ops.Resize(method="bilinear"):
                in_float = True
            case Dequantize() | ops.MatMul():
                in_float = True
            case ops.AveragePool():
                in_float = only_feeds_floats(node)
            case ops.Reshape() | ops.Transpose() | ops.Concat() | ops.Slice():
                from_floats = all(source in floats and not isinstance(source.op, ops.Affine) for source in node.inputs)
                in_float = from_floats or (node in near and not isinstance(node.op, ops.Slice))
            case _:
                in_float = node in last_layers
        if in_float:
            floats.add(node)
    return floats


def mark_quantization(graph: Graph) -> Graph:
    """Put a `Requantize` wherever a float value has to become bytes. One also completes the input's normalisation."""
    floats = float_nodes(graph)
    quantized: dict[Node, Node] = {}

    def as_bytes(node: Node) -> Node:
        return quantized.setdefault(node, instead(node, ops.Requantize(), node))

    def remake(original: Node, node: Node) -> Node:
        if isinstance(node.op, ops.Affine):
            return as_bytes(node)
        if original in floats and not isinstance(node.op, ops.AveragePool):
            return node
        needs = (source in floats and not isinstance(source.op, ops.Affine) for source in original.inputs)
        operands = tuple(as_bytes(x) if needed else x for x, needed in zip(node.inputs, needs, strict=True))
        return replace(node, inputs=operands) if operands else node

    return rebuild(graph, remake)


def quantize_features_on_entry(graph: Graph) -> Graph:
    """A kmodel takes features as floats, even where the source took them as integers."""

    def remake(original: Node, node: Node) -> Node:
        if node.inputs or node.qparams is None:
            return node
        return replace(towards(node, ops.Requantize(), replace(node, qparams=None)), qparams=node.qparams)

    return rebuild(graph, remake)


def rules(graph: Graph) -> dict[Node, Rule]:
    floats = float_nodes(graph)
    return {node: Rule(Scales.FLOAT) if node in floats else _byte_rule(graph, node) for node in graph.nodes}


def _byte_rule(graph: Graph, node: Node) -> Rule:
    match node.op:
        case ops.Input():
            return Rule(Scales.UNIFORM, fixed=node.qparams)
        case ops.Requantize():
            few = node.shape[-1] <= _MOST_INPUT_SCALES or isinstance(node.inputs[0].op, ops.Affine)
            # A front end's features are alike already, and a scale for each would fill the file.
            analysed = isinstance(node.inputs[0].behind(ops.Reshape).op, Analysed)
            return Rule(Scales.FREE if few and not analysed else Scales.UNIFORM)
        case ops.Move() | ops.Resize():
            return Rule(Scales.INHERITED)
        case EvenSum():
            return Rule(Scales.PROPORTIONAL)
        case ops.Multiply() if gates_for_weights(graph, node):
            return Rule(Scales.PRODUCT)
        case ops.Multiply():
            return Rule(Scales.UNIFORM, uniform_inputs=True)
        case ops.Conv(activation=curve) if is_group(graph, node):
            return Rule(Scales.UNIFORM, room_below=dips.ROOM_BELOW, approximation=partial(dips.as_computed, curve))
        case ops.Conv() if runs_on_cpu(node):
            return Rule(Scales.UNIFORM, single_multiplier=True)
    return Rule(Scales.FREE)
