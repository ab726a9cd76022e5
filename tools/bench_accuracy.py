"""Accuracy kept by the written files, beside TFLiteConverter's and nncase's on the same models and data.

python -m tools.bench_accuracy [--corpus FOLDER]

The peers' figures are read from the corpus's peers.json. Ours use default settings; test sets are only scored.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgednn
from edgednn import readers
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.evaluation import evaluate
from edgednn.graph.ops import Softmax
from edgednn.inference.model import CompiledModel
from edgednn.inputs.image.input_range.conventions import BYTES, IMAGENET, SIGNED, UNIT, describe
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.outputs.fidelity import ErrorMeter
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from tools import benchmarking

# Each source, with its data set and the preprocessing that it was trained with.
SOURCES = {
    "keras/mnist_valid.h5": ("mnist", UNIT),
    "keras/mnist_dw.h5": ("mnist", UNIT),
    "keras/mnist_resnet.h5": ("mnist", UNIT),
    "keras/resnet8.h5": ("cifar10", BYTES),
    "keras/ad01.h5": ("ad01", None),
    "keras/vww_96.h5": ("vww", UNIT),
    "keras/mbnet128_0.25.h5": ("imagenet128", SIGNED),
    "onnx/torch_resnet.onnx": ("cifar10", IMAGENET),
    "onnx/torch_mlp.onnx": ("mnist", UNIT),
    "tflite/kws_float32.tflite": ("kws", None),
}
PEERS = {"tflite": ("TFLiteConverter", "tflite_int8"), "k210": ("nncase's best of ten", "nncase_k210")}
FEW_SAMPLES = (25, 5, 1)


@dataclass(frozen=True)
class Score:
    sqnr: float
    top1: float | None
    agreement: float | None


@dataclass(frozen=True)
class Result:
    preprocessing: Preprocessing | None
    scores: dict[str, Score]


class Case:
    def __init__(self, corpus: Path, file: str) -> None:
        self.source, self.name = corpus / file, Path(file).stem
        dataset, self.preprocessing = SOURCES[file]
        self.calibration = corpus / f"data/{dataset}_calib.npz"
        test = np.load(corpus / f"data/{dataset}_test.npz")
        self.x, self.y = test["x"], test["y"] if test["y"].any() else None
        (output,) = readers.read(self.source).graph.outputs
        self.ends_in_softmax = isinstance(output.op, Softmax)
        graph = Graph(output.inputs if self.ends_in_softmax else (output,))
        fed = self.preprocessing.apply(self.x) if self.preprocessing else self.x
        self.logits = evaluate(graph, fed.reshape(-1, *graph.input.shape))[0].reshape(len(fed), -1)
        self.top1 = None if self.y is None else percent(self.logits.argmax(axis=1) == self.y)

    def convert(self, data: Path | Array | None, **options: object) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            build = edgednn.convert(self.source, data, folder, **options)
            scores = {file.target: self.score(edgednn.load(file.path)) for file in build.files}
        return Result(getattr(build.manifest.input, "preprocessing", None), scores)

    def with_few_samples(self, count: int) -> Result:
        samples = np.random.default_rng(0).permutation(np.load(self.calibration)["x"])[:count]
        known = vars(self.preprocessing or UNIT)
        options = {name: known[name] for name in ("input_range", "mean", "std") if self.preprocessing}
        return self.convert(samples, **options)

    def score(self, model: CompiledModel) -> Score:
        output = model.run(self.x)[0].reshape(len(self.x), -1)
        meter = ErrorMeter("logits")
        meter.add(self.logits, softmax_input(model, self.x) if self.ends_in_softmax else output)
        if self.y is None:
            return Score(meter.result().sqnr_db, None, None)
        answers = output.argmax(axis=1)
        return Score(meter.result().sqnr_db, percent(answers == self.y), percent(answers == self.logits.argmax(axis=1)))


def softmax_input(model: CompiledModel, samples: Array) -> Array:
    """The logits as the written file computes them. In a layer that includes its softmax they have no name."""
    if model.layout.format == "tflite":
        assert model.path
        file = tflite.loads(model.path.read_bytes())
        (key,) = next(operator.inputs for operator in file.operators if operator.kind == "SOFTMAX")
        quantization = file.tensors[key].quantization
        assert quantization
        scale, zero_point = float(quantization.scales[0]), int(quantization.zero_points[0])
    else:
        key = min(index for index, (_, what) in enumerate(model.layout.steps) if "softmax" in what) - 1
        scale, zero_point = 1.0, 0
    chunks = np.array_split(model.firmware_input(samples), len(samples) // 25)
    stored = np.concatenate([model.firmware.trace(chunk)[key].reshape(len(chunk), -1) for chunk in chunks])
    return (stored.astype(np.float64) - zero_point) * scale


def percent(hits: Array) -> float:
    return 100 * float(hits.mean())


def figure(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.1f}"


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"### {title}\n\n{benchmarking.table(headings, rows)}", flush=True)


def against_peer(target: str, results: dict[Case, Result], peers: dict[str, dict[str, dict[str, float]]]) -> None:
    peer_name, key = PEERS[target]
    rows, gains = [], []
    for case, result in results.items():
        ours, peer = result.scores[target], peers.get(case.name, {}).get(key, {})
        theirs = peer.get("sqnr_logits_db", peer.get("sqnr_output_db"))
        gain = None if theirs is None else ours.sqnr - theirs
        gains += [] if gain is None else [gain]
        others = case.top1, ours.top1, peer.get("top1"), ours.agreement, peer.get("agreement")
        rows.append((case.name, figure(ours.sqnr), figure(theirs), figure(gain, "+"), *map(figure, others)))
    rows.append(("Mean", "", "", figure(float(np.mean(gains)), "+"), *[""] * 5))
    headings = ("Model", "SQNR dB", "Peer", "Gain", "Float top-1", "Top-1", "Peer", "Agreement", "Peer")
    print_table(f"Target {target}, against {peer_name}", headings, rows)


def with_less_data(results: dict[Case, Result]) -> None:
    def cell(result: Result) -> str:
        return " / ".join(figure(result.scores[target].sqnr) for target in PEERS)

    def top1(result: Result) -> str:
        return " / ".join(figure(result.scores[target].top1) for target in PEERS)

    def found(case: Case, result: Result) -> str:
        assert result.preprocessing
        return describe(result.preprocessing) + ("" if result.preprocessing == case.preprocessing else " (WRONG)")

    rows = [
        (case.name, cell(full), *(cell(case.with_few_samples(count)) for count in FEW_SAMPLES))
        for case, full in results.items()
    ]
    print_table(
        "SQNR in dB by number of calibration samples, tflite / k210", ("Model", "All", *map(str, FEW_SAMPLES)), rows
    )

    rows = []
    for case, full in results.items():
        if case.preprocessing:
            try:
                bare = case.convert(None)
                cells = found(case, bare), cell(bare), top1(bare)
            except EdgeDNNError:
                cells = "stops and asks", "-", "-"
            rows.append((case.name, found(case, full), top1(full), *cells))
    headings = ("Model", "Range with --data", "Top-1", "Range with no option", "SQNR dB", "Top-1")
    print_table("Input range found, and accuracy with no data, tflite / k210", headings, rows)


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    peers = json.loads((corpus / "peers.json").read_text())["keras_models"]
    cases = [Case(corpus, file) for file in SOURCES]
    results = {case: case.convert(case.calibration) for case in cases}
    for target in PEERS:
        against_peer(target, results, peers)
    with_less_data(results)


if __name__ == "__main__":
    main()
