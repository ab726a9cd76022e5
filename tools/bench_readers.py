"""Reads the same networks from Keras, TFLite and ONNX files, and compares each with the format's own runtime.

    python -m tools.bench_readers

Exporting the ONNX files needs tf2onnx, on top of the test dependencies.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from edgednn.graph import ops
from edgednn.readers import read
from firmware_sim.kernels import Array
from tests.support.onnx_models import run_onnx
from tests.support.tflite_models import run_litert
from tools import benchmarking

# Each network's data set, and the scale and shift that turn its samples into inputs.
NETWORKS = {
    "mnist_valid": ("mnist", 1 / 255, 0),
    "mnist_dw": ("mnist", 1 / 255, 0),
    "mnist_resnet": ("mnist", 1 / 255, 0),
    "resnet8": ("cifar10", 1, 0),
    "vww_96": ("vww", 1 / 255, 0),
    "ad01": ("ad01", 1, 0),
    "mbnet128_0.25": ("imagenet128", 1 / 127.5, -1),
}
SAMPLES = 16
TOLERANCE = 1e-4
HEADINGS = (
    "network",
    "format",
    "largest output",
    "ours against the runtime",
    "ours against ours from Keras",
    "the runtime against Keras",
    f"ours within {TOLERANCE:g}",
    "transposes",
    "read, ms",
)


def export(keras_file: Path, folder: Path, x: Array) -> dict[Path, Array]:
    """The network in all three formats, each with the output of its own runtime."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    model = tf_keras.models.load_model(keras_file, compile=False)
    tflite_file, onnx_file = folder / "model.tflite", folder / "model.onnx"
    tflite_file.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    tf2onnx.convert.from_keras(model, [tf.TensorSpec(model.input_shape, name="input")], output_path=str(onnx_file))
    return {
        keras_file: model(x).numpy(),
        tflite_file: run_litert(tflite_file.read_bytes(), x)[1][0],
        onnx_file: run_onnx(onnx_file, x)[0],
    }


def measure(name: str, corpus: Path, folder: Path) -> list[tuple[object, ...]]:
    data, scale, shift = NETWORKS[name]
    x = (np.load(corpus / "data" / f"{data}_test.npz")["x"][:SAMPLES] * np.float32(scale) + shift).astype(np.float32)
    keras_file = corpus / "keras" / f"{name}.h5"
    expected = export(keras_file, folder, x)
    rows, ours = [], {}
    for path in expected:
        read(path)
        start = time.process_time()
        source = read(path)
        milliseconds = 1000 * (time.process_time() - start)
        (ours[path],) = source.graph.evaluate(x)
        pairs = (ours[path], expected[path]), (ours[path], ours[keras_file]), (expected[path], expected[keras_file])
        errors = [np.abs(left - right).max() for left, right in pairs]
        cells = (
            name,
            source.format,
            f"{np.abs(expected[path]).max():.3g}",
            *(f"{error:.1e}" for error in errors),
            "yes" if max(errors[:2]) <= TOLERANCE else "NO",
            sum(isinstance(node.op, ops.Transpose) for node in source.graph.nodes),
            f"{milliseconds:.1f}",
        )
        rows.append(cells)
    return rows


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in NETWORKS for row in measure(name, corpus, Path(folder))]
    print(f"Largest absolute difference in any output, over {SAMPLES} samples.\n")
    print(benchmarking.table(HEADINGS, rows))


if __name__ == "__main__":
    main()
