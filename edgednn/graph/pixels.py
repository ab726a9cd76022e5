"""Making a graph take raw camera bytes."""

import numpy as np

from edgednn.graph.core import Graph, Node
from edgednn.graph.folding import channel_constants
from edgednn.graph.ops import Affine, Input, Reshape, Shape, Slice
from edgednn.graph.qparams import QuantParams
from edgednn.graph.rewrite import substitute
from edgednn.graph.simplify import simplify
from firmware_sim.kernels import Array


def feed_pixels(graph: Graph, image: Shape, scale: Array, shift: Array, bgr: bool = False) -> Graph:
    """The simplified graph with an RGB or grey image as its input, whose real value is pixel - zero point.

    The source's own input is pixel * scale + shift, per channel in the source's order. Convolutions pad with the zero
    point, so it is the pixel value that normalisation takes to zero. Where the channels disagree on that value, the
    normalisation stays a layer of its own.
    """
    name = graph.input.name
    scale, shift = (np.broadcast_to(x, image[-1]).astype(np.float32)[:: -1 if bgr else 1] for x in (scale, shift))
    fed = Node(Affine(scale, shift), (Node(Input(image), (), name),), name)
    if bgr:
        fed = Node(Slice.along(image, -1, range(image[-1])[::-1]), (fed,), name)
    graph = simplify(substitute(graph, graph.input, Node(Reshape(graph.input.shape), (fed,), name)))

    zero_point = _pixel_taken_to_zero(graph)
    centred = Node(Input(image), (), f"{name} (pixels)", qparams=QuantParams.uniform(1.0, zero_point, image[-1]))
    pixels = Node(Affine(np.ones((), np.float32), np.asarray(zero_point, np.float32)), (centred,), centred.name)
    return simplify(substitute(graph, graph.input, pixels))


def _pixel_taken_to_zero(graph: Graph) -> int:
    match graph.readers[graph.input]:
        case [Node(op=Affine() as affine)]:
            constants = channel_constants(affine, graph.input.shape)
            if constants and constants[0].all():
                return int(np.clip(np.rint(np.mean(-constants[1] / constants[0])), 0, 255))
    return 0
