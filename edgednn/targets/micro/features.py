"""What becomes of a normalisation that a model of features starts with.

An int8 input has one scale. That serves features of like size, and the normalisation then folds into the first layer.
A temperature beside a pressure would be rounded to a constant, so there the file takes the normalised features.
"""

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.folding import absorb_affine, reshaped_constants
from edgednn.graph.ops import Affine, Reshape, Weighted
from edgednn.graph.rewrite import apply_rewrites, instead, rewrite, substitute, towards
from edgednn.manifest import Encoding

# How far features are taken to stray from their mean, in standard deviations.
_REACH = 4
# Without recorded moments: between what standardising gives, and what scaling onto 0 to 1 does.
_ASSUMED_STD = 0.5
# One shared scale may cost the finest feature two of its eight bits.
_TOLERATED_COARSENING = 4


def settle_normalisation(graph: Graph) -> tuple[Graph, Node | None]:
    """The graph, and the `Affine` on its input that is left to the caller, if there is one."""
    if graph.input.qparams:
        return graph, None
    node = graph.input
    while graph.uses(node) == len(graph.readers[node]) == 1:
        (node,) = graph.readers[node]
        if not isinstance(node.op, Reshape):
            break
    if isinstance(node.op, Affine) and (affine := _per_feature(node, graph.input)) and _would_collapse(affine):
        entry = towards(node, affine, graph.input)
        value = entry if entry.shape == node.shape else instead(node, Reshape(node.shape), entry)
        return substitute(graph, node, value), entry
    return apply_rewrites(graph, [rewrite(Weighted)(absorb_affine)]), None


def _per_feature(node: Node, features: Node) -> Affine | None:
    constants = reshaped_constants(node, features.shape)
    if constants is None or not constants[0].all():
        return None
    return Affine(*constants, node.op_as(Affine).moments if node.shape[-1] == features.shape[-1] else None)


def _would_collapse(affine: Affine) -> bool:
    """Undoing the normalisation tells where the raw features lie, and so what one int8 range would have to span."""
    mean, std = (affine.moments.mean, affine.moments.std) if affine.moments else (0.0, _ASSUMED_STD)
    centre, reach = (mean - affine.shift) / affine.scale, _REACH * std / np.abs(affine.scale)
    shared_span = max((centre + reach).max(), 0) - min((centre - reach).min(), 0)
    return bool(shared_span > _TOLERATED_COARSENING * 2 * reach[reach > 0].min(initial=np.inf))


def raw_encoding(affine: Affine, scale: float, zero_point: int) -> Encoding:
    """raw * gain + shift = scale * (stored - zero_point), solved for raw."""
    gain, shift = affine.scale.astype(float), affine.shift.astype(float)
    return Encoding(tuple((scale / gain).tolist()), tuple((zero_point + shift / scale).tolist()))
