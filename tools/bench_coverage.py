"""What the K210 compiler makes of common architectures, and how its files compare with the vendor's.

python -m tools.bench_coverage
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import edgednn
from edgednn import readers
from edgednn.inference.fidelity import compare_layers
from firmware_sim import k210
from tests.support import keras_zoo
from tests.support.random_graphs import sqnr
from tools import benchmarking

AGAINST_NNCASE = {
    "mnist_valid": "mnist",
    "mnist_resnet": "mnist",
    "ad01": "ad01",
    "resnet8": "cifar10",
    "vww_96": "vww",
    "mbnet128_0.25": "imagenet128",
}


def architectures(folder: Path) -> str:
    """Weights are generated. Calibration and scoring use different generated samples."""
    import keras

    rows = []
    for name in keras_zoo.ZOO:
        case = keras_zoo.build(keras, name)
        source = case.save(folder / f"{name}.keras")
        options = {"target": "k210", "input_range": case.input_range}
        (file,) = edgednn.convert(source, case.raw_samples(100, seed=1), folder, **options).files
        model, raw = edgednn.load(file.path), case.raw_samples(16, seed=2)
        outputs = map(sqnr, case.predict(case.samples(16, seed=2)), model.predict(raw))
        has_softmax = model.outputs[0].kind == "probabilities"
        logits = compare_layers(readers.read(source).graph, model, raw)[-2] if has_softmax else None
        time = k210.describe(file.path.read_bytes()).milliseconds
        sizes = f"{file.file_bytes:,}", f"{file.ram_bytes:,}"
        fidelity = ", ".join(f"{value:.1f}" for value in outputs), f"{logits.sqnr_db:.1f}" if logits else ""
        rows.append((name, file.format, *sizes, *fidelity, f"{time.low:.1f} to {time.high:.1f}"))
    header = "Network", "Format", "File B", "Main memory B", "Output dB", "Logits dB", "Estimated ms"
    return benchmarking.table(header, rows)


def memory(corpus: Path, folder: Path) -> str:
    peers = json.loads((corpus / "peers.json").read_text())["keras_models"]
    rows = []
    for name, data in AGAINST_NNCASE.items():
        paths = corpus / "keras" / f"{name}.h5", corpus / "data" / f"{data}_calib.npz"
        (file,) = edgednn.convert(*paths, folder, target="k210").files
        theirs = [peers[name]["nncase_k210"]["memory"][part] for part in ("model", "data")]
        ratios = file.ram_bytes / theirs[1], (file.file_bytes + file.ram_bytes) / sum(theirs)
        rows.append(
            (name, *(f"{size:,}" for size in (file.file_bytes, file.ram_bytes, *theirs)), *(f"{r:.1%}" for r in ratios))
        )
    header = "Model", "File B", "Main memory B", "nncase file B", "nncase data B", "Memory ratio", "Total ratio"
    return benchmarking.table(header, rows)


def landmarks(corpus: Path, folder: Path) -> str:
    """Calibrated on ImageNet photos, scored on the vendor file's own four test inputs."""
    from ai_edge_litert.interpreter import Interpreter

    vendor = corpus / "kmodel" / "ulffd_landmark.kmodel"
    photos = np.load(corpus / "data" / "imagenet128_calib.npz")["x"]
    calibration = np.array([Image.fromarray(x).resize((320, 240), Image.Resampling.BILINEAR) for x in photos])
    options = {"target": "k210", "input_range": (-0.5, 0.5)}
    (ours,) = edgednn.convert(vendor.with_suffix(".tflite"), calibration, folder, **options).files

    pixels = np.load(vendor.with_suffix(".npz"))["inputs"].transpose(0, 2, 3, 1)
    source = Interpreter(str(vendor.with_suffix(".tflite")))
    source.allocate_tensors()
    exact = []
    for image in pixels:
        source.set_tensor(source.get_input_details()[0]["index"], (image[None] / 255 - 0.5).astype(np.float32))
        source.invoke()
        exact.append([source.get_tensor(output["index"]).ravel() for output in source.get_output_details()])

    rows = []
    for label, path in (("edgednn", ours.path), ("vendor", vendor)):
        outputs = edgednn.load(path).predict(pixels)
        fidelity = (sqnr(np.ravel(e), o.ravel()) for e, o in zip(zip(*exact, strict=True), outputs, strict=True))
        data = path.read_bytes()
        work = sum(layer.instructions for layer in k210.describe(data).layers)
        rows.append(
            (label, *(f"{value:.1f}" for value in fidelity), f"{k210.load(data).main_memory:,}", f"{work / 1e6:.1f} M")
        )
    header = "ulffd_landmark", "Boxes dB", "Landmarks dB", "Logits dB", "Main memory B", "Estimated CPU instructions"
    return benchmarking.table(header, rows)


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    with tempfile.TemporaryDirectory() as scratch:
        print(memory(corpus, Path(scratch)), flush=True)
        print(landmarks(corpus, Path(scratch)), flush=True)
        print(architectures(Path(scratch)))


if __name__ == "__main__":
    main()
