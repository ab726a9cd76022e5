"""LSTM, GRU and SimpleRNN, on their own or in both directions."""

from collections.abc import Callable

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose
from edgednn.graph.recurrence import Cell, GruCell, LstmCell, split_gates, unroll
from edgednn.readers.hints import WITH_ZERO_STATE
from edgednn.readers.keras.activations import activation
from edgednn.readers.keras.layer import KerasLayer

GATES = {"LSTM": 4, "GRU": 3, "SimpleRNN": 1}

_MERGES: dict[str, compose.Operation] = {"sum": "add", "ave": "add", "mul": "multiply"}


def _cell(layer: KerasLayer) -> Cell:
    layer.choice("stateful", [False], "Build it with stateful=False, over a window that holds all that it needs.")
    layer.choice("time_major", [False])
    # These concern training, speed, or masks, which are refused where they arise.
    layer.ignore("dropout", "recurrent_dropout", "seed", "unit_forget_bias", "zero_output_for_mask")
    layer.ignore("implementation", "unroll", "use_cudnn")
    count = GATES[layer.kind]
    arrays = layer.weights("kernel", "recurrent_kernel", *["bias"] * layer.flag("use_bias", True))
    if (units := layer.integer("units")) != len(arrays["recurrent_kernel"]):
        raise Refusal(f"its weights do not match its {units} units", "Save the model again.")
    biases = arrays.get("bias", np.zeros(count * units, np.float32))
    common = layer.name, split_gates(count, arrays["kernel"], arrays["recurrent_kernel"], biases), activation(layer)
    if layer.kind == "SimpleRNN":
        return Cell(*common)
    squash = activation(layer, "recurrent_activation")
    return LstmCell(*common, squash) if layer.kind == "LSTM" else GruCell(*common, squash, layer.flag("reset_after"))


def recurrent(layer: KerasLayer, flipped: bool = False) -> Callable[..., list[Node]]:
    """Keras returns a sequence in the order in which it was computed; `flipped` reverses that."""
    cell = _cell(layer)
    backwards, all_steps, with_state = map(layer.flag, ("go_backwards", "return_sequences", "return_state"))

    def apply(x: Node, *initial_state: Node) -> list[Node]:
        if initial_state:
            raise Refusal("it is given an initial state", WITH_ZERO_STATE)
        rows, state = unroll(cell, x, backwards)
        final = [compose.reshape(part, layer.name, [-1]) for part in state]
        output = compose.concat(rows[::-1] if backwards != flipped else rows, layer.name, 0) if all_steps else final[0]
        return [output, *final * with_state]

    return apply


def _direction(layer: KerasLayer, backward: bool) -> Callable[..., list[Node]]:
    entry, own = layer.get("layer"), layer.get("backward_layer")
    if backward:
        opposite = entry["config"] | {"go_backwards": not entry["config"].get("go_backwards")}
        entry = own or entry | {"config": opposite}
    kind = entry["class_name"]
    if kind not in GATES or not entry.get("module", "keras").startswith(("keras", "tf_keras")):
        raise Refusal(f"Bidirectional around {kind!r:.80} is not supported", f"Use Keras's own {', '.join(GATES)}.")
    arrays = list(layer.stored.items())
    forward = 2 + bool(layer.get("layer")["config"].get("use_bias", True))
    stored = dict(arrays[forward:] if backward else arrays[:forward])
    inner = KerasLayer(kind, layer.name, entry["config"], layer.keras_major, layer.old_backend, stored)
    inner.require_float()
    apply = recurrent(inner, flipped=backward)
    inner.finish()
    return apply


def bidirectional(layer: KerasLayer) -> Callable[..., list[Node]]:
    directions = _direction(layer, backward=False), _direction(layer, backward=True)
    mode = layer.choice("merge_mode", ["concat", *_MERGES])

    def apply(*inputs: Node) -> list[Node]:
        (forward, *first), (backward, *second) = (direction(*inputs) for direction in directions)
        if layer.config.get("merge_mode", mode) is None:
            return [forward, backward, *first, *second]
        if mode == "concat":
            merged = compose.concat((forward, backward), layer.name, len(forward.shape) - 1)
        else:
            merged = compose.arithmetic(_MERGES[mode], forward, backward, layer.name)
        return [compose.affine(merged, layer.name, 0.5) if mode == "ave" else merged, *first, *second]

    return apply
