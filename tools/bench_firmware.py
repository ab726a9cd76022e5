"""Released firmware images under emulation: what runs in them, how it agrees with the simulator, and how fast.

EDGEDNN_FIRMWARE=FOLDER python -m tools.bench_firmware [builds] [self-test] [speed]
"""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import compress, count, islice
from pathlib import Path
from statistics import median

import numpy as np

import edgednn
from edgednn.deploy import planning
from edgednn.deploy.deployment import deploy
from edgednn.deploy.script.generation import READY, Script, StoredModel
from edgednn.deploy.script.known_answer import VERDICT
from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import BOARDS, DEFAULT_BOARD, KIB, Board, Firmware
from firmware_sim.emulator.chip import Parts
from firmware_sim.emulator.devices.sensors import Ov2640
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.machine import Machine
from firmware_sim.emulator.profile import nearest_variant, profile_of
from firmware_sim.emulator.scripts import emulate
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.k210.reading import parse
from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import COLOUR_BARS, Hardware
from tests.support.k210_trials import try_on_k210
from tests.support.random_graphs import random_graph
from tools import benchmarking

FRAMES = 8
SELF_TESTS_PER_VERSION = 55


class Bench:
    def __init__(self, corpus: Path, images: list[Path], folder: Path) -> None:
        self.corpus, self.folder = corpus, folder
        self.images = [FirmwareImage.read(path) for path in images]
        self.frames = list(np.load(corpus / "data/vww_test.npz")["x"][:FRAMES])

    @cached_property
    def full(self) -> FirmwareImage:
        """The full MaixPy 0.6.2, which is the largest image of that release that loads kmodel v4."""
        return max((each for each in self.images if b"v0.6.2" in each.data and b"nncase" in each.data), key=_size)

    def classifier(self) -> Path:
        source, data = self.corpus / "keras/vww_96.h5", self.corpus / "data/vww_calib.npz"
        path = self.folder / "vww_96.kmodel"
        if not path.exists():
            edgednn.convert(source, data, self.folder, target="k210", input_range=(0, 1))
        return path

    def deployed(self, firmware: Firmware) -> tuple[bytes, Hardware]:
        """The classifier's script for the variant that an image is, and a board with the model in flash."""
        variant, package = variant_of(firmware), self.folder / firmware.name / "model.kfpkg"
        board = board_for(variant)
        deploy(self.classifier(), kfpkg=package, board=board.name, firmware=variant.name)
        hardware = Hardware(board, variant, pictures=self.frames)
        hardware.flash.install(package)
        return (package.parent / variant.startup_script).read_bytes(), hardware

    def builds(self) -> str:
        rows = []
        for image in self.images:
            firmware = profile_of(image)
            script, hardware = self.deployed(firmware)
            expected = answers(run_script(script, hardware).console)
            run = emulate(script, hardware, image)
            same = sum(ours == theirs for ours, theirs in zip(expected, answers(run.console), strict=False))
            outcome = run.traceback.splitlines()[-1] if run.traceback else f"{same} of {FRAMES}"
            heap = f"{firmware.heap_bytes // KIB:,}" if firmware.heap_measured else "not told"
            work = f"{median(run.frame_instructions) / 1e6:.2f}" if run.frame_instructions else ""
            rows.append([image.name, heap, "yes" if firmware.loads_v4 else "no", work, outcome])
        header = "Image", "Heap, KiB", "v4", "Million instructions", "Answers equal to the Python modules'"
        return benchmarking.table(header, rows)

    def self_test(self) -> str:
        firmware, rows = profile_of(self.full), []
        for version in (3, 4):
            card, uses_exp = self.folder / f"v{version}", []
            card.mkdir()
            for number, script in enumerate(islice(_self_tests(firmware, version), SELF_TESTS_PER_VERSION)):
                payload = planning.payload_for(script, on_card=True)
                (card / payload.file_name).write_bytes(payload.data)
                source = StoredModel(f"/sd/{payload.file_name}", len(payload.data), "", 0)
                (card / f"{number}.py").write_text(script.text(source, payload.heap))
                uses_exp.append(any(map(_calls_exp, parse(script.data).file.layers)))
            # One after another on one board, which spares a boot for each.
            every = f"for number in range({len(uses_exp)}): execfile('%d.py' % number, {{}})"
            run = emulate(every, Hardware(card=card), self.full, frames=len(uses_exp))
            print(run.traceback, *run.findings, file=sys.stderr)
            verdicts = re.findall(rf"{VERDICT}(\w+)", run.console)
            identical, close = verdicts.count("identical"), list(compress(verdicts, uses_exp)).count("close")
            rows.append([f"v{version}", len(uses_exp), identical, close, len(uses_exp) - identical - close])
        return benchmarking.table(("kmodel", "Self-tests", "Identical", "Close, with exp", "Anything else"), rows)

    def speed(self) -> str:
        def boot(flash: Flash) -> None:
            Machine(self.full, Parts(flash, Ov2640, lambda: COLOUR_BARS)).boot_to_raw_repl()

        used = Flash()
        boot(used)
        blank, again = benchmarking.best_seconds(
            lambda: boot(Flash()), lambda: boot(used), rounds=3, clock=time.process_time
        )
        script, hardware = self.deployed(profile_of(self.full))
        times = [time.process_time()]
        hardware.on_frame = lambda _: times.append(time.process_time())
        emulate(script, hardware, self.full, 30)
        rows = [
            ("Boot on blank flash, with formatting and the welcome screen", f"{blank:.2f}"),
            ("Any later boot, with the welcome screen", f"{again:.2f}"),
            ("A run's boot, model, screen and camera, to the first frame", f"{times[1] - times[0]:.2f}"),
            ("A frame of the 96x96 classifier, with camera and screen", f"{median(np.diff(times[1:])):.3f}"),
        ]
        return benchmarking.table((self.full.name, "CPU seconds"), rows)


