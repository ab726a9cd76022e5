"""What a script takes from the system heap, item by item."""

from dataclasses import dataclass

from firmware_sim.board.profiles import KIB, QVGA, Firmware, Size
from firmware_sim.units import byte_size

# What the firmware falls back to when the stored size of the Python heap cannot be met.
SMALLEST_PYTHON_HEAP = 128 * KIB
# The most layers that `load_flash` runs, by its number of buffers. With one, as many as 4,096 bytes of header list.
MAX_STREAMED_LAYERS = {1: 507, 2: 255}
# What the KPU's, the screen's and the card's drivers take beside the large blocks: up to 20 KiB in the images measured.
DRIVER_BYTES = 24 * KIB
# malloc gives the free end of its heap back only from this size on, and cannot join a smaller one to a new block.
TRIM_THRESHOLD = 128 * KIB
# Reading so much flash borrows more than that, so whatever loading a model has left over is then given back.
TRIMMING_READ = 33 * KIB
_PAGE, _FLASH_READ = 4 * KIB, 64 * KIB


def _pages(size: int) -> int:
    """The heap grows by whole pages, and each block has a header."""
    return (size // _PAGE + 1) * _PAGE


def camera_bytes(frame: Size, buffers: int = 1) -> int:
    """RGB565 pixels plus three planes for the KPU. Neither a window nor greyscale makes it less."""
    return sum(_pages(depth * frame[0] * frame[1]) for depth in (2, 3)) * buffers


def screen_bytes(screen: Size) -> int:
    return _pages(2 * screen[0] * screen[1])


def flash_buffer_bytes(model_bytes: int) -> int:
    """What reading a model from flash borrows: the driver takes a word for each byte, 64 KiB at a time."""
    return 4 * min(model_bytes, _FLASH_READ) + 130


def decoder_bytes(boxes: int, classes: int) -> int:
    """What `run_yolo2` borrows during each call, for one box per anchor and grid cell."""
    return boxes * (24 + 4 * (classes + 1))


def streamed_model_bytes(largest_layer: int, buffers: int = 1) -> int:
    """What stands in for the whole file when `load_flash` reads each layer from flash as it runs."""
    return 4352 + buffers * (largest_layer + 256)


@dataclass(frozen=True)
class Budget:
    """A heap, and what takes how much of it."""

    capacity: int
    items: dict[str, int]

    @property
    def used(self) -> int:
        return sum(self.items.values())

    @property
    def python_heap(self) -> int:
        return self.items["Python heap"]

    @property
    def spare(self) -> int:
        """Negative when the items do not fit."""
        return self.capacity - self.used

    @property
    def fits(self) -> bool:
        return self.spare >= 0

    def __str__(self) -> str:
        return itemise(self.items, self.capacity)


def itemise(items: dict[str, int], capacity: int) -> str:
    parts = ", ".join(f"{name} {byte_size(size)}" for name, size in items.items() if size)
    return f"{byte_size(sum(items.values()))} of {byte_size(capacity)}" + (f" ({parts})" if parts else "")


def budget(
    firmware: Firmware,
    model_bytes: int,
    working_bytes: int,
    *,
    camera: Size | None = QVGA,
    screen: Size | None = QVGA,
    python_heap: int | None = None,
    borrowed: int = 0,
) -> Budget:
    """The heap of a script that loads one model, which borrows memory meanwhile, and then starts camera and screen."""
    later = {
        "working memory": working_bytes,
        "drivers": DRIVER_BYTES,
        "camera": camera_bytes(camera) if camera else 0,
        "screen": screen_bytes(screen) if screen else 0,
    }
    items = {"model": model_bytes, **later, "loading from flash": max(borrowed - sum(later.values()), 0)}
    return Budget(firmware.heap_bytes, items | {"Python heap": python_heap or firmware.python_heap_bytes})
