"""Trains the recipes in models/, and scores each compiled kmodel on data that training never saw.

    python -m tools.bench_training [digits] [detector] [finetuning] [-o FOLDER]

All three take about a quarter of an hour on two cores.
"""

import runpy
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgednn.training import train
from tools.benchmarking import parser, table

MODELS = Path(__file__).resolve().parents[1] / "models"
HEADER = ("run", "trained on", "tested on", "float", "kmodel", "tflite", "kmodel KiB", "CPU s", "wall s", "diagnosis")
SEEDS = (0, 1, 2)
Row = tuple[object, ...]


def measure(title: str, source: Path, output: Path, **settings: Any) -> Row:
    cpu, wall = time.process_time(), time.perf_counter()
    trained = train(source, output, force=True, **settings)
    seconds = round(time.process_time() - cpu), round(time.perf_counter() - wall)
    result = trained.verification
    scores = [
        f"mAP {score.mean_average_precision:.3f}" if score.top1 is None else f"{score.top1:.1f}%"
        for score in (result.float_scores, *(file.scores for file in result.files))
    ]
    size = f"{trained.build.files[0].file_bytes / 1024:.1f}"
    faults = ", ".join(diagnosis.fault for diagnosis in trained.diagnoses) or "none"
    return title, "{} + {}".format(*trained.plan.samples), result.samples, *scores, size, *seconds, faults


def digits(corpus: Path, output: Path) -> Iterator[Row]:
    runpy.run_path(str(MODELS / "make_data.py"))["write_digits"](output)
    yield measure("digit CNN", MODELS / "digits", output, data=output / "mnist.npz")
    yield measure("784-520-320-240-120-10", MODELS / "digits_mlp", output, data=output / "mnist.npz")


def detector(corpus: Path, output: Path) -> Iterator[Row]:
    yield measure("blood cell detector", MODELS / "blood_cells", output, data=corpus / "data" / "bccd")


def finetuning(corpus: Path, output: Path) -> Iterator[Row]:
    """Photos with and without a person. The test split is small, so each seed draws another."""
    photos = output / "photos"
    for part in ("calib", "test"):
        with np.load(corpus / "data" / f"vww_{part}.npz") as stored:
            for number, (pixels, label) in enumerate(zip(stored["x"], stored["y"], strict=True)):
                folder = photos / ("person" if label else "no person")
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / f"{part}_{number}.png")
    # The same ImageNet weights that Keras would download.
    base = {"model": str(corpus.resolve() / "keras" / "mbnet128_0.25.h5")}
    for seed in SEEDS:
        yield measure(f"photos, fine-tuned, seed {seed}", MODELS / "photos", output, data=photos, base=base, seed=seed)
        yield measure(f"photos, from scratch, seed {seed}", photos, output, name="scratch", seed=seed)


def main() -> None:
    benchmarks = {benchmark.__name__: benchmark for benchmark in (digits, detector, finetuning)}
    options = parser(__doc__)
    options.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}; by default all")
    options.add_argument("-o", "--output", type=Path, help="keep the trained models here")
    arguments = options.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        options.error(f"there is no benchmark {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as scratch:
        output = arguments.output or Path(scratch)
        output.mkdir(parents=True, exist_ok=True)
        print(table(HEADER, ()), end="")
        for name in arguments.names or benchmarks:
            for row in benchmarks[name](arguments.corpus, output):
                print(table(HEADER, [row]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