def _self_tests(firmware: Firmware, version: int) -> Iterator[Script]:
    """Of every generated network that compiles to that version."""
    for seed in count(1000 * version):
        graph = random_graph(seed)
        is_image = len(graph.input.shape) == 3 and graph.input.shape[-1] in (1, 3)
        with suppress(edgednn.EdgeDNNError):
            trial = try_on_k210(graph, is_image, version, count=4)
            yield Script(trial.model, Path(str(seed)), trial.compiled.data, DEFAULT_BOARD, firmware, None, True)


def _calls_exp(layer: object) -> bool:
    if isinstance(layer, v4.NnilUnaryMethod):
        return v4.Instruction.UNARY + v4.UnaryOp.EXP in layer.bytecode
    if isinstance(layer, v4.Unary):
        return layer.op is v4.UnaryOp.EXP
    return isinstance(layer, v3.Softmax | v3.Logistic | v4.Softmax)


def _size(image: FirmwareImage) -> int:
    return len(image.data)


def variant_of(firmware: Firmware) -> Firmware:
    return nearest_variant(firmware.image) if firmware.image else firmware


def board_for(variant: Firmware) -> Board:
    return BOARDS[variant.made_for[0]] if variant.made_for else DEFAULT_BOARD


def answers(console: str) -> list[str]:
    return console.partition(f"{READY}\n")[2].splitlines()


def main() -> None:
    parser = benchmarking.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["builds", "self-test", "speed"])
    options = parser.parse_args()
    if not (images := sorted(Path(os.environ.get("EDGEDNN_FIRMWARE", "")).glob("*.bin"))):
        sys.exit("Set EDGEDNN_FIRMWARE to a folder of firmware images.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.corpus, images, Path(folder))
        for part in options.parts:
            print(getattr(bench, part.replace("-", "_"))(), flush=True)


if __name__ == "__main__":
    main()
