"""Whether a compiled model fits the device."""

from edgednn.errors import EdgeDNNError
from edgednn.manifest import InputSpec, Target
from edgednn.pipeline.options import Options
from edgednn.targets import Compiled
from firmware_sim.board.budget import budget
from firmware_sim.board.profiles import BOARDS, DEFAULT_BOARD, FIRMWARES, QVGA


def judge_fit(target: Target, compiled: Compiled, spec: InputSpec, options: Options) -> list[str]:
    """Raise if the model cannot fit a device that the user named. Return what they should know otherwise."""
    if target == "tflite":
        needs = ("RAM", compiled.ram, options.ram), ("flash", len(compiled.data), options.flash)
        if short := [f"{need:,} bytes of {what}, not {has:,}" for what, need, has in needs if has and need > has]:
            raise EdgeDNNError(f"The .tflite needs {' and '.join(short)}.")
        return []
    board = BOARDS[options.board] if options.board else DEFAULT_BOARD
    firmware = FIRMWARES[options.firmware or board.firmware]
    heap = budget(firmware, len(compiled.data), compiled.ram, camera=spec.picture and QVGA, screen=board.screen)
    problems = [] if heap.fits else [f"The kmodel does not fit the {firmware.name} firmware: it needs {heap}."]
    if compiled.layout.format not in firmware.formats:
        problems.append(f"The {firmware.name} firmware does not load a {compiled.layout.format}.")
    if problems and (options.board or options.firmware):
        raise EdgeDNNError(" ".join(problems))
    if compiled.layout.format == "kmodel v4":
        problems.append(f"These firmwares load v4: {', '.join(name for name, f in FIRMWARES.items() if f.loads_v4)}.")
    return problems
