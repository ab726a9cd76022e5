"""Whole-process time and peak memory of `edgednn convert` for one target, beside that target's peer.

python -m tools.bench_convert [--corpus FOLDER] [MODEL ...]

Everything runs on one thread with the same calibration set. nncase's time includes the TensorFlow export that it needs.
Peak memory comes from getrusage, so this needs Linux.
"""

import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tools import benchmarking
from tools.bench_accuracy import SOURCES
from tools.benchmarking import Finished, Nncase, run_process, tflite_converter

HEADINGS = ("Model", "tflite s", "TFLiteConverter s", "Faster", "k210 s", "nncase s", "Faster")
MEMORY_HEADINGS = ("tflite MB", "k210 MB", "TFLiteConverter MB", "Share")


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(*steps: Callable[[], Finished]) -> Cost | None:
    """None if a step fails. A process remembers only its largest child, so each measurement gets a new parent."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(_run, steps).result()


def _run(steps: tuple[Callable[[], Finished], ...]) -> Cost | None:
    try:
        seconds = sum(step().seconds for step in steps)
    except SystemExit:
        return None
    return Cost(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)


def measure(corpus: Path, file: str, nncase: Nncase, folder: Path) -> tuple[str, ...]:
    dataset, preprocessing = SOURCES[file]
    model, data = corpus / file, corpus / f"data/{dataset}_calib.npz"
    samples, exported = folder / "samples.npy", folder / "peer.tflite"
    np.save(samples, preprocessing.apply(np.load(data)["x"]) if preprocessing else np.load(data)["x"])

    convert = partial(run_process, sys.executable, "-m", "edgednn", "convert", model, "--data", data, "-o", folder)
    # Only a first run reads the program's files from the disk and compiles them, so neither side's counts.
    tflite_converter(model, exported)
    convert()
    ours, theirs = (
        cost(partial(convert, "--target", "tflite")),
        cost(partial(tflite_converter, model, exported, samples)),
    )
    ours_k210 = cost(partial(convert, "--target", "k210"))
    compile_kmodel = partial(nncase.compile, exported, samples, folder / "peer.kmodel")
    theirs_k210 = cost(partial(tflite_converter, model, exported), compile_kmodel)
    if not (ours and ours_k210 and theirs):
        sys.exit(f"{model.name} did not convert")

    def times(mine: Cost, peer: Cost | None) -> tuple[str, str, str]:
        compared = (f"{peer.seconds:.1f}", f"{peer.seconds / mine.seconds:.1f}x") if peer else ("refused", "-")
        return f"{mine.seconds:.2f}", *compared

    memory = (f"{measured.megabytes:.0f}" for measured in (ours, ours_k210, theirs))
    share = max(ours.megabytes, ours_k210.megabytes) / theirs.megabytes
    return model.stem, *times(ours, theirs), *times(ours_k210, theirs_k210), *memory, f"{share:.0%}"


def main() -> None:
    parser = benchmarking.parser(__doc__)
    parser.add_argument("models", nargs="*", help="names such as resnet8; by default every Keras model")
    options = parser.parse_args()
    files = [file for file in SOURCES if file.startswith("keras/")]
    files = [file for file in files if not options.models or Path(file).stem in options.models]
    nncase = Nncase(options.python310)
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(options.corpus, file, nncase, Path(folder)) for file in files]
    print(benchmarking.table(HEADINGS + MEMORY_HEADINGS, rows))


if __name__ == "__main__":
    main()
