"""Whether a kmodel fits a board's firmware in the script that deploy writes and, if not, what would make it fit."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from edgednn.errors import EdgeDNNError, naming
from edgednn.inputs.base import LISTED_FLOAT_BYTES
from edgednn.inputs.image.camera import FrameResizing
from edgednn.targets.base import Signature
from edgednn.targets.verdict import Account, FirmwareVerdict, Fix, Verdict
from firmware_sim.board.budget import (
    MAX_STREAMED_LAYERS,
    SMALLEST_PYTHON_HEAP,
    TRIM_THRESHOLD,
    TRIMMING_READ,
    Budget,
    budget,
    camera_bytes,
    flash_buffer_bytes,
    streamed_model_bytes,
)
from firmware_sim.board.profiles import (
    BOARDS,
    DEFAULT_BOARD,
    FIRMWARES,
    KIB,
    MODEL_AREA,
    QVGA,
    Board,
    Firmware,
    Size,
    alternatives,
)
from firmware_sim.formats import kmodel_v3
from firmware_sim.formats.records import align
from firmware_sim.k210.reading import Parsed, parse
from firmware_sim.units import byte_size

# Estimates of what a script takes of the Python heap, in bytes.
_SCRIPT_BYTES = 64 * KIB
_LABEL_BYTES = 80
_HEAP_STEP = 16 * KIB
_FLASH_HERTZ = 80_000_000


def board_and_firmware(board: str | None, firmware: str | None) -> tuple[Board, Firmware]:
    """By their names, or the firmware by the path of its image. The firmware is by default the board's own."""
    if firmware and firmware not in FIRMWARES and Path(firmware).is_file():
        from firmware_sim.emulator.image import FirmwareImage
        from firmware_sim.emulator.profile import profile_of

        with naming("use", "the firmware"):
            return board_and_firmware(board, None)[0], profile_of(FirmwareImage.read(Path(firmware)))
    for kind, name, known in (("board", board, BOARDS), ("firmware", firmware, FIRMWARES)):
        if name and name not in known:
            raise EdgeDNNError(f"There is no {kind} {name!r}. Choose one of {', '.join(known)}.")
    profile = BOARDS[board] if board else DEFAULT_BOARD
    return profile, FIRMWARES[firmware or profile.firmware]


def camera_resizing(model: Signature) -> FrameResizing | None:
    """How the script gets a sample from the camera, if it does."""
    resizing = model.input.frame_resizing
    if resizing and resizing.reduced and not any(output.finds_objects for output in model.outputs):
        return resizing.reduced
    return resizing


