"""An image's first boot, on blank flash: what the firmware says about itself, and where its functions lie."""

import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import FILE_SYSTEM_AREA, MODEL_AREA
from firmware_sim.emulator.bus import Crash
from firmware_sim.emulator.chip import Parts
from firmware_sim.emulator.devices.sensors import Ov2640
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.machine import INTERRUPT, Machine
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.maixpy.hardware import COLOUR_BARS

STARTUP_SCRIPTS = ("boot.py", "main.py")
_PAUSE = re.compile(rb"init end|(?=>>> )")
# A built-in function is an object whose last word points to its C code. Whatever a firmware lacks gives 0.
_ASK = """
def ask(text):
    try:
        return eval(text)
    except Exception:
        return 0
for name in %r:
    try:
        exec("import " + name)
    except Exception:
        pass
"""
_MODULES = ("Maix", "maix", "KPU", "sensor", "lcd", "time", "gc", "os", "machine", "_thread")


class Builtin(StrEnum):
    """The functions that a run watches or calls, each under its names in MaixPy and CanMV."""

    START_CAMERA = "sensor.reset sensor.binocular_reset"
    SNAPSHOT = "sensor.snapshot"
    DISPLAY = "lcd.display"
    LOAD_MODEL = "KPU.load KPU.load_flash maix.KPU.load_kmodel maix.KPU.load"
    RUN_MODEL = "KPU.forward KPU.run_yolo2 maix.KPU.run_with_output maix.KPU.run"
    START_THREAD = "_thread.start_new_thread"
    READ_UART = "machine.UART.any machine.UART.read machine.UART.readline machine.UART.readchar"
    USE_PIN = "Maix.GPIO.value maix.GPIO.value"
    MARK = "time.ticks_cpu"
    HEAP_FREE = "Maix.utils.heap_free maix.utils.heap_free"
    COLLECT = "gc.collect"
    ALLOCATED = "gc.mem_alloc"


@dataclass(frozen=True)
class ImageFacts:
    release: str
    module: str  # MaixPy's "Maix", or CanMV's "maix"
    loads_v4: bool
    # The system heap with the Python heap still to come out of it, if the firmware can tell.
    heap_bytes: int | None
    python_heap_bytes: int
    functions: dict[Builtin, list[int]]
    file_system: bytes  # formatted, with empty start-up scripts


@lru_cache(maxsize=32)
def introspect(image: FirmwareImage) -> ImageFacts:
    flash = Flash()
    flash.write(MODEL_AREA.start, _smallest_v4())
    machine = Machine(image, Parts(flash, Ov2640, lambda: COLOUR_BARS))
    with machine.interruptible():
        # Ctrl-C in the firmware's pause forestalls its demonstration, which would keep a screen buffer.
        machine.expect(_PAUSE, "starting")
        machine.chip.console.receive(INTERRUPT)
        machine.boot_to_raw_repl()
        machine.execute(_ASK % (_MODULES,))

        def ask(*questions: str, form: str = ".*") -> list[str]:
            answers = machine.execute(f"for text in {questions!r}: print(ask(text))").splitlines()
            if len(answers) != len(questions) or not all(re.fullmatch(form, answer) for answer in answers):
                raise machine.failure(f"answered {answers!r:.80} to {', '.join(questions)}")
            return answers

        def numbers(*questions: str) -> list[int]:
            return list(map(int, ask(*questions, form="-?[0-9]{1,20}")))

        is_canmv, release = ask("bool(maix)", "os.uname().version")
        module = "maix" if is_canmv == "True" else "Maix"
        free, python_heap = numbers(f"{module}.utils.heap_free()", f"{module}.utils.gc_heap_size()")
        objects = {call: numbers(*(f"id({name})" for name in call.split())) for call in Builtin}
        functions = {call: [_code_of(machine, at) for at in found if at] for call, found in objects.items()}
        for name in STARTUP_SCRIPTS:
            machine.write_file(f"/flash/{name}", b"")
        file_system = flash.read(FILE_SYSTEM_AREA.start, len(FILE_SYSTEM_AREA))
        loads_v4 = module == "maix"
        # Last, because old releases crash on a file that they do not know.
        with suppress(FirmwareError):
            load = f"print(ask('bool(KPU.load({MODEL_AREA.start}))'))"
            loads_v4 = loads_v4 or machine.execute(load).endswith("True\n")
    heap = free + python_heap if free else None
    return ImageFacts(release, module, loads_v4, heap, python_heap, functions, file_system)


def _smallest_v4() -> bytes:
    source, target = (v4.Range(v4.Memory.MAIN, v4.DataType.FLOAT32, start, 4) for start in (0, 8))
    return v4.dumps(v4.KModel((v4.MemoryCopy(source, target),), (source,), ((1, 1, 1, 1),), (target,), 16))


def _code_of(machine: Machine, address: int) -> int:
    """After its type, a function of any number of arguments has their limits, which are no address."""
    try:
        _, second, third = machine.chip.bus.memory(address % 2**32, 24, "a function").view("<u8").tolist()
    except Crash:
        raise machine.failure(f"has a function at {address:#x}, where there is no memory") from None
    return int(second if second >> 31 == 1 else third)
