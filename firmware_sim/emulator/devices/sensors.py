"""Image sensors on the camera's I2C bus. They scale, crop and flip; exposure and colour are the given images' own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from firmware_sim.board.profiles import QVGA, Size
from firmware_sim.emulator.devices.i2c import I2cPart
from firmware_sim.kernels import Array
from firmware_sim.maixpy import pixels


class ImageSensor(I2cPart, ABC):
    address: int
    _PAGE_REGISTER: int
    # The page and register of the flips, and the bits that flip across and down.
    _FLIPS: tuple[int, int]
    _FLIP_BITS: tuple[int, int]

    def __init__(self, scene: Callable[[], Array]) -> None:
        super().__init__()
        self._scene = scene
        self._upright: int | None = None
        self._pages: dict[tuple[int, int], int] = {}
        self._page = 0

    def read(self, register: int) -> int:
        return self.identity.get(register) or self._value(self._page, register)

    def write(self, register: int, value: int) -> None:
        if register == self._PAGE_REGISTER:
            self._page = value & 3
        self._pages[self._page, register] = value
        if self._upright is None and (self._page, register) == self._FLIPS:
            self.take_as_upright()

    def take_as_upright(self) -> None:
        """With the flips as they are now, the images appear as they are. At first, the driver's own setting counts."""
        self._upright = self._value(*self._FLIPS)

    def frame(self, size: Size) -> Array:
        """uint8 [height, width, 3]: as much of the sensor's output as the camera interface takes."""
        (left, top), output = self._origin(), self._output_size()
        output = max(output[0], left + size[0]), max(output[1], top + size[1])
        scene = pixels.as_sensed(self._scene(), output)
        flipped = self._value(*self._FLIPS) ^ (self._upright or 0)
        across, down = (-1 if flipped & bit else 1 for bit in self._FLIP_BITS)
        return scene[::down, ::across][top : top + size[1], left : left + size[0]]

    @abstractmethod
    def _output_size(self) -> Size: ...

    def _origin(self) -> Size:
        return 0, 0

    def _value(self, page: int, register: int) -> int:
        return self._pages.get((page, register), 0)


class Ov2640(ImageSensor):
    address = 0x30
    identity: Mapping[int, int] = {0x0A: 0x26, 0x0B: 0x42, 0x1C: 0x7F, 0x1D: 0xA2}
    _PAGE_REGISTER, _FLIPS, _FLIP_BITS = 0xFF, (1, 0x04), (0x80, 0x40)

    def _output_size(self) -> Size:
        return 4 * self._value(0, 0x5A), 4 * self._value(0, 0x5B)


class Gc0328(ImageSensor):
    address = 0x21
    identity: Mapping[int, int] = {0xF0: 0x9D}
    _PAGE_REGISTER, _FLIPS, _FLIP_BITS = 0xFE, (0, 0x17), (1, 2)

    def _output_size(self) -> Size:
        step = self._value(0, 0x59) & 15 or 2
        return 2 * QVGA[0] // step, 2 * QVGA[1] // step

    def _origin(self) -> Size:
        left, top = ((self._value(0, high) & 3) << 8 | self._value(0, high + 1) for high in (0x53, 0x51))
        return left, top


def sensor_for(camera: str | None) -> type[ImageSensor]:
    """An OV2640 stands in for those that are not modelled, since every firmware knows it."""
    return {"GC0328": Gc0328}.get(camera or "", Ov2640)
