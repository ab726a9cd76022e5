"""Whether a kmodel fits a board's firmware beside camera and screen and, if not, what would make it fit."""

from dataclasses import dataclass

from edgednn.errors import EdgeDNNError
from edgednn.targets.verdict import Account, FirmwareVerdict, Fix, Verdict, percent
from firmware_sim.board.budget import MAX_STREAMED_LAYERS, Budget, budget, streamed_model_bytes
from firmware_sim.board.profiles import BOARDS, DEFAULT_BOARD, FIRMWARES, KIB, MODEL_AREA, Board, Firmware, Size
from firmware_sim.k210.reading import Parsed
from firmware_sim.units import byte_size

# The least that the vendor's own examples leave to Python.
_LEAST_PYTHON_HEAP = 256 * KIB
_HEAP_STEP = 32 * KIB
_FLASH_HERTZ = 80_000_000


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

    model: Parsed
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
            summary = f"The kmodel fits the {chosen.name} firmware, with {byte_size(heap.spare)} to spare."
        elif own.loads_format:
            summary = f"The kmodel does not fit the {chosen.name} firmware: it needs {byte_size(-heap.spare)} more."
        else:
            summary = f"The {chosen.name} firmware does not load a {self.format}."
        account = Account("System heap", {name: size for name, size in heap.items.items() if size}, chosen.heap_bytes)
        fixes = () if own.fits else self._fixes(chosen)
        return Verdict(own.fits, summary, (account,), fixes, chosen.name, tuple(verdicts.values()), alternatives=True)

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
        step = f"shrink the Python heap to {byte_size(size)}: Maix.utils.gc_heap_size({size}), then reset"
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
        share = percent(-self.heap(firmware).spare, weights + working)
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
