"""TensorFlow Lite Micro: a standard, fully int8 .tflite with an offline memory plan."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgednn.inputs.base import Feed
from edgednn.manifest import Layout
from edgednn.options import Options
from edgednn.outputs.base import Ending, Output, Tensor
from edgednn.targets.base import Compiled, Section, Signature, Target
from firmware_sim import FirmwareError
from firmware_sim.formats import files, tflite
from firmware_sim.model import Model, Port

if TYPE_CHECKING:
    from edgednn.graph import Graph
    from edgednn.targets.costs import Costs
    from edgednn.targets.verdict import Verdict

MEGAHERTZ = 100
_ENDINGS: dict[str, Ending] = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


class MicroTarget(Target):
    name, title, suffix, command = "tflite", "TFLite Micro", ".tflite", "export"
    device_options = ("ram", "flash")
    format_options = ("runtime",)
    clock = f"as stand-alone C on a {MEGAHERTZ} MHz Cortex-M4"
    is_source = True

    def compile(self, feed: Feed, outputs: tuple[Output, ...], options: Options) -> Compiled:
        from edgednn.targets.micro.compiler import compile_tflite

        return compile_tflite(feed, outputs, options)

    def verdict(self, data: bytes, model: Signature, options: Options) -> "Verdict":
        from edgednn.targets.micro.arena_fit import tflite_verdict

        return tflite_verdict(data, options.ram, options.flash, options.runtime, model)

    def costs(self, data: bytes, model: Signature, layout: Layout | None, source: "Graph | None") -> "Costs":
        from edgednn.targets.micro.costs import tflite_costs

        return tflite_costs(data, model, layout, source)

    def unpack(self, path: Path, content: bytes) -> bytes | None:
        return content if files.is_tflite(content) or path.suffix.lower() == self.suffix else None

    def tensors(self, firmware: Model, data: bytes) -> list[Tensor]:
        model, endings = tflite.loads(data), dict[int, Ending | None]()
        for operator in model.operators:
            passes_on = operator.kind in ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")
            endings[operator.outputs[0]] = endings.get(operator.inputs[0]) if passes_on else _ENDINGS.get(operator.kind)
        results = zip(model.outputs, firmware.outputs, strict=True)
        return [Tensor(model.tensors[number].name, port.shape or (1,), endings.get(number)) for number, port in results]

    def first_bytes(self, firmware: Model, data: bytes) -> Port:
        model = tflite.loads(data)
        readers = [operator for operator in model.operators if model.inputs[0] in operator.inputs]
        if firmware.input.dtype.kind != "f" or [operator.kind for operator in readers] != ["QUANTIZE"]:
            return firmware.input
        codes = model.tensors[readers[0].outputs[0]]
        return replace(firmware.input, dtype=np.dtype(codes.type), scale=codes.scale, zero_point=codes.zero_point)

    def packaging(self, path: Path, data: bytes) -> Iterator[str]:
        from edgednn.targets.micro.runtime_choice import hazards, runtime_of

        if path.suffix.lower() in files.KMODEL_SUFFIXES:
            yield f"{path.name} is a .tflite under another name, so a K210 gives load error 2002. Convert it first."
        model = tflite.loads(data)
        if is_quantized(model):
            yield from hazards(model, runtime_of(model))

    def objection(self, path: Path, data: bytes) -> str | None:
        if not is_quantized(tflite.loads(data)):
            return f"{path.name} computes in float; this is the int8 file that convert writes."
        try:
            self.load(data)
        except FirmwareError as error:
            return f"This is the file that convert would write, not {path.name}. {error}"
        return None

    def support(self) -> tuple[Section, ...]:
        from edgednn.targets.micro.support import tables

        return tables(self.name, self.title)


def is_quantized(model: tflite.Model) -> bool:
    return any(tensor.quantization and tensor.data is None for tensor in model.tensors)


MICRO = MicroTarget()
