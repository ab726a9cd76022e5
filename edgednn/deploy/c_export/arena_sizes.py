"""The arena sizes that the header states."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from firmware_sim.formats.tflite import Model, Operator
from firmware_sim.micro.arena import arena
from firmware_sim.micro.persistent import persistent_bytes, planning_bytes
from firmware_sim.micro.program import is_supported
from firmware_sim.micro.runtimes import Kernels, Runtime
from firmware_sim.micro.scratch import UNKNOWN, Scratch, reference

# The header's arena also serves a test on a PC, and the runtime's records change a little between releases.
_POINTER_BYTES = 8
_MARGIN = 1.1
_STEP = 256
# An allowance for the records of a kernel that the simulator does not know. An LSTM's are among the largest.
_UNKNOWN_STATE = 1024
# Besides custom operators, the reference kernels of these may ask for scratch.
_BORROWERS = (
    "ADD_N CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SVDF TRANSPOSE_CONV "
    "UNIDIRECTIONAL_SEQUENCE_LSTM MIRROR_PAD"
)


class ArenaSizes(NamedTuple):
    # With the reference kernels' scratch.
    activations: int
    # Enough wherever `by_chip` does not apply.
    otherwise: int
    by_chip: dict[Kernels, int]


def arena_sizes(graphs: Sequence[Model], runtime: Runtime, simulated: bool) -> ArenaSizes:
    graphs = graphs if simulated else [_with_unknowns_marked(graph) for graph in graphs]
    needs = {
        kernels: sum(_bytes(graph, kernels.scratch) for graph in graphs)
        for kernels in runtime.kernels + runtime.hungrier
    }
    plain = sum(_bytes(graph, reference) for graph in graphs)
    otherwise = max(size for kernels, size in needs.items() if kernels in runtime.kernels or not kernels.chips)
    by_chip = {kernels: max(size, plain) for kernels, size in needs.items() if kernels.chips and runtime.hungrier}
    return ArenaSizes(
        arena(graphs[0]).head, otherwise, {kernels: size for kernels, size in by_chip.items() if size != otherwise}
    )


def _bytes(graph: Model, scratch: Scratch) -> int:
    planned = arena(graph, scratch=scratch)
    start_up = planning_bytes(graph, len(planned.buffers), _POINTER_BYTES)
    records = persistent_bytes(graph, _POINTER_BYTES) + sum(
        tensor.nbytes for tensor in graph.tensors if tensor.variable
    )
    records += sum(_UNKNOWN_STATE for operator in graph.operators if operator.kind in (UNKNOWN, ""))
    needed = max(planned.head, start_up * _MARGIN) + records * _MARGIN
    return (math.ceil(needed / _STEP) + 1) * _STEP


def _with_unknowns_marked(graph: Model) -> Model:
    """An operator that the simulator refuses becomes UNKNOWN if it may need scratch, and else has no kind."""

    def marked(operator: Operator) -> Operator:
        if is_supported(graph, operator):
            return operator
        # Vela states the NPU's working memory as tensors.
        custom = operator.kind.startswith("CUSTOM:") and operator.kind != "CUSTOM:ethos-u"
        return replace(operator, kind=UNKNOWN if custom or operator.kind in _BORROWERS.split() else "")

    return replace(graph, operators=tuple(map(marked, graph.operators)))
