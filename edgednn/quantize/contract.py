"""What a target asks of the quantizer, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from edgednn.graph import Graph, Node, QuantParams
from edgednn.graph.activations import LINEAR, Clip
from firmware_sim.kernels import Array


class Scales(Enum):
    """How the scales of a node's result may be chosen."""

    # Not quantized: the result stays float32, and so do the node's weights.
    FLOAT = auto()
    # Any scale per channel. The quantizer still keeps to one scale where the node's activation needs that: only
    # linear, ReLU and leaky ReLU commute with scaling, and Clip(0, high) where no code exceeds high.
    FREE = auto()
    # One scale for the whole tensor.
    UNIFORM = auto()
    # The op moves codes as they are: each keeps the scale it had, and all operands share one zero point.
    INHERITED = auto()
    # Channel by channel, the result's and all operands' scales are in the same proportions.
    PROPORTIONAL = auto()
    # Channel by channel, the result's scale is in proportion to the product of its two operands' scales. Only for a
    # result that no other rule binds.
    PRODUCT = auto()


@dataclass(frozen=True)
class Rule:
    """A target's constraints on one node. Whatever is uniform or fixed here binds every node that inherits with it."""

    scales: Scales
    # Each operand has one scale. With INHERITED it is the same for all of them.
    uniform_inputs: bool = False
    # Binding, as `Node.qparams` is on the input. On other nodes `Node.qparams` is kept where the rules allow.
    fixed: QuantParams | None = None
    # All output channels share one multiplier: IntegerWeights.scale / QuantParams.scale is the same for each.
    single_multiplier: bool = False
    # The readers treat all values beyond these bounds alike, so those may saturate.
    matters: Clip = LINEAR
    # The target needs this many times the values' range below zero, for a step of its own.
    room_below: float = 1.0
    # What the target computes in place of a layer's activation, given the result's parameters. Its error is not random,
    # so the next layers' weights and biases have to be fitted to it.
    approximation: Callable[[QuantParams], Callable[[Array], Array]] | None = None


@dataclass(frozen=True, eq=False)
class Calibration:
    # float32 [N, *input shape] in the graph's real units.
    samples: Array
    # The samples only resemble the model's data, so less is concluded from them.
    generated: bool = False


@dataclass(frozen=True, eq=False)
class IntegerWeights:
    """Before the activation, real result = scale[output] * (codes applied to (input code - zero point)) + bias[output].

    The codes are int8 from -127 to 127 in the shape of the op's weights, with the input's scales folded in.
    bias / scale fits 31 bits with room for the sum.
    """

    codes: Array
    scale: Array
    bias: Array


@dataclass(frozen=True, eq=False)
class Quantized:
    graph: Graph
    # Every node but the FLOAT ones.
    qparams_of: Mapping[Node, QuantParams]
    # Every `Weighted` node but the FLOAT ones.
    weights: Mapping[Node, IntegerWeights]
    # The FLOAT `Weighted` nodes: float weights and bias to use in place of the op's, adjusted to the rounded inputs.
    float_weights: Mapping[Node, tuple[Array, Array]]
