"""Times our K210 simulator beside nncase 1.9's, each on the kmodel that its own compiler makes of the same network."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import edgednn
import firmware_sim
from firmware_sim import batching, k210
from tools import benchmarking

# Each network's data set, and the range that it wants its pixels in.
NETWORKS = {"resnet8": ("cifar10", (0, 255)), "vww_96": ("vww", (0, 1)), "mbnet128_0.25": ("imagenet128", (-1, 1))}
PUBLISHED = ["mnist-v3", "facedetect-v3", "yolo20-v3", "slim-320", "ulffd_landmark"]
CALIBRATION_SAMPLES, PEER_SAMPLES, BATCH = 16, 40, 512
HEADER = ["load and first ms", "check ms", "one, cold ms", "one ms", "batch ms", "all cores ms", "gain from cores"]


def ours(data: bytes, batch: np.ndarray, clock: Callable[[], float]) -> list[float]:
    """Milliseconds, in the order of HEADER."""
    model = firmware_sim.load(data)

    def one_thread() -> None:
        with batching.threads(1):
            model.run(batch)

    first, check, cold, serial, parallel = benchmarking.best_seconds(
        lambda: firmware_sim.load(data).run(batch[:1]),
        lambda: k210.check(data),
        lambda: model.run(batch[:1]),
        one_thread,
        lambda: model.run(batch),
        clock=clock,
    )
    # As nncase is timed: the median over samples that follow each other. A cold one follows other work.
    singles = (partial(model.run, sample[None]) for sample in batch[:PEER_SAMPLES])
    one = statistics.median(benchmarking.best_seconds(*singles, rounds=1, clock=clock))
    return [1000 * seconds for seconds in (first, check, cold, one, serial / len(batch), parallel / len(batch))]


def cells(times: list[float]) -> list[str]:
    return [*(f"{ms:.2f}" for ms in times), f"{times[4] / times[5]:.2f}x"]


def beside_nncase(
    name: str, corpus: Path, nncase: benchmarking.Nncase, folder: Path
) -> tuple[bytes, np.ndarray, float]:
    """Our kmodel, a batch for it, and nncase's milliseconds for one image."""
    source, (data, (low, high)) = corpus / "keras" / f"{name}.h5", NETWORKS[name]
    calibration = np.load(corpus / "data" / f"{data}_calib.npz")["x"][:CALIBRATION_SAMPLES]
    images = np.load(corpus / "data" / f"{data}_test.npz")["x"]
    for file, pixels in (("calibration.npy", calibration), ("samples.npy", images[:PEER_SAMPLES])):
        np.save(folder / file, (low + pixels / 255 * (high - low)).astype(np.float32))
    nncase.compile(benchmarking.float_tflite(source), folder / "calibration.npy", folder / "peer.kmodel")
    seconds = nncase.simulate(folder / "peer.kmodel", folder / "samples.npy", folder / "outputs.npy")
    build = edgednn.convert(source, calibration, folder, target="k210", input_range=(low, high))
    return build.files[0].path.read_bytes(), repeated(images.transpose(0, 3, 1, 2), BATCH), 1000 * seconds


def repeated(samples: np.ndarray, count: int) -> np.ndarray:
    return np.resize(samples, (count, *samples.shape[1:]))


def main() -> None:
    parser = benchmarking.parser(__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; hides the gain from cores")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    nncase, rows, ratios = benchmarking.Nncase(options.python310), [], []
    for name in NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            data, batch, peer = beside_nncase(name, options.corpus, nncase, Path(folder))
        times = ours(data, batch, clock)
        ratios.append(peer / times[4])
        rows.append([name, *cells(times), f"{peer:.2f}", f"{peer / times[3]:.1f}x", f"{ratios[-1]:.1f}x"])
    print(benchmarking.table(["network", *HEADER, "nncase ms", "against nncase, one", "in batch"], rows))
    print(f"In batch on one thread, geometric mean: {benchmarking.geometric_mean(ratios):.1f}x nncase.\n")

    rows = []
    for name in PUBLISHED:
        path = options.corpus / "kmodel" / f"{name}.kmodel"
        inputs = np.load(path.with_suffix(".npz"))["inputs"]
        rows.append([name, *cells(ours(path.read_bytes(), repeated(inputs, 2**22 // inputs[0].size), clock))])
    print(benchmarking.table(["published file", *HEADER], rows))


if __name__ == "__main__":
    main()
