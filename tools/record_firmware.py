"""Records what a MaixPy image makes of the tests' kmodels, so that a clone without one has the same oracle.

python -m tools.record_firmware maixpy_v0.6.2_84.bin
"""

import argparse
from pathlib import Path

import numpy as np

from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.introspection import introspect
from firmware_sim.emulator.models import run_models
from tests.support import firmware_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("firmware", type=Path, help="an image that loads kmodel v4")
    image, trials = FirmwareImage.read(parser.parse_args().firmware), firmware_cases.generated()
    runs = run_models(image, [(trial.data, trial.x) for trial in trials.values()])
    arrays = {"release": np.array(introspect(image).release)}
    for (name, trial), run in zip(trials.items(), runs, strict=True):
        arrays |= {f"{name}.kmodel": np.frombuffer(trial.data, np.uint8), f"{name}.x": trial.x, f"{name}.y": run.output}
    np.savez_compressed(firmware_cases.RECORD, **arrays)
    print(f"Recorded {len(trials)} models in {firmware_cases.RECORD}.")


if __name__ == "__main__":
    main()
