"""Every command and Python call on small and large generated inputs, and how cost grows with the work.

python -m tools.bench_commands

Commands are timed as whole processes, with all cores. Peak memory comes from wait4, so this needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import edgednn
from tests.support.onnx_models import Builder
from tools import benchmarking

SIDE, CLASSES, MANY = 32, 4, 10_000
# Layers and their width, for kmodels of about 2 KB and 4 MB.
MODELS = {"2 KB": (1, 4), "4 MB": (8, 256)}
FORMATS = {"v3": "v3/model.kmodel", "v4": "v4/model.kmodel", "tflite": "v3/model.tflite"}
RANGE = "--input-range", "0:1", "--force"
BASELINE = sys.executable, "-c", "import numpy, PIL.Image"
EDGEDNN = sys.executable, "-m", "edgednn"


def network(folder: Path, layers: int, width: int) -> Path:
    """A strided first layer, a pool, then 3x3 layers of one width."""
    model = Builder([1, 3, SIDE, SIDE])
    x = model.Relu(model.Conv("x", model.weights(width, 3, 3, 3), pads=[1] * 4, strides=[2, 2]))
    x = model.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4])
    for _ in range(layers - 1):
        # Close to the identity, so that a deep stack neither explodes nor dies.
        weights = 0.2 * model.weights(width, width, 3, 3)
        weights[:, :, 1, 1] += np.eye(width) - weights.sum(axis=(2, 3))
        x = model.Relu(model.Conv(x, weights, pads=[1] * 4))
    logits = model.Gemm(model.Flatten(model.GlobalAveragePool(x)), model.weights(CLASSES, width), transB=1)
    folder.mkdir()
    return model.save(folder, model.Softmax(logits))


def pixels(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, SIDE, SIDE, 3), np.uint8)


def images(folder: Path, count: int) -> Path:
    for index, image in enumerate(pixels(count)):
        path = folder / str(index % CLASSES) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def cost(*command: object, rounds: int = 1) -> tuple[float, float]:
    """The least seconds of a few runs, and megabytes."""

    def once() -> tuple[float, float]:
        start = time.perf_counter()
        # A child's peak memory starts at its parent's, so a small process stands between.
        done = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed after {time.perf_counter() - start:.1f} s:\n{done.stderr}")
        seconds, kilobytes = map(float, done.stdout.split())
        return seconds, kilobytes / 1024

    return min(once() for _ in range(rounds))


_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


def commands(source: Path, few: Path, many: Path) -> Iterator[tuple[str, tuple[object, ...]]]:
    folder = source.parent
    kmodel, card = folder / FORMATS["v3"], folder / "card"
    card.mkdir()
    yield "convert, both targets", ("convert", source, "--data", few, *RANGE, "-o", folder / "v3")
    yield "convert, v4", ("convert", source, *RANGE, "--target", "k210", "--kmodel-version", 4, "-o", folder / "v4")
    for name, file in FORMATS.items():
        yield f"run {MANY:,} images, {name}", ("run", many, "-m", folder / file)
    yield f"verify {MANY:,} images", ("verify", kmodel, "--data", many)
    yield f"report {MANY // 10:,} images", ("report", kmodel, "--data", few, "-o", folder / "report.html")
    yield "inspect the source", ("inspect", source)
    yield "inspect the kmodel", ("inspect", kmodel)
    yield "export", ("export", folder / FORMATS["tflite"], "-o", folder)
    yield "deploy --sd", ("deploy", kmodel, "--sd", card, "--firmware", "minimum")
    yield (
        "sim, 10 frames",
        ("sim", card / "main.py", "--sd", card, "--camera", few, "--frames", 10, "--firmware", "minimum"),
    )


def command_table(sources: list[Path], few: Path, many: Path) -> str:
    columns = [{label: cost(*EDGEDNN, *words) for label, words in commands(source, few, many)} for source in sources]
    rows = [[label, *("{:.2f} s, {:.0f} MB".format(*column[label]) for column in columns)] for label in columns[0]]
    return benchmarking.table(["Command", *(f"{name} model" for name in MODELS)], rows)


def start_up_table(sources: list[Path], image: Path, scratch: Path) -> str:
    runs = {"`import numpy, PIL.Image`": BASELINE, "--help": (*EDGEDNN, "--help"), "ops": (*EDGEDNN, "ops")}
    runs["demo"] = (*EDGEDNN, "demo", "-o", scratch / "demo")
    runs["run one image, the demo's model"] = (*EDGEDNN, "run", image, "-m", scratch / "demo" / "digits.kmodel")
    for size, source in zip(MODELS, sources, strict=True):
        for name, file in FORMATS.items():
            runs[f"run one image, {size} {name}"] = (*EDGEDNN, "run", image, "-m", source.parent / file)
    rounds = [[cost(*command)[0] for command in runs.values()] for _ in range(9)]
    seconds = np.min(rounds, axis=0)
    rows = [
        [label, f"{1000 * each:.0f}", f"{each / seconds[0]:.2f}x"] for label, each in zip(runs, seconds, strict=True)
    ]
    return benchmarking.table(["Whole process", "ms", "Against the imports"], rows)


def call_table(sources: list[Path]) -> str:
    x, rows = pixels(MANY), []
    for size, source in zip(MODELS, sources, strict=True):
        for name, file in FORMATS.items():
            path = source.parent / file
            predict = edgednn.load(path).predict
            quick = benchmarking.best_seconds(partial(edgednn.load, path), partial(predict, x[:1]))
            seconds = [*quick, *benchmarking.best_seconds(partial(predict, x), rounds=1)]
            rows.append([f"{size} {name}", f"{path.stat().st_size:,}", *(f"{1000 * each:,.2f}" for each in seconds)])
    return benchmarking.table(["Model", "File B", "`load` ms", "`predict` one ms", f"`predict` {MANY:,} ms"], rows)


def growth_table(scratch: Path, few: Path, many: Path) -> str:
    """Each row does a job, then the same job with ten times one thing."""
    shapes = {"30 layers": (30, 16), "300 layers": (300, 16), "0.4 M weights": (8, 81), "4 M weights": (8, 256)}
    converts, runs = {}, {}
    for name, shape in shapes.items():
        source = network(scratch / name, *shape)
        converts[name] = cost(*EDGEDNN, "convert", source, "--data", few, *RANGE, "-o", source.parent)
        runs[name] = cost(*EDGEDNN, "run", few, "-m", source.with_suffix(".kmodel"))
    names, kmodel = list(shapes), scratch / "0.4 M weights" / "model.kmodel"
    pairs = {
        f"{job}, {small} to {large}": (costs[small], costs[large])
        for job, costs in (("convert", converts), ("run", runs))
        for small, large in (names[:2], names[2:])
    }
    for job in (("run", "-m", kmodel), ("verify", kmodel, "--data")):
        pairs[f"{job[0]}, {MANY // 10:,} to {MANY:,} images"] = tuple(
            cost(*EDGEDNN, *job, data) for data in (few, many)
        )
    rows = [
        [label, f"{a[0]:.2f} to {b[0]:.2f}", f"{b[0] / a[0]:.1f}x", f"{a[1]:.0f} to {b[1]:.0f}", f"{b[1] / a[1]:.1f}x"]
        for label, (a, b) in pairs.items()
    ]
    return benchmarking.table(["Ten times the work", "Seconds", "Growth", "MB", "Growth"], rows)


def main() -> None:
    benchmarking.parser(__doc__).parse_args()
    # Users' installs have cached bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        few, many = images(scratch / "few", MANY // 10), images(scratch / "many", MANY)
        sources = [network(scratch / size, *shape) for size, shape in MODELS.items()]
        print(command_table(sources, few, many), flush=True)
        print(start_up_table(sources, few / "0" / "0.png", scratch), flush=True)
        print(call_table(sources), flush=True)
        print(growth_table(scratch, few, many))


if __name__ == "__main__":
    main()
