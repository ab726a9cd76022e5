"""Whether a compiled model fits its device and, if not, what would make it fit. Every command asks here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edgednn.errors import EdgeDNNError
from edgednn.manifest import InputSpec, OutputSpec, Target
from edgednn.pipeline.options import Options
from edgednn.targets.base import Compiled
from firmware_sim.board.budget import MAX_STREAMED_LAYERS, Budget, budget, decoder_bytes, itemise, streamed_model_bytes
from firmware_sim.board.profiles import BOARDS, DEFAULT_BOARD, FIRMWARES, KIB, MODEL_AREA, QVGA, Board, Firmware, Size

if TYPE_CHECKING:
    from firmware_sim.k210.reading import Parsed

# The least that the vendor's own examples leave to Python.
_LEAST_PYTHON_HEAP = 256 * KIB
_HEAP_STEP = 32 * KIB
_FLASH_HERTZ = 80_000_000


@dataclass(frozen=True)
class Account:
    """One kind of memory, and what takes it."""

    name: str
    items: dict[str, int]
    # None where the user has not said how much there is.
    capacity: int | None

    @property
    def used(self) -> int:
        return sum(self.items.values())

    @property
    def shortfall(self) -> int:
        return 0 if self.capacity is None else max(self.used - self.capacity, 0)


@dataclass(frozen=True)
class FirmwareVerdict:
    name: str
    loads_format: bool
    fits: bool
    # Negative where it is short.
    spare_bytes: int
    # Whether its heap is known from a boot log. Otherwise it is an estimate.
    published: bool

    @property
    def word(self) -> str:
        return "fits" if self.fits else "too large" if self.loads_format else "cannot load v4"


@dataclass(frozen=True)
class Fix:
    """A way to run the model. Without a firmware, the model itself has to change."""

    advice: str
    firmware: str | None = None
    # None keeps the firmware's default.
    python_heap: int | None = None
    from_flash: bool = False


@dataclass(frozen=True)
class Verdict:
    # None where there is nothing to judge against.
    fits: bool | None
    summary: str
    budget: tuple[Account, ...]
    # The cheapest first. Empty if it fits.
    fixes: tuple[Fix, ...] = ()
    firmware: str | None = None
    firmwares: tuple[FirmwareVerdict, ...] = ()

    def __str__(self) -> str:
        short = [account for account in self.budget if account.shortfall]
        needs = (f"{account.name}: {itemise(account.items, account.capacity or 0)}" for account in short)
        return "\n  ".join((self.summary, *needs, *(fix.advice for fix in self.fixes)))


def judge_fit(target: Target, compiled: Compiled, spec: InputSpec, options: Options, decoder: int = 0) -> list[str]:
    """Raise if the model cannot fit a device that the user named. Return what they should know otherwise."""
    verdict = verdict_for(target, compiled.data, spec.image_shape is not None, options, decoder)
    if verdict.fits is False:
        if target == "tflite" or options.board or options.firmware:
            raise EdgeDNNError(f"{verdict}\n  Nothing was written. To see every layer: edgednn inspect MODEL")
        return [str(verdict)]
    if compiled.layout.format == "kmodel v4":
        return [f"These firmwares load v4: {', '.join(each.name for each in verdict.firmwares if each.loads_format)}."]
    return []


def verdict_for(target: Target, data: bytes, takes_images: bool, options: Options, decoder: int = 0) -> Verdict:
    """On a file's bytes, against the board and firmware, or the RAM and flash, that the options name."""
    if target == "tflite":
        return tflite_verdict(data, options.ram, options.flash)
    return kmodel_verdict(data, options.board, options.firmware, QVGA if takes_images else None, decoder)


