"""What the recurrent operators of ONNX and TFLite have in common."""

from collections.abc import Iterable, Mapping

from edgednn.errors import Refusal
from edgednn.graph import Node, compose
from edgednn.graph.activations import Activation
from edgednn.graph.layout import View
from edgednn.graph.recurrence import Apply
from edgednn.readers.dataflow.batch import combining
from edgednn.readers.dataflow.call import Call
from edgednn.readers.hints import WITH_ZERO_STATE


def sequence_of(call: Call, time_major: bool) -> Node:
    """The first operand as (steps, features)."""
    x, time = call.view(), 0 if time_major else 1
    combining(x, [time])
    if x.ndim != 3 or x.shape[1 - time] != 1:
        hint = "Export the model with a batch size of 1."
        raise Refusal(f"needs one sequence for each sample, but gets shape {x.shape}", hint)
    return x.as_node((x.shape[time], x.shape[2]))


def require_plain(call: Call, states: Iterable[int], extras: Mapping[str, Iterable[int]]) -> None:
    """Refuses states other than zero, and the operands of variants, which `extras` has by name."""
    for variant, operands in extras.items():
        if any(map(call.has, operands)):
            raise Refusal(f"{call.step.operator} with {variant} is not supported", "Build the layer without that.")
    if any(isinstance(state, View) or state.any() for state in map(call.value, filter(call.has, states))):
        raise Refusal("its initial state is not zero", WITH_ZERO_STATE)


def applying(activation: Activation, name: str) -> Apply:
    return lambda x: compose.activate(x, name, activation)
