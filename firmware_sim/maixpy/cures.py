"""Ways out of a full heap. Each is named only once the script has run with it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

from firmware_sim.board.budget import SMALLEST_PYTHON_HEAP, Budget
from firmware_sim.board.profiles import KIB, alternatives
from firmware_sim.formats.records import align
from firmware_sim.maixpy.hardware import Hardware

# The peaks of the system heap and the Python heap, or None if the script does not get through on this hardware.
Trial = Callable[[Hardware], tuple[Budget, Budget] | None]

_PLENTY = 2**25
# For the script's own small objects, which the simulator does not count.
_SMALL_OBJECTS = 64 * KIB
_STEP = 4 * KIB


def heap_cures(hardware: Hardware, trial: Trial) -> str:
    roomy = replace(hardware.firmware, heap_bytes=2 * _PLENTY)
    peaks = trial(_unobserved(replace(hardware, firmware=roomy, python_heap_bytes=_PLENTY)))
    cures = _working(hardware, trial, *peaks) if peaks else ()
    return f"Make room with {', or '.join([*cures, 'a smaller model, frame size or images'])}."


def _working(hardware: Hardware, trial: Trial, system: Budget, python: Budget) -> Iterator[str]:
    """With this firmware, and with the first other one that does."""
    least = max(align(python.used + _SMALL_OBJECTS, _STEP), SMALLEST_PYTHON_HEAP)
    for firmware in alternatives(hardware.board, hardware.firmware):
        most = (firmware.heap_bytes - system.used + python.capacity) // _STEP * _STEP
        size = min(max(firmware.python_heap_bytes, least), most)
        if size < least or not trial(_unobserved(replace(hardware, firmware=firmware, python_heap_bytes=size))):
            continue
        heap = f"Maix.utils.gc_heap_size({size}) and a reset (here: --python-heap {size})"
        if firmware == hardware.firmware:
            yield heap
            continue
        unchanged = size == (hardware.python_heap_bytes or firmware.python_heap_bytes)
        yield f"the {firmware.name} firmware (here: --firmware {firmware.name})" + f" and {heap}" * (not unchanged)
        return


def _unobserved(hardware: Hardware) -> Hardware:
    """A trial prints nothing, shows nothing and changes no file."""
    quiet = Hardware()
    return replace(
        hardware,
        spiffs=copy.deepcopy(hardware.spiffs),
        keep_card=True,
        console=quiet.console,
        screen=None,
        on_frame=quiet.on_frame,
    )
