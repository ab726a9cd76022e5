"""The input tensor of an image model.

Its bytes are always pixel - 128. Its declared scale and zero point describe the source model's own input, so that
preprocessing as in training and then quantizing with them gives those same bytes. The first layers absorb the
difference from the graph's view of the image, except that "same" padding always fills with the declared zero point.
"""

from edgednn.graph import Graph, Node, ops
from edgednn.targets.micro.operators import LOWEST
from edgednn.targets.micro.padding import padding_mode, written_window
from edgednn.targets.micro.scales import JOINS, keeps_codes
from firmware_sim.formats.tflite import Quantization


def declaration(scale: float, shift: float, padding: int) -> Quantization | None:
    """For a model whose input is pixel * scale + shift, if int8 can say it.

    Between two pixel values, as with -1 to 1, the zero point is the one that the first layer's `padding` needs.
    """
    if scale <= 0:
        return None
    zero = padding if abs(padding + shift / scale) < 0.501 else round(-shift / scale)
    return Quantization.of(scale, zero + LOWEST) if 0 <= zero <= 255 else None


def redeclarable(graph: Graph, moves_zero_point: bool) -> list[Node]:
    """The input and what is only moved from it, if all their readers can take another scale and zero point."""
    found = [graph.input]
    for node in found:
        if node in graph.outputs:
            return []
        for reader in graph.readers[node]:
            if keeps_codes(reader) and not isinstance(reader.op, JOINS):
                found.append(reader)
            elif not isinstance(reader.op, ops.Weighted) or (moves_zero_point and _pads_itself(reader)):
                return []
    return found


def _pads_itself(node: Node) -> bool:
    x = node.inputs[0].shape
    return isinstance(node.op, ops.Conv) and padding_mode(written_window(node.op, x), x) == "SAME"
