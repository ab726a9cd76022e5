"""The checker's rules: the KPU's safe envelope, and the known bugs and limits of the runtimes."""

from collections.abc import Iterator

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from firmware_sim.formats.bodies import ALIGNMENT
from firmware_sim.formats.records import align
from firmware_sim.k210 import steps
from firmware_sim.k210.kpu import KpuLayer
from firmware_sim.k210.memory import Flat, Memory
from firmware_sim.k210.program import Finding, K210Program
from firmware_sim.k210.reading import Parsed
from firmware_sim.k210.v3 import loses_last_byte, quantized_sums, result_type

# MaixPy recurses through consecutive v3 CPU layers, at 896 bytes each on a stack of about 32 KiB.
MAX_CPU_LAYERS_IN_A_ROW = 16
MAX_V3_OUTPUT_ELEMENTS = 65535  # after a CPU layer, MaixPy counts them in 16 bits
MAX_V4_OUTPUTS = 16

_ARITHMETIC = {"shr_w", "shr_x", "arg_w", "arg_x", "arg_add"}
_SET_BY_V4 = {"bwsx_base_addr", "active_addr", "para_start_addr", "send_data_out", "int_en"}
_EARLY_V4_ALIGNMENT = kpu.BLOCK_ALIGNMENT._replace(batch_norm=8)


def broken(parsed: Parsed, strict: bool) -> Iterator[Finding]:
    model, program = parsed.file, parsed.program
    for number, output in enumerate(program.outputs):
        if output.dtype != program.maixpy_type:
            yield Finding(None, f"output {number} is {output.dtype}, but MaixPy takes it for {program.maixpy_type}")
    for number, body in enumerate(model.bodies):
        if body.stop % ALIGNMENT:
            yield Finding(number, f"its body ends at offset {body.stop:,}, which is no multiple of {ALIGNMENT}")
    if not model.outputs:
        yield Finding(None, "the model has no output")
    yield from _v3(model, strict) if isinstance(model, v3.KModel) else _v4(model, strict)


def on_any_runtime(parsed: Parsed) -> K210Program:
    """The program, with the bytes undefined on which MaixPy and the SDK disagree."""
    layers = list(parsed.program.layers)
    for number, layer in enumerate(parsed.file.layers):
        if isinstance(layer, v3.Conv) and layer.target is not None:
            size = layer.layer.geometry.output.size
            end = layer.target + size
            spoiled = [(end, align(size, 8) - size, "the SDK's copy to main memory overruns to a multiple of 8 bytes")]
            if loses_last_byte(layer):
                spoiled.append(
                    (end - 1, 1, "MaixPy does not copy the last byte of a map whose width is a multiple of 64")
                )
            extra = [steps.undefined(Flat(Memory.MAIN, start, count), reason) for start, count, reason in spoiled]
            layers[number] = layers[number]._replace(steps=[*layers[number].steps, *extra])
    return parsed.program._replace(layers=layers)


def _v3(model: v3.KModel, strict: bool) -> Iterator[Finding]:
    in_a_row = 0
    for number, layer in enumerate(model.layers):
        in_a_row = 0 if isinstance(layer, v3.Conv) else in_a_row + 1
        if in_a_row == MAX_CPU_LAYERS_IN_A_ROW + 1:
            yield Finding(
                number, f"more than {MAX_CPU_LAYERS_IN_A_ROW} CPU layers in a row may overflow MaixPy's stack"
            )
        yield from (Finding(number, problem) for problem in _v3_layer(model, number, strict))
    last = model.layers[-1]
    dtype = result_type(last)
    for number, output in enumerate(model.outputs):
        if not isinstance(last, v3.Conv) and output.size // dtype.itemsize > MAX_V3_OUTPUT_ELEMENTS:
            yield Finding(None, f"output {number} has more than the {MAX_V3_OUTPUT_ELEMENTS:,} values MaixPy can count")


def _v3_layer(model: v3.KModel, number: int, strict: bool) -> Iterator[str]:
    match layer := model.layers[number]:
        case v3.Conv():
            yield from _kpu(layer.layer, model.bodies[number], set(), kpu.BLOCK_ALIGNMENT)
            if layer.target is not None and layer.target % 8:
                yield f"it writes to main memory at {layer.target:,}; the SDK's DMA needs a multiple of 8"
            if (
                layer.target is not None
                and layer.target + align(layer.layer.geometry.output.size, 8) > model.main_memory
            ):
                yield "its result, which the SDK rounds up to 8 bytes, ends beyond main memory"
        case v3.QuantizedFlatten():
            yield "only MaixPy executes layer type 21; the SDK and CanMV stop"
        case v3.FullyConnected() | v3.AveragePool() if strict and layer.activation:
            yield "MaixPy ignores its activation"
        case v3.ResizeNearest() if strict and layer.align_corners:
            yield "the firmware ignores align_corners"
        case v3.QuantizedAdd() if strict and layer.output_rescale.shift and quantized_sums(layer).min() < 0:
            yield "its sum can be negative, which the firmware rounds wrongly"


