"""The shape of a KPU layer, the room that its maps take in KPU RAM, and the sizes that the chip is known to handle."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

LINE_BYTES = 64
RAM_LINES = 32768
RAM_BYTES = RAM_LINES * LINE_BYTES

# The safe envelope: what published models use or a vendor compiler emits. Some register fields allow more.
MIN_SIDE = 4
MAX_WIDTH = 512
MAX_HEIGHT = 256
MAX_CHANNELS = 1024
MAX_OUTPUT_PIXELS = 65536
MAX_LOADS = 64

WEIGHTS_PER_LOAD = 30720
WEIGHT_BUFFER_BYTES = 36864


class Map(NamedTuple):
    """The shape of a feature map, and how KPU RAM holds it: narrow maps put several channels side by side."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def channels_per_line(self) -> int:
        return 4 if self.width <= 16 else 2 if self.width <= 32 else 1

    @property
    def lines_per_row(self) -> int:
        return -(-self.width // LINE_BYTES)

    @property
    def lines_per_group(self) -> int:
        """Lines taken by `channels_per_line` channels."""
        return self.lines_per_row * self.height

    @property
    def groups(self) -> int:
        return -(-self.channels // self.channels_per_line)

    @property
    def lines(self) -> int:
        return self.groups * self.lines_per_group

    def offset(self, channel: int) -> int:
        """Bytes from the start of the map to the first element of a channel."""
        group, slot = divmod(channel, self.channels_per_line)
        return group * self.lines_per_group * LINE_BYTES + slot * (LINE_BYTES // self.channels_per_line)


class Pool(IntEnum):
    NONE = 0
    MAX_2 = 1
    MEAN_2 = 2
    MAX_4 = 3
    MEAN_4 = 4
    TOP_LEFT_2 = 5
    TOP_RIGHT_2 = 6
    TOP_LEFT_4 = 7
    MEAN_2_STRIDE_1 = 8
    MAX_2_STRIDE_1 = 9

    @property
    def stride(self) -> int:
        return (1, 2, 2, 4, 4, 2, 2, 4, 1, 1)[self]


@dataclass(frozen=True)
class Geometry:
    """All that the hardware-only register fields depend on."""

    input: Map
    out_channels: int
    kernel: int = 1
    depthwise: bool = False
    pool: Pool = Pool.NONE
    weight_bytes: int = 1

    @property
    def output(self) -> Map:
        return Map(self.out_channels, self.input.height // self.pool.stride, self.input.width // self.pool.stride)

    @property
    def weights_shape(self) -> tuple[int, int, int, int]:
        return self.out_channels, 1 if self.depthwise else self.input.channels, self.kernel, self.kernel

    @property
    def weights_per_output(self) -> int:
        return self.weights_shape[1] * self.kernel**2

    @property
    def macs(self) -> int:
        return self.input.height * self.input.width * self.out_channels * self.weights_per_output

    @property
    def channels_per_load(self) -> int:
        """How many output channels' weights the KPU fetches at a time."""
        if self.depthwise:
            return self.out_channels
        channels = min(self.out_channels, WEIGHTS_PER_LOAD // self.weights_per_output)
        if self.kernel == 1 and self.weight_bytes == 1:
            # On the chip, each eight weights of a 1x1 kernel take the nine bytes of a 3x3 one.
            channels = min(channels, (WEIGHT_BUFFER_BYTES - 1) // (9 * -(-self.input.channels // 8)))
        return max(channels, 1)

    @property
    def loads(self) -> int:
        return -(-self.out_channels // self.channels_per_load)

    def problems(self) -> list[str]:
        """Each way in which the layer leaves the safe envelope."""
        source, output = self.input, self.output
        ranges = [
            ("input width", source.width, MIN_SIDE, MAX_WIDTH),
            ("input height", source.height, MIN_SIDE, MAX_HEIGHT),
            ("number of input channels", source.channels, 1, MAX_CHANNELS),
            ("output width", output.width, MIN_SIDE, MAX_WIDTH),
            ("output height", output.height, MIN_SIDE, MAX_HEIGHT),
            ("number of output channels", output.channels, 1, MAX_CHANNELS),
            ("number of output pixels", output.height * output.width, 0, MAX_OUTPUT_PIXELS),
            ("number of weight loads", self.loads, 1, MAX_LOADS),
            ("number of KPU RAM lines for input and output", source.lines + output.lines, 0, RAM_LINES),
        ]
        rules = [
            (self.kernel in (1, 3), f"the kernel is {self.kernel}x{self.kernel}; the KPU takes 1x1 and 3x3"),
            (not self.depthwise or self.pool is Pool.NONE, "a depthwise layer cannot pool"),
            (not self.depthwise or source.channels == output.channels, "a depthwise layer keeps its channel count"),
            (self.pool is not Pool.TOP_LEFT_4, "no published model or vendor compiler uses pool type 7"),
        ]
        return [
            f"the {name} is {value:,}; the KPU takes {low:,} to {high:,}"
            for name, value, low, high in ranges
            if not low <= value <= high
        ] + [problem for holds, problem in rules if not holds]
