"""Runs kmodels through an image's own KPU module, for their outputs and for what they cost its processor."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_sim import k210
from firmware_sim.board.profiles import KIB
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.introspection import introspect
from firmware_sim.emulator.scripts import emulate
from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array
from firmware_sim.maixpy.hardware import Hardware

# What the script needs of the Python heap, and what each value of an input adds, as a list or as an image.
_SCRIPT_BYTES, _VALUE_BYTES = 128 * KIB, {"f": 64, "u": 4}
_SCRIPT = """
import gc, image, time, ustruct

def floats(number, count):
    with open("/sd/%d.in" % number, "rb") as file:
        return list(ustruct.unpack("<%df" % count, file.read()))

def black(channels, height, width):
    frame = image.Image(size=(width, height))
    if channels == 1:
        frame = frame.to_grayscale(True)
    frame.pix_to_ai()
    return frame

def save(number, values):
    with open("/sd/%d.out" % number, "wb") as file:
        for value in values:
            file.write(ustruct.pack("<f", value))

def run(number, sample, sizes, is_v4, saving):
    path = "/sd/%d.kmodel" % number
"""
_RUNS = {
    "Maix": """
    import KPU
    model = KPU.load(path)
    for index in range(len(sizes) if is_v4 else 0):
        KPU.set_outputs(model, index, 1, 1, sizes[index])
    time.ticks_cpu()
    values = KPU.forward(model, sample)
    time.ticks_cpu()
    if saving:
        save(number, values[:])
    KPU.deinit(model)
""",
    "maix": """
    from maix import KPU
    model = KPU()
    model.load_kmodel(path)
    time.ticks_cpu()
    model.run_with_output(sample)
    time.ticks_cpu()
    model.deinit()
""",
}


class ModelRun(NamedTuple):
    instructions: int
    output: Array | None  # the first, as floats


def run_models(image: FirmwareImage, trials: Sequence[tuple[bytes, Array | None]]) -> list[ModelRun]:
    """Each kmodel on its input of floats. With None for that, it gets zeros or a black image, and gives no output.

    CanMV takes only images.
    """
    script, python_heap = _SCRIPT + _RUNS[introspect(image).module], _SCRIPT_BYTES
    with tempfile.TemporaryDirectory() as folder:
        card = Path(folder)
        for number, (data, x) in enumerate(trials):
            model = k210.load(data)
            port, sizes = model.input, [int(np.prod(output.shape)) for output in model.outputs]
            values = np.zeros(port.shape, port.dtype) if x is None else x.astype("<f4")
            (card / f"{number}.kmodel").write_bytes(data)
            (card / f"{number}.in").write_bytes(values.tobytes())
            sample = f"black{port.shape[-3:]}" if values.dtype == np.uint8 else f"floats({number}, {values.size})"
            script += f"gc.collect(); run({number}, {sample}, {sizes}, {model.version == 4}, {x is not None})\n"
            python_heap = max(python_heap, _SCRIPT_BYTES + values.size * _VALUE_BYTES[values.dtype.kind])
        run = emulate(script, Hardware(card=card, python_heap_bytes=python_heap), image, len(trials))
        if len(run.marks) < 2 * len(trials) or run.failed:
            causes = [finding.message for finding in run.findings] or run.console.splitlines()[-1:]
            raise FirmwareError(f"{image.name} could not run the model: {' '.join(causes)}")
        outputs = [None if x is None else np.fromfile(card / f"{n}.out", "<f4") for n, (_, x) in enumerate(trials)]
    return list(map(ModelRun, np.diff(run.marks)[::2].tolist(), outputs))