@dataclass(frozen=True)
class Footprint:
    """What the script holds at once. It loads the model first, and sets the size of the Python heap itself."""

    model: Parsed
    signature: Signature
    board: Board
    screen: Size | None
    on_card: bool = False
    self_test: bool = False

    @classmethod
    def of(cls, data: bytes, signature: Signature, board: Board) -> Self:
        return cls(parse(data), signature, board, board.screen)

    @property
    def format(self) -> str:
        return f"kmodel v{self.model.version}"

    @property
    def _resizing(self) -> FrameResizing | None:
        return None if self.self_test else camera_resizing(self.signature)

    def least_python_heap(self, firmware: Firmware) -> int:
        model = self.signature
        # Labels that the screen cannot show get a second list.
        lists = 1 if all(label.isascii() and label.isprintable() for label in model.labels) else 2
        needed = _SCRIPT_BYTES + lists * sum(_LABEL_BYTES + len(ascii(label)) for label in model.labels)
        needed += self._resizing.heap_bytes if self._resizing else model.input.script_heap_bytes
        needed += sum(each.script_heap_bytes for each in model.outputs)
        if firmware.family == "CanMV":
            needed += LISTED_FLOAT_BYTES * sum(each.size for each in model.outputs)
        return max(align(needed, _HEAP_STEP), SMALLEST_PYTHON_HEAP)

    def heap(self, firmware: Firmware, stream_buffers: int = 0, share: float = 1) -> Budget:
        """With that share of the model in memory, or with that many of its layers at a time.

        The Python heap keeps the firmware's default size if that suits both the script and the model.
        """
        held, working = round(share * self.model.file_bytes), round(share * self.model.program.main_bytes)
        if firmware.family == "CanMV":
            # Its runtime, the vendor's SDK, copies the weights of each fully connected layer in order to run it.
            dense = (layer for layer in self.model.file.layers if isinstance(layer, kmodel_v3.FullyConnected))
            working += round(share * max((layer.weights.nbytes + layer.bias.nbytes for layer in dense), default=0))
        if stream_buffers:
            held = streamed_model_bytes(max(map(len, self.model.file.bodies)), stream_buffers)
        # Loading from flash borrows a little less than the script's read after it may need.
        borrowed = 0 if self.on_card or stream_buffers else working + TRIM_THRESHOLD + flash_buffer_bytes(TRIMMING_READ)
        camera = self._resizing.frame if self._resizing else None
        least = self.least_python_heap(firmware)
        usual, tightest = (
            budget(firmware, held, working, camera=camera, screen=self.screen, python_heap=size, borrowed=borrowed)
            for size in (max(least, firmware.python_heap_bytes), least)
        )
        return usual if usual.fits else tightest

    def stream_buffers(self, firmware: Firmware) -> int:
        """How many buffers there is room for when the model runs from flash. Two are faster; with 0 it cannot."""
        if self.model.version != 3 or firmware.family != "MaixPy" or self.model.file_bytes > len(MODEL_AREA):
            return 0
        allowed = (buffers for buffers, most in MAX_STREAMED_LAYERS.items() if len(self.model.file.bodies) <= most)
        return max((buffers for buffers in allowed if self.heap(firmware, buffers).fits), default=0)

    def verdict(self, chosen: Firmware) -> Verdict:
        verdicts = {name: self._on(each) for name, each in (FIRMWARES | {chosen.name: chosen}).items()}
        own, heap = verdicts[chosen.name], self.heap(chosen)
        if own.fits:
            summary = f"The kmodel fits the {chosen.name} firmware, with {byte_size(heap.spare)} to spare."
            summary += self._conditions(chosen, heap)
        elif own.loads_format:
            summary = f"The kmodel does not fit the {chosen.name} firmware: it needs {byte_size(-heap.spare)} more."
        else:
            summary = f"The {chosen.name} firmware does not load a {self.format}."
        account = Account("System heap", {name: size for name, size in heap.items.items() if size}, chosen.heap_bytes)
        fixes = () if own.fits else self._fixes(chosen)
        return Verdict(own.fits, summary, (account,), fixes, chosen.name, tuple(verdicts.values()), alternatives=True)

    def _conditions(self, firmware: Firmware, heap: Budget) -> str:
        """What a script of the user's own would have to do, too."""
        steps = []
        if heap.python_heap < firmware.python_heap_bytes:
            steps.append(f"shrink the Python heap, with Maix.utils.gc_heap_size({heap.python_heap}) and a reset")
        if not self.on_card and heap.spare + self.model.program.main_bytes < flash_buffer_bytes(self.model.file_bytes):
            steps.append("load the model before it starts camera and screen")
        if (resizing := self._resizing) and camera_bytes(QVGA) - camera_bytes(resizing.frame) > heap.spare:
            steps.append(f"set the camera to {resizing.frame_name}")
        return f" A script has to {', and '.join(steps)}, as that of edgednn deploy does." if steps else ""

    def _on(self, firmware: Firmware) -> FirmwareVerdict:
        loads, heap = self.format in firmware.formats, self.heap(firmware)
        return FirmwareVerdict(firmware.name, loads, loads and heap.fits, heap.spare, firmware.heap_measured)

    def _fixes(self, chosen: Firmware) -> tuple[Fix, ...]:
        """The first that works of each kind: another firmware, another way to deploy, running from flash."""
        firmwares = [each for each in alternatives(self.board, chosen) if self.format in each.formats]
        fixes = [self._fix(chosen, each) for each in firmwares if self.heap(each).fits][:1]
        if chosen in firmwares:
            others = (
                (replace(self, on_card=True), "load it from an SD card", "--sd"),
                (replace(self, screen=None), "do without the screen", "--no-screen"),
            )
            fixes += [other._fix(chosen, chosen, step, flag) for other, step, flag in others if other.heap(chosen).fits]
        # Doing two things is no fix where one is enough.
        streaming = [each for each in firmwares if self.stream_buffers(each) and (each is chosen or not fixes)]
        fixes += [self._from_flash(chosen, each) for each in streaming[:1]]
        if chosen in firmwares:
            return (*fixes, self._smaller_model(chosen))
        return (*fixes, Fix("Change the layers that need v4; edgednn convert --kmodel-version 3 lists them."))

    def _fix(self, chosen: Firmware, firmware: Firmware, step: str = "", option: str = "", buffers: int = 0) -> Fix:
        steps, options = [step], [option]
        if firmware is not chosen:
            steps, options = [_moving(chosen, firmware), step], [f"--firmware {firmware.name}", option]
        advice = f"{', and '.join(filter(None, steps))}. For that, deploy with {' and '.join(filter(None, options))}."
        size = self.heap(firmware, buffers).python_heap
        python_heap = None if size == firmware.python_heap_bytes else size
        return Fix(advice[0].upper() + advice[1:], firmware.name, python_heap, from_flash=buffers > 0)

    def _from_flash(self, chosen: Firmware, firmware: Firmware) -> Fix:
        from firmware_sim.maixpy.network import SPI_CLOCKS_PER_BYTE

        delay = 1000 * self.model.file_bytes * SPI_CLOCKS_PER_BYTE / _FLASH_HERTZ
        step = f"run it from flash with KPU.load_flash, at an estimated {delay:.0f} ms more for each run"
        return self._fix(chosen, firmware, step, "--port or --kfpkg", self.stream_buffers(firmware))

    def _smaller_model(self, firmware: Firmware) -> Fix:
        cut = next((cut for cut in range(1, 100) if self.heap(firmware, share=1 - cut / 100).fits), None)
        if cut is None:
            return Fix("Give the model a smaller input: the script's images alone fill the memory.")
        weights, working = self.model.file_bytes, self.model.program.main_bytes
        how = "fewer channels, or narrower dense layers" if weights > working else "a smaller input or output"
        return Fix(f"Make the model {cut}% smaller, with {how}.")


def _moving(chosen: Firmware, other: Firmware) -> str:
    features = (
        ("IDE support", chosen.ide, other.ide),
        ("some image algorithms", chosen.full_image_library, other.full_image_library),
    )
    lost = " and ".join(name for name, before, after in features if before and not after)
    return f"flash the {other.name} firmware" + (f" (it drops {lost})" if lost else "")
