"""The kmodel v4 runtime as MaixPy's library has it, bugs included.

Instruction counts are those of that library under emulation, plus an allowance for C library calls.
"""

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats.kpu import Map
from firmware_sim.k210 import steps
from firmware_sim.k210.memory import FLOAT, Flat, Memory, Region
from firmware_sim.k210.program import K210Program, translate
from firmware_sim.k210.v4 import elementwise, movement, products, reductions  # noqa: F401 (they register their nodes)
from firmware_sim.k210.v4.operands import layer_of, mapped, tensor, whole


def program(model: v4.KModel) -> K210Program:
    if not model.inputs or model.inputs[0].memory is v4.Memory.CONSTANT:
        raise FirmwareError("the model has no input in main memory or KPU RAM, so the firmware refuses to run it")
    source, shape = model.inputs[0], model.input_shapes[0]
    target: Region
    if source.memory is v4.Memory.KPU:
        if shape[0] != 1:
            raise FirmwareError(f"an input in KPU RAM has to be one image, not {shape[0]}")
        target = mapped(source, Map(*shape[1:]))
    else:
        target = whole(source)
        if tensor(source, shape) != target:
            raise FirmwareError(f"the input has {source.size:,} bytes, which does not suit its shape {shape}")
    setup = [steps.entry(target), steps.constant(Flat(Memory.CONSTANT, 0, len(model.constants)), model.constants)]
    layers, outputs = translate(model.layers, layer_of), [whole(output) for output in model.outputs]
    sample = shape[1:] if shape[0] == 1 else shape
    return K210Program(setup, sample, layers, outputs, FLOAT, model.main_memory, model.constants)
