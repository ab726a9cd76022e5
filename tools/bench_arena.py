"""TFLite Micro's arena with its own planner and with ours, as tflite-micro itself reports it.

python -m tools.bench_arena
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgednn
from edgednn.targets.micro.planning import with_offline_plan
from firmware_sim.formats import tflite
from firmware_sim.micro.arena import arena
from tests.support.micro_oracle import reported_arena, run_in_tflite_micro
from tools import benchmarking

# Each source, and the data set that calibrates it.
SOURCES = {
    "keras/mnist_valid.h5": "mnist",
    "keras/mnist_dw.h5": "mnist",
    "keras/mnist_resnet.h5": "mnist",
    "keras/resnet8.h5": "cifar10",
    "keras/ad01.h5": "ad01",
    "tflite/kws_float32.tflite": "kws",
    "keras/vww_96.h5": "vww",
    "keras/mbnet128_0.25.h5": "imagenet128",
}
PUBLISHED = ("vww_96_int8", "resnet8_int8", "kws_int8", "ad01_int8", "person_detect", "mbnet128_0.25_q")
HEADINGS = ("Model", "Stock planner", "Default plan", "With overlap", "Persistent", "Predicted", "Outputs")


def measure(name: str, data: bytes) -> tuple[str, ...]:
    stock = replace(tflite.loads(data), metadata={})
    models = stock, with_offline_plan(stock), with_offline_plan(stock, overlap=True)
    files = [tflite.dumps(model) for model in models]
    heads, tails = zip(*map(reported_arena, files), strict=True)
    samples = np.random.default_rng(0).integers(-128, 128, (8, *stock.tensors[stock.inputs[0]].shape), np.int8)
    expected = run_in_tflite_micro(data, samples)
    return (
        name,
        f"{heads[0]:,}",
        *(f"{head:,} ({head / heads[0] - 1:+.0%})" if head != heads[0] else f"{head:,}" for head in heads[1:]),
        f"{tails[1]:,}",
        "exact" if heads == tuple(arena(model).head for model in models) else "WRONG",
        "equal" if all(np.array_equal(run_in_tflite_micro(file, samples), expected) for file in files) else "DIFFERENT",
    )


def converted(source: Path, data: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        (file,) = edgednn.convert(source, data, folder, target="tflite").files
        return file.path.read_bytes()


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    ours = {
        Path(file).name: converted(corpus / file, corpus / f"data/{data}_calib.npz") for file, data in SOURCES.items()
    }
    theirs = {name: (corpus / f"tflite/{name}.tflite").read_bytes() for name in PUBLISHED}
    for title, files in (("Converted by edgednn", ours), ("Published files, planned as they are", theirs)):
        print(f"### {title}\n")
        print(benchmarking.table(HEADINGS, map(measure, files, files.values())))


if __name__ == "__main__":
    main()
