"""A model in the board's memory: what MaixPy's and CanMV's KPU modules have in common."""

from functools import cache, partial
from typing import Any

import numpy as np

from firmware_sim import k210
from firmware_sim.board.budget import DRIVER_BYTES, flash_buffer_bytes, streamed_model_bytes
from firmware_sim.board.profiles import FILE_SYSTEM_AREA, FIRMWARES, FLASH_BYTES, MODEL_AREA
from firmware_sim.errors import FirmwareError
from firmware_sim.formats.files import is_tflite, kmodel_version, swap_words
from firmware_sim.kernels import Array
from firmware_sim.maixpy.image import Image
from firmware_sim.maixpy.session import Session, script_position

# Estimates from the vendor's published timings.
LOAD_TIME_PER_BYTE = 0.16e-6
SPI_CLOCKS_PER_BYTE = 2
DUAL_BUFFER_SHARE = 0.7  # the part of the reading that a second buffer does not hide
NOMINAL_MHZ = 400


def read_flash(session: Session, address: int) -> bytes:
    """From the address on, as far as a model there can reach."""
    flash, firmware = session.hardware.flash, session.hardware.firmware
    end = next((written.stop for written in reversed(flash.written) if address in written), None)
    if end and (address in firmware.flash_area or end > FILE_SYSTEM_AREA.start):
        neighbour = f"the {firmware.name} firmware" if address in firmware.flash_area else "the file system"
        session.note(
            "flash-overlap",
            f"On a board, a model at {address:#x} can overlap {neighbour}. "
            f"Models are safe from {MODEL_AREA.start:#x} up to {MODEL_AREA.stop:#x}.",
        )
    last = max((written.stop for written in flash.written), default=0)
    return flash.read(address, min(max(last - address, 0) + 8, FLASH_BYTES))


def read_file(session: Session, path: str) -> bytes:
    """No further than is sure to overfill the heap."""
    return session.files.read(path, 4 * session.hardware.firmware.heap_bytes)


def _place(source: int | str) -> str:
    return source if isinstance(source, str) else f"The flash at {source:#x}"


def refusal(session: Session, source: int | str, data: bytes) -> str | None:
    """Why the firmware does not take these bytes for a model, if it does not."""
    firmware, found, place = session.hardware.firmware, kmodel_version(data), _place(source)
    if f"kmodel v{found}" in firmware.formats:
        return None
    if found == 4:
        able = ", ".join(other.name for other in FIRMWARES.values() if other.loads_v4)
        return f"{place} holds a kmodel v4, which the {firmware.name} firmware does not load. These do: {able}."
    if found:
        return f"{place} holds a kmodel v{found}, which no MaixPy firmware loads. Convert the source model to v3 or v4."
    if data.startswith(b"PK"):
        return f"{place} holds a .kfpkg, which is a zip for the flasher. Use the .kmodel inside it."
    if kmodel_version(swap_words(data[:8])):
        return f"{place} has the wrong byte order: load_flash() needs every 32-bit word reversed, and load() does not."
    if is_tflite(data):
        return f"{place} holds a .tflite file. Convert it to a kmodel first."
    if data.startswith(b"\xff" * 4):
        starts = ", ".join(f"{written.start:#x}" for written in session.hardware.flash.written)
        cure = f"Flashed files start at {starts}." if starts else "Put one there with --flash ADDRESS:FILE."
        return f"{place} is blank: no model was flashed there. {cure}"
    return f"{place} does not start with a kmodel header."


class LoadedModel:
    """Raises FirmwareError for a damaged model, and `out_of_memory` when the system heap is too small."""

    def __init__(
        self,
        session: Session,
        source: int | str,
        data: bytes,
        out_of_memory: Exception,
        spi_hertz: int = 0,
        dual_buffer: bool = False,
    ) -> None:
        self._session, self.source = session, source
        try:
            self.model = k210.load(data)
        except FirmwareError as error:
            raise FirmwareError(f"{_place(source)} is no sound model: {error}.") from None
        self.layer_count = len(self.model.file.layers)
        self._first_layers = cache(partial(k210.load, data))
        self.results: list[Array] = []
        self._freed_at = 0
        self._streaming_time = 0.0
        size = self.model.file_bytes
        if spi_hertz:
            self._streaming_time = size * SPI_CLOCKS_PER_BYTE / spi_hertz * (DUAL_BUFFER_SHARE if dual_buffer else 1)
            size = streamed_model_bytes(max(map(len, self.model.file.bodies)), 2 if dual_buffer else 1)
        self._blocks = [session.reserve("model", size, out_of_memory)]
        if isinstance(source, int) and not spi_hertz:
            session.reserve("loading from flash", flash_buffer_bytes(size), None)
        try:
            self._blocks.append(session.reserve("working memory", self.model.main_memory, out_of_memory))
            session.driver_block = session.driver_block or session.reserve("drivers", DRIVER_BYTES, out_of_memory)
        except type(out_of_memory):
            self.free()
            raise
        self._loaded_at = script_position()
        session.record.unused_models.add(self._loaded_at)
        session.pulse(size * LOAD_TIME_PER_BYTE)

    @property
    def loaded(self) -> bool:
        return bool(self._blocks)

    @property
    def active(self) -> k210.K210Model:
        """The model as far as `layer_count` lets it run."""
        return self.model if self.layer_count == len(self.model.file.layers) else self._first_layers(self.layer_count)

    def free(self) -> None:
        self._freed_at = self._freed_at or script_position()[1]
        self._blocks.clear()

    def check_loaded(self) -> None:
        if not self.loaded:
            self._session.crash("freed-model", f"This model was freed by deinit() at line {self._freed_at}.")

    def planes(self, image: Image, no_buffer: Exception) -> Array:
        planes = image.planes(no_buffer)
        if image.staleness:
            self._session.note(
                "stale-ai-buffer",
                f"The model sees {image.staleness}, because the KPU reads the image's AI buffer and not its pixels. "
                "Call pix_to_ai() after the last change.",
            )
        return planes

    def run(self, values: Array) -> None:
        """The firmware takes the input's bytes on trust, whatever their type and number."""
        self.check_loaded()
        self._session.record.unused_models.discard(self._loaded_at)
        port = self.model.input
        size = int(np.prod(port.shape))
        if (values.dtype, values.size) != (port.dtype, size) or (values.ndim == 3 and values.shape != port.shape[-3:]):
            self._session.note(
                "input",
                f"The model takes {'x'.join(map(str, port.shape))} {port.dtype} values and is given "
                f"{'x'.join(map(str, values.shape))} {values.dtype}. The firmware reads the bytes regardless, so the "
                "results mean nothing.",
            )
        sample = np.frombuffer(values.tobytes().ljust(size * port.dtype.itemsize, b"\0"), port.dtype, size)
        try:
            model = self.active
            results = model.run(sample.reshape(1, *port.shape))
        except FirmwareError as error:
            self._session.crash("model", f"The model cannot run: {error}.")
        self.results = [np.ascontiguousarray(result).reshape(-1) for result in results]
        seconds = model.milliseconds.typical / 1000 * NOMINAL_MHZ / self._session.hardware.kpu_mhz
        self._session.pulse(seconds + self._streaming_time)

    def read(self, index: int, dtype: np.dtype[Any]) -> Array:
        """An output's bytes as this type, whatever they are."""
        result = self.results[index]
        return np.frombuffer(result, dtype, result.nbytes // dtype.itemsize)
