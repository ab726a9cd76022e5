"""The largest model that deploy accepts, and one 64 KiB larger, in each released MaixPy image of a folder."""

import bisect
import os
import re
import tempfile
from pathlib import Path

import numpy as np

from edgednn.deploy.deployment import deploy
from edgednn.errors import EdgeDNNError
from firmware_sim.board.profiles import BOARDS, FIRMWARES, KIB, MODEL_AREA
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.scripts import emulate
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kpu
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Ending
from tools import benchmarking

FEATURES = 1024  # so each output of the dense layer adds 4 KiB
STEP = 64 * KIB // (4 * FEATURES)


def model_of(outputs: int) -> bytes:
    """A 32x32 grey image, through the KPU and then one dense layer, which is too large to run from flash."""
    geometry, one = kpu.Geometry(kpu.Map(1, 32, 32), 1), np.ones(1, np.int64)
    tables = kpu.BatchNorm(one, 0 * one, 0 * one), kpu.Activation.of([(0, 1, 0, 0)])
    copy = kpu.Layer(kpu.Registers.derive(geometry, 0, 4096), np.ones((1, 1, 1, 1), np.uint8), *tables)
    weights, result = (np.zeros((outputs, FEATURES), np.float32), np.zeros(outputs, np.float32)), 5 * FEATURES
    layers = (
        v3.Conv(copy, 0),
        v3.Dequantize(0, FEATURES, FEATURES, 1.0, 0.0),
        v3.FullyConnected(FEATURES, result, FEATURES, outputs, 0, *weights),
    )
    return v3.dumps(v3.KModel(layers, (v3.Span(result, 4 * outputs),), result + 4 * outputs))


def trial(image: Path, on_card: bool, folder: Path) -> str:
    variant = re.sub(r"^maixpy_v[\d.]+(_\d+)?(_g[0-9a-f]+)?_?|_defaults", "", image.stem) or "full"
    firmware, model = FIRMWARES[variant], folder / "model.kmodel"
    board = BOARDS[firmware.made_for[0] if firmware.made_for else "bit"]
    destination = {"sd": folder / "out"} if on_card else {"kfpkg": folder / "out/model.kfpkg"}

    def refused(outputs: int, dry_run: bool = True) -> bool:
        model.write_bytes(model_of(outputs))
        try:
            deploy(model, board=board.name, firmware=variant, dry_run=dry_run, **destination)
        except EdgeDNNError:
            return True
        return False

    def runs(outputs: int) -> bool:
        hardware = Hardware(board, firmware, card=folder / "out" if on_card else None)
        if on_card:
            (folder / "out" / model.name).write_bytes(model_of(outputs))
        else:
            hardware.flash.write(MODEL_AREA.start, model_of(outputs))
        script = (folder / "out" / firmware.startup_script).read_bytes()
        try:
            return emulate(script, hardware, FirmwareImage.read(image), frames=1).ending is Ending.OUT_OF_FRAMES
        except FirmwareError:
            return False

    most = firmware.heap_bytes // (4 * FEATURES)
    largest = bisect.bisect(range(most), False, lo=most - 260, hi=most - 140, key=refused) - 1
    refused(largest, dry_run=False)
    outcomes = ("runs" if runs(outputs) else "fails" for outputs in (largest, largest + STEP))
    return "{:,} KiB {}; 64 more {}".format(len(model_of(largest)) // KIB, *outcomes)


def main() -> None:
    parser = benchmarking.parser(__doc__)
    parser.add_argument("images", nargs="*", type=Path, help="by default those in the folder $EDGEDNN_FIRMWARE")
    images = parser.parse_args().images or sorted(Path(os.environ["EDGEDNN_FIRMWARE"]).glob("maixpy_v0.6*.bin"))
    rows = []
    for image in images:
        with tempfile.TemporaryDirectory() as flash, tempfile.TemporaryDirectory() as card:
            rows.append([image.stem, trial(image, False, Path(flash)), trial(image, True, Path(card))])
    print(benchmarking.table(("Image", "From flash", "From a card"), rows))


if __name__ == "__main__":
    main()
