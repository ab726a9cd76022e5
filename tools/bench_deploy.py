"""Generated scripts on full camera frames against `verify`, and `deploy --port` under each of the stand-in's faults."""

import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import edgednn
from edgednn.deploy.deployment import deploy
from edgednn.deploy.script.generation import READY
from firmware_sim.board import console
from firmware_sim.board.faults import Fault
from firmware_sim.board.profiles import QVGA
from firmware_sim.board.stand_in import StandIn
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from tools import benchmarking

# Model, data, and the top of its input range.
MODELS = ("mnist_valid", "mnist", 1), ("vww_96", "vww", 1), ("resnet8", "cifar10", 255)
SENSOR_NOISE = 8


def frame(sample: np.ndarray, how: str, random: np.random.Generator) -> np.ndarray:
    """A scene that the training rule, stretching, turns back into the sample. It owes nothing to the script."""
    resampling = Image.Resampling.NEAREST if how == "blocks" else Image.Resampling.BICUBIC
    scene = np.asarray(Image.fromarray(sample.squeeze()).resize(QVGA, resampling).convert("RGB"))
    if how == "noisy":
        scene = np.rint(scene + random.normal(0, SENSOR_NOISE, scene.shape)).clip(0, 255).astype(np.uint8)
    return scene


def script_top1(card: Path, x: np.ndarray, y: np.ndarray, how: str) -> float:
    random = np.random.default_rng(0)
    hardware = Hardware(card=card, pictures=[frame(sample, how, random) for sample in x])
    lines = run_script((card / "main.py").read_bytes(), hardware).console.partition(READY)[2].strip().splitlines()
    return 100 * float(np.mean([int(line.split()[1]) for line in lines] == y))


def accuracy_row(corpus: Path, folder: Path, name: str, data: str, top: int) -> list[object]:
    calibration, test = (corpus / f"data/{data}_{part}.npz" for part in ("calib", "test"))
    build = edgednn.convert(corpus / f"keras/{name}.h5", calibration, folder, target="k210", input_range=(0, top))
    x, y = np.load(test)["x"], np.load(test)["y"]
    verified = edgednn.verify(build.manifest_path, test, native=False).files[0].scores.top1
    deploy(build.manifest_path, sd=folder / "card", screen=False)
    scores = (script_top1(folder / "card", x, y, how) for how in ("smooth", "blocks", "noisy"))
    return [name, len(x), f"{verified:.1f}", *(f"{score:.1f} ({score - verified:+.1f})" for score in scores)]


def fault_row(model: Path, name: str, faults: list[Fault], card: Path | None = None) -> list[object]:
    hardware = Hardware(card=card)
    with StandIn(hardware, faults) as board:
        time.sleep(2 * console.BOOT_SECONDS)
        start = time.perf_counter()
        try:
            address = deploy(model, port=board.port).address or 0
            right = hardware.flash.read(address, model.stat().st_size) == model.read_bytes()
            outcome = "deployed and running" if right else "SUCCESS OVER WRONG BYTES"
        except edgednn.EdgeDNNError as error:
            outcome = f"stops: {str(error).replace(board.port, 'PORT').split('. ')[0]}"
        return [name, outcome, f"{time.perf_counter() - start:.0f}", "intact" if board.firmware_intact else "DAMAGED"]


def main() -> None:
    corpus = benchmarking.parser(__doc__).parse_args().corpus
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [accuracy_row(corpus, folder / model[0], *model) for model in MODELS]
        header = "Model", "Samples", "verify", "Script, smooth frames", "Blocky frames", "Noisy frames"
        print(benchmarking.table(header, rows), flush=True)
        model = folder / "vww_96/vww_96.kmodel"
        rows = [fault_row(model, "none", []), fault_row(model, "a card hides /flash", [], folder / "resnet8/card")]
        rows += [fault_row(model, fault.value, [fault]) for fault in Fault]
        print(benchmarking.table(("Fault", "Outcome", "Seconds", "Firmware"), rows))


if __name__ == "__main__":
    main()
