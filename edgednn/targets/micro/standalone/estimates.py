"""The instructions and flash that a program takes on a Cortex-M4, compiled by GCC at -O2."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgednn.targets.base import Signature
from edgednn.targets.micro import MEGAHERTZ
from edgednn.targets.micro.standalone import prices
from edgednn.targets.micro.standalone.layers import Layer, Network, Weighted
from edgednn.targets.micro.standalone.planning import Program
from edgednn.targets.micro.standalone.weights import packed
from edgednn.targets.micro.standalone.work import Work, code_work, run_work
from firmware_sim.k210.timing import Milliseconds

# For an instruction: from memory without wait states, to the slowest of the published runs in docs/standalone.md.
_CYCLES = 1.25, 1.5, 1.8
# An allowance for the deepest layer.
_STACK_BYTES = 320
# What is there whatever the layers: the functions of the header, and the shared parts of the kernels.
_FIXED_CODE_BYTES = 3584


class LayerEstimate(NamedTuple):
    instructions: int
    flash_bytes: int


class Estimate(NamedTuple):
    instructions: int
    flash_bytes: int
    ram_bytes: int
    layers: Mapping[Layer, LayerEstimate]

    @property
    def milliseconds(self) -> Milliseconds:
        return milliseconds(self.instructions)


def milliseconds(instructions: int) -> Milliseconds:
    return Milliseconds(*(instructions * cycles / MEGAHERTZ / 1000 for cycles in _CYCLES))


def layer_estimate(layer: Layer, network: Network) -> LayerEstimate:
    constants = (network.tensors[number].data for number in set(layer.inputs))
    if isinstance(layer, Weighted):
        tables = packed(layer).nbytes
    else:
        tables = sum(value.nbytes for value in vars(layer).values() if isinstance(value, np.ndarray))
    data = tables + sum(each.nbytes for each in constants if each is not None)
    code = _priced(code_work(layer), prices.CODE_BYTES)
    return LayerEstimate(_priced(run_work(layer), prices.INSTRUCTIONS), data + code)


def program_estimate(program: Program, model: Signature | None = None) -> Estimate:
    """With the `model`, RAM and flash include the code that makes its input. The instructions never do."""
    layers = {layer: layer_estimate(layer, program.network) for layer in program.network.layers}
    instructions, flash_bytes = map(sum, zip((0, _FIXED_CODE_BYTES), *layers.values(), strict=True))
    input_ram, input_flash = model.input.c_memory(len(model.labels)) if model else (0, 0)
    return Estimate(instructions, flash_bytes + input_flash, program.buffer_bytes + _STACK_BYTES + input_ram, layers)


def _priced(work: Work, unit_prices: Mapping[str, float]) -> int:
    """A unit too rare for the fit to have met has no price."""
    return round(sum(count * unit_prices.get(unit, 0) for unit, count in work.items()))