def decoder_room(outputs: Sequence[OutputSpec], anchors: Sequence[tuple[float, float]], channels_first: bool) -> int:
    """What the firmware's YOLOv2 decoder borrows from the system heap; nothing for any other model."""
    head = next((output.shape for output in outputs if output.kind == "yolo2"), None)
    if head is None or not anchors:
        return 0
    boxes = len(anchors) * math.prod(head[-2:] if channels_first else head[:2])
    return decoder_bytes(boxes, math.prod(head) // boxes - 5)


def tflite_verdict(data: bytes, ram: int | None = None, flash: int | None = None) -> Verdict:
    from firmware_sim.formats import tflite
    from firmware_sim.micro.arena import arena

    planned = arena(tflite.loads(data))
    memory = Account("RAM", {"activations": planned.head, "runtime's records": planned.total - planned.head}, ram)
    storage = Account("Flash", {"model": len(data)}, flash)
    accounts = memory, storage
    if short := [f"{_kib(each.shortfall)} more {each.name}" for each in accounts if each.shortfall]:
        summary = f"The .tflite does not fit: it needs {' and '.join(short).replace('Flash', 'flash')}."
        return Verdict(False, summary, accounts, tuple(_tflite_fixes(data, memory, storage)))
    needs = f"{_kib(memory.used)} of RAM and {_kib(storage.used)} of flash"
    if ram or flash:
        return Verdict(True, f"The .tflite fits: it takes {needs}.", accounts)
    return Verdict(None, f"The .tflite takes {needs}. For a verdict, give --ram or --flash.", accounts)


def _tflite_fixes(data: bytes, memory: Account, storage: Account) -> Iterator[Fix]:
    from edgednn.targets.micro.planning import with_offline_plan
    from firmware_sim.formats import tflite
    from firmware_sim.micro.arena import arena

    if memory.shortfall:
        model = tflite.loads(data)
        overlapped = arena(with_offline_plan(model, overlap=True)).total
        if overlapped <= memory.used - memory.shortfall:
            yield Fix(f"Convert with --overlap: about {_kib(overlapped)} of RAM, with the reference kernels only.")
        elif memory.shortfall < memory.items["activations"]:
            share = _share(memory.shortfall, memory.items["activations"])
            yield Fix(f"Make the largest activations {share} smaller: a smaller input, or fewer channels early on.")
        else:
            yield Fix("Use fewer layers and channels: the runtime's own records already fill this RAM.")
    if storage.shortfall:
        share = _share(storage.shortfall, storage.used)
        yield Fix(f"Make the file {share} smaller: fewer channels, or global pooling before a dense layer.")


def kmodel_verdict(
    data: bytes, board: str | None = None, firmware: str | None = None, camera: Size | None = QVGA, decoder: int = 0
) -> Verdict:
    """For a script that holds the model, the camera's frame and the board's screen. By default on the full firmware."""
    from firmware_sim.k210.reading import parse

    profile, chosen = board_and_firmware(board, firmware)
    return Footprint(parse(data), profile, camera, profile.screen, decoder).verdict(chosen)


def board_and_firmware(board: str | None, firmware: str | None) -> tuple[Board, Firmware]:
    """By their names. The firmware is by default the board's own."""
    for kind, name, known in (("board", board, BOARDS), ("firmware", firmware, FIRMWARES)):
        if name and name not in known:
            raise EdgeDNNError(f"There is no {kind} {name!r}. Choose one of {', '.join(known)}.")
    profile = BOARDS[board] if board else DEFAULT_BOARD
    return profile, FIRMWARES[firmware or profile.firmware]


@dataclass(frozen=True)
class Footprint:
    """What a board's script holds at once."""

    model: "Parsed"
    board: Board
    camera: Size | None
    screen: Size | None
    decoder: int = 0
    # The least that a script which sets the Python heap itself can do with. None keeps each firmware's default.
    python_heap: int | None = None

    @property
    def format(self) -> str:
        return f"kmodel v{self.model.version}"

    def heap(self, firmware: Firmware, stream_buffers: int = 0) -> Budget:
        """With the whole model in memory, or with that many of its layers at a time."""
        held, working = self.model.file_bytes, self.model.program.main_bytes
        if stream_buffers:
            held = streamed_model_bytes(max(map(len, self.model.file.bodies)), stream_buffers)
        plain = budget(firmware, held, working, camera=self.camera, screen=self.screen, python_heap=self.python_heap)
        return Budget(firmware, {**plain.items, "box decoder": self.decoder})

    def stream_buffers(self, firmware: Firmware) -> int:
        """How many buffers there is room for when the model runs from flash. Two are faster; with 0 it cannot."""
        if self.model.version != 3 or firmware.family != "MaixPy" or self.model.file_bytes > len(MODEL_AREA):
            return 0
        allowed = (buffers for buffers, most in MAX_STREAMED_LAYERS.items() if len(self.model.file.bodies) <= most)
        return max((buffers for buffers in allowed if self.heap(firmware, buffers).fits), default=0)

    def verdict(self, chosen: Firmware) -> Verdict:
        verdicts = {name: self._on(each) for name, each in FIRMWARES.items()}
        own, heap = verdicts[chosen.name], self.heap(chosen)
        if own.fits:
            summary = f"The kmodel fits the {chosen.name} firmware, with {_kib(heap.spare)} to spare."
        elif own.loads_format:
            summary = f"The kmodel does not fit the {chosen.name} firmware: it needs {_kib(-heap.spare)} more."
        else:
            summary = f"The {chosen.name} firmware does not load a {self.format}."
        account = Account("System heap", {name: size for name, size in heap.items.items() if size}, chosen.heap_bytes)
        fixes = () if own.fits else self._fixes(chosen)
        return Verdict(own.fits, summary, (account,), fixes, chosen.name, tuple(verdicts.values()))

    def _on(self, firmware: Firmware) -> FirmwareVerdict:
        loads, heap = self.format in firmware.formats, self.heap(firmware)
        return FirmwareVerdict(firmware.name, loads, loads and heap.fits, heap.spare, firmware.heap_published)

    def _fixes(self, chosen: Firmware) -> tuple[Fix, ...]:
        """The first that works of each kind: another firmware, a smaller Python heap, running from flash."""
        firmwares = self._firmwares(chosen)
        kinds = (
            (Fix(f"{_moving(chosen, each)}.", each.name) for each in firmwares if self.heap(each).fits),
            filter(None, (self._smaller_heap(chosen, each) for each in firmwares)),
            filter(None, (self._from_flash(chosen, each) for each in firmwares)),
        )
        found = [fix for kind in kinds if (fix := next(kind, None))]
        # Doing two things is no fix where changing the firmware is enough.
        enough = found and not (found[0].python_heap or found[0].from_flash)
        found = [fix for fix in found if not enough or fix is found[0] or fix.firmware == chosen.name]
        if self.format in chosen.formats:
            return (*found, self._smaller_model(chosen))
        return (*found, Fix("Change the layers that need v4; edgednn convert --kmodel-version 3 lists them."))

    def _firmwares(self, chosen: Firmware) -> list[Firmware]:
        """Those that suit the board and load the file: the chosen one, then those that give up least."""
        special = {board.firmware for board in BOARDS.values()} - {DEFAULT_BOARD.firmware}
        suitable = {self.board.firmware} if self.board.firmware in special else FIRMWARES.keys() - special
        others = [each for each in FIRMWARES.values() if each.name in suitable and each.family == chosen.family]
        others.sort(key=lambda each: (not each.ide, not each.full_image_library, -each.heap_bytes))
        return [each for each in dict.fromkeys((chosen, *others)) if self.format in each.formats]

    def _smaller_heap(self, chosen: Firmware, firmware: Firmware) -> Fix | None:
        spare = self.heap(firmware).spare
        size = (firmware.python_heap_bytes + spare) // _HEAP_STEP * _HEAP_STEP
        if self.python_heap or spare >= 0 or size < _LEAST_PYTHON_HEAP:
            return None
        step = f"shrink the Python heap to {size // KIB} KiB: Maix.utils.gc_heap_size({size}), then reset"
        return Fix(_advice(chosen, firmware, step), firmware.name, python_heap=size)

    def _from_flash(self, chosen: Firmware, firmware: Firmware) -> Fix | None:
        from firmware_sim.maixpy.network import SPI_CLOCKS_PER_BYTE

        if not self.stream_buffers(firmware):
            return None
        delay = 1000 * self.model.file_bytes * SPI_CLOCKS_PER_BYTE / _FLASH_HERTZ
        step = f"run it from flash with KPU.load_flash, at an estimated {delay:.0f} ms more for each run"
        return Fix(_advice(chosen, firmware, step), firmware.name, from_flash=True)

    def _smaller_model(self, firmware: Firmware) -> Fix:
        weights, working = self.model.file_bytes, self.model.program.main_bytes
        share = _share(-self.heap(firmware).spare, weights + working)
        how = "fewer channels, or narrower dense layers" if weights > working else "a smaller input or output"
        return Fix(f"Make the model {share} smaller, with {how}.")


def _moving(chosen: Firmware, other: Firmware) -> str:
    features = (
        ("IDE support", chosen.ide, other.ide),
        ("some image algorithms", chosen.full_image_library, other.full_image_library),
    )
    lost = " and ".join(name for name, before, after in features if before and not after)
    return f"Flash the {other.name} firmware" + (f" (it drops {lost})" if lost else "")


def _advice(chosen: Firmware, firmware: Firmware, step: str) -> str:
    return f"{step[0].upper()}{step[1:]}." if firmware is chosen else f"{_moving(chosen, firmware)}, and {step}."


def _share(part: int, whole: int) -> str:
    return f"{min(math.ceil(100 * part / whole), 99)}%"


def _kib(size: int) -> str:
    return f"{size:,} bytes" if size < KIB else f"{size / KIB:,.1f} KiB"
