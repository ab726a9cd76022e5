"""Trains on the corpus's recordings with no recipe, and runs the stand-alone C on an emulated Cortex-M4.

    python -m tools.bench_signals [-o FOLDER]

With -o, the models that are in that folder already are measured again without training.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import edgednn
from edgednn.inference.model import CompiledModel
from edgednn.training.job import prepare_job
from firmware_sim.kernels import Array
from tests.support.c_programs import CortexM
from tools.benchmarking import parser, table

RUNS = (("spoken_digits", "classify"), ("fan", "classify"), ("gestures", "classify"), ("fan", "anomaly"))
HEADER = (
    *("data", "task", "tested on", "float", "kmodel", "tflite", "kmodel KiB", "tflite KiB", "training CPU s"),
    *("C agrees", "M4 instructions a window", "a second of stream"),
)


def on_cortex_m4(model: CompiledModel, source: Path, samples: Array) -> tuple[str, ...]:
    """Without an FPU, which is the slower case."""
    chip, windowing = CortexM(source), model.input.windowing
    assert windowing
    counts = (samples * 2**15).astype(np.int16) if windowing.is_sound else samples
    address, encoding, output = chip.scratch, model.layout.outputs[0], model.outputs[0]

    def run(window: Array) -> Array:
        chip.cpu.mem_write(address, window.tobytes())
        chip.call("set_samples", address)
        chip.call("run")
        codes = np.frombuffer(chip.cpu.mem_read(chip.call("output"), output.size), np.int8)
        return (codes - np.array(encoding.zero_point)) * encoding.scale

    def listen() -> None:
        chip.call("listen", address, windowing.stride)

    meter = output.meter(centred=False)
    meter.add(model.run(samples)[0], np.array([run(window) for window in counts], np.float32))
    window = chip.profile(counts[:0], action=lambda: run(counts[0])).instructions.total()
    listen()
    stride = chip.profile(counts[:0], action=listen).instructions.total()
    second = f"{stride * windowing.rate / windowing.stride / 1e6:.2f} M" if windowing.rate else ""
    return f"{meter.result().agreement:.1f}%", f"{window / 1e6:.2f} M", second


def measure(data: Path, task: str, folder: Path) -> tuple[object, ...]:
    seconds = ""
    if not folder.exists():
        start = time.process_time()
        edgednn.train(data, folder, task=task)
        seconds = f"{time.process_time() - start:.0f}"
    test = prepare_job({"task": task}, data, Path()).split.test
    result = edgednn.verify(folder, test.dataset, native=False, streams=False)
    scores = [result.float_scores, *(file.scores for file in result.files)]
    figures = (f"{each.top1:.1f}%" + (f", AUC {each.auc:.3f}" if each.auc else "") for each in scores)
    sizes = (f"{file.path.stat().st_size / 1024:.1f}" for file in result.files)
    source = edgednn.export(folder, folder, "model", standalone=True).source
    costs = on_cortex_m4(edgednn.load(folder, "tflite"), source, test.samples)
    return data.name, task, result.samples, *figures, *sizes, seconds, *costs


def main() -> None:
    options = parser(__doc__)
    options.add_argument("-o", "--output", type=Path)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = arguments.output or Path(scratch)
        rows = (measure(arguments.corpus / "data" / name, task, output / f"{name}_{task}") for name, task in RUNS)
        print(table(HEADER, rows))


if __name__ == "__main__":
    main()