def _v4(model: v4.KModel, strict: bool) -> Iterator[Finding]:
    if len(model.inputs) > 1:
        yield Finding(None, f"the model has {len(model.inputs)} inputs, and the firmware fills only the first")
    if len(model.outputs) > MAX_V4_OUTPUTS:
        yield Finding(None, f"the model has {len(model.outputs)} outputs, and MaixPy takes {MAX_V4_OUTPUTS}")
    if len(model.constants) % ALIGNMENT:
        yield Finding(None, f"the size of the constant pool is no multiple of {ALIGNMENT}")
    for number, node in enumerate(model.layers):
        yield from (Finding(number, problem) for problem in _v4_node(node, model.bodies[number], strict))


def _v4_node(node: v4.Node, body: range, strict: bool) -> Iterator[str]:
    target = getattr(node, "target", None)
    if target and target.memory is v4.Memory.CONSTANT:
        yield "it writes to the constant pool, so one run changes the next"
    match node:
        case v4.KpuConv2D():
            yield from _kpu(node.layer, body, _SET_BY_V4, kpu.BLOCK_ALIGNMENT if strict else _EARLY_V4_ALIGNMENT)
        case v4.MemoryCopy() if node.source.size % 4:
            yield f"the firmware does not copy the last {node.source.size % 4} bytes"
        case v4.CpuQuantizedConv2D() | v4.CpuQuantizedDepthwiseConv2D() if node.weights.size % 4:
            yield "its bias is misaligned, as the number of weights is no multiple of 4"
        case v4.Conv2DTranspose() if strict and node.bias.any():
            yield "the firmware never adds its bias"
        case v4.StridedSlice() if strict and any(node.masks):
            yield "the firmware ignores its masks"
        case v4.ResizeImage() if strict and node.nearest and node.align_corners:
            yield "the firmware ignores align_corners"


def _kpu(layer: kpu.Layer, body: range, free: set[str], alignment: kpu.Offsets) -> Iterator[str]:
    registers, geometry = layer.registers, layer.geometry
    yield from geometry.problems()
    expected = kpu.Registers.derive(geometry, registers.image_src_addr, registers.image_dst_addr, registers.pad_value)
    for name, value, wanted in zip(registers._fields, registers, expected, strict=True):
        if value != wanted and name not in _ARITHMETIC | free:
            yield (
                "a register bit outside every field is set"
                if name == "stray_bits"
                else f"{name} is {value}, not {wanted}"
            )
    for name, offset, multiple in zip(kpu.Offsets._fields, layer.offsets or (), alignment, strict=True):
        if offset % multiple or offset not in body:
            yield f"the {name} block at offset {offset:,} has to lie in the layer's body, on a multiple of {multiple}"
    yield from _kpu_arithmetic(layer)


def _kpu_arithmetic(layer: kpu.Layer) -> Iterator[str]:
    registers, table, unit = layer.registers, layer.activation, KpuLayer(layer)
    values = unit.output_stage.normalize(np.stack(unit.sum_range))
    for holds, problem in [
        (0 <= -registers.arg_w <= 255 << registers.shr_w, "the input zero point lies outside 0 to 255"),
        (
            0 <= -registers.arg_x <= np.iinfo(layer.weights.dtype).max << registers.shr_x,
            "the weight zero point lies outside the range of the weights",
        ),
        (np.abs(values).max() < kpu.VALUE_LIMIT, "the batch norm's result can overflow its 36 bits"),
        (
            (table.x_start[0], table.y_mul[0], table.shift[0], table.bias[0]) == (-kpu.VALUE_LIMIT, 0, 0, 0),
            "activation segment 0 has to start at -2**35 and give 0",
        ),
        ((np.diff(table.x_start) >= 0).all(), "the activation's segments are not in ascending order"),
        (table.y_mul.min() >= 0, "an activation slope is negative"),
        (table.shift.max() <= kpu.MAX_ACTIVATION_SHIFT, f"an activation shift is above {kpu.MAX_ACTIVATION_SHIFT}"),
    ]:
        if not holds:
            yield problem
