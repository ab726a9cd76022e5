"""LSTM, GRU and RNN."""

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose
from edgednn.graph.activations import RELU, SIGMOID, TANH, Activation
from edgednn.graph.layout import View
from edgednn.graph.recurrence import Apply, Cell, GruCell, LstmCell, split_gates, unroll
from edgednn.readers.dataflow.call import Call, Value
from edgednn.readers.dataflow.layers import finite
from edgednn.readers.dataflow.sequences import applying, require_plain, sequence_of

_ACTIVATIONS: dict[str, Activation] = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}
# Where the file has each of the cell's gates, and its usual activations.
_KINDS = {
    "LSTM": ((0, 2, 3, 1), ["sigmoid", "tanh", "tanh"]),
    "GRU": ((0, 1, 2), ["sigmoid", "tanh"]),
    "RNN": ((0,), ["tanh"]),
}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(call: Call, direction: int, usual: list[str]) -> list[Apply]:
    given = [str(name).lower() for name in call.options.get("activations", ())]
    names = given[direction * len(usual) :][: len(usual)] if given else usual
    if not _ACTIVATIONS.keys() >= set(names) or len(set(names[1:])) > 1:
        raise Refusal(
            f"{call.step.operator} with the activations {names!r:.80} is not supported",
            "Use Sigmoid, Tanh or Relu, and the same one for an LSTM's candidate and output.",
        )
    return [applying(_ACTIVATIONS[name], call.name) for name in names]


def _cell(call: Call, direction: int) -> Cell:
    order, usual = _KINDS[call.step.operator]
    kernel, recurrent = (finite(call.constant(index)[direction].T) for index in (1, 2))
    biases = finite(call.constant(3)[direction] if call.has(3) else np.zeros(kernel.shape[1]))
    stored = split_gates(len(order), kernel, recurrent, biases)
    gates, functions = [stored[index] for index in order], _activations(call, direction, usual)
    if call.step.operator == "LSTM":
        return LstmCell(call.name, gates, functions[1], functions[0])
    if call.step.operator == "GRU":
        return GruCell(call.name, gates, functions[1], functions[0], bool(call.options.get("linear_before_reset")))
    return Cell(call.name, gates, functions[0])


def recurrent(call: Call) -> list[Value]:
    """Returns the outputs of all steps, and each final state."""
    require_plain(call, states=(5, 6), extras={"peepholes": [7]})
    for option in ("clip", "input_forget"):
        if call.options.get(option):
            raise Refusal(f"{call.step.operator} with {option} is not supported", "Build the layer without that.")
    time_major = not call.options.get("layout")
    x = sequence_of(call, time_major)
    steps, directions = x.shape[0], _BACKWARDS[call.options.get("direction", "forward")]
    if call.has(4) and (isinstance(lengths := call.value(4), View) or (lengths != steps).any()):
        raise Refusal("its sequence_lens differ from the window's length", "Export it without packed sequences.")
    runs = [unroll(_cell(call, index), x, backwards) for index, backwards in enumerate(directions)]

    def joined(parts: tuple[Node, ...], *leading: int) -> View:
        return View.of(compose.concat(parts, call.name, 1), (*leading, parts[0].shape[1]))

    count = len(directions)
    outer, inner = ((steps, count, 1), (count, 1)) if time_major else ((1, steps, count), (1, count))
    outputs = joined(tuple(compose.concat(rows, call.name, 0) for rows, _ in runs), *outer)
    return [outputs, *(joined(parts, *inner) for parts in zip(*(state for _, state in runs), strict=True))]
