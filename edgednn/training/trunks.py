"""Which of Keras's ImageNet MobileNetV2s to start from: its width, its input's size, and where it is cut off."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from edgednn.errors import EdgeDNNError
from edgednn.targets.k210.footprint import board_and_firmware
from edgednn.training.recipe import Recipe
from firmware_sim.units import byte_size

# Millions of multiplications at 224 x 224, by width. The published accuracies rise with these, whatever the size.
WIDTHS = {0.35: 59, 0.5: 97, 0.75: 209, 1.0: 300}
# Layers to end with, and the share of those multiplications that a whole trunk of about equal use would have.
DEPTHS = {
    "out_relu": 1.0,
    "block_16_depthwise_relu": 0.85,
    "block_13_expand_relu": 0.15,
    "block_10_expand_relu": 0.08,
    "block_6_expand_relu": 0.03,
}
SIZES = tuple((side, side) for side in range(224, 63, -16))

# What each block gives, at a width of 1.
_BLOCK_CHANNELS = (16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320)
_EXPANSION = 6
# Bytes beside the weights and the maps, for each channel and each layer: in either kind of file, and in the arena.
_FILE_RECORDS, _ARENA_RECORDS = (16, 900), (8, 420)
# What a board's heap holds beside the model and the screen's buffer: frames, script, working memory, and some to spare.
_SCRIPT_BYTES = 1_100_000


@dataclass(frozen=True)
class Trunk:
    alpha: float
    size: tuple[int, int]
    last_layer: str

    @property
    def merit(self) -> float:
        return WIDTHS[self.alpha] * self.size[0] * self.size[1] * DEPTHS.get(self.last_layer, 1)

    def file_bytes(self, outputs: int) -> int:
        """With a head of so many outputs. Like `arena_bytes`, it is an estimate."""
        layers = self._layers()
        return sum(weights for _, weights in layers) + outputs * layers[-1][0] + self._records(*_FILE_RECORDS)

    @property
    def arena_bytes(self) -> int:
        """The peak is where block 1 halves its expanded map."""
        rows, columns = self.size
        maps = sum(-(-rows // step) * -(-columns // step) for step in (2, 4))
        return maps * _EXPANSION * self._scaled(_BLOCK_CHANNELS[0]) + self._records(*_ARENA_RECORDS)

    def _records(self, per_channel: int, per_layer: int) -> int:
        return sum(per_channel * channels + per_layer for channels, _ in self._layers())

    def _scaled(self, channels: int) -> int:
        """As MobileNetV2 rounds: to the nearest multiple of 8 that loses no more than a tenth."""
        wanted = int(channels * self.alpha)
        nearest = max((wanted + 4) // 8 * 8, 8)
        return nearest + 8 * (nearest < 0.9 * wanted)

    def _layers(self) -> list[tuple[int, int]]:
        """The channels and weights of each convolution."""
        inputs = self._scaled(32)
        layers = {"Conv1_relu": (inputs, 27 * inputs)}
        for block, outputs in enumerate(map(self._scaled, _BLOCK_CHANNELS)):
            inner = _EXPANSION * inputs if block else inputs
            if block:
                layers[f"block_{block}_expand_relu"] = inner, inputs * inner
            layers[f"block_{block}_depthwise_relu"] = inner, 9 * inner
            layers[f"block_{block}_project_BN"] = outputs, inner * outputs
            inputs = outputs
        layers["out_relu"] = 1280, 1280 * inputs
        last = list(layers).index(self.last_layer if self.last_layer in layers else "out_relu")
        return list(layers.values())[: last + 1]


def fitting_trunks(
    recipe: Recipe, outputs: int, widths: Sequence[float], sizes: Sequence[tuple[int, int]], depths: Sequence[str]
) -> list[Trunk]:
    """The best first. The limits are `ram` and `flash`, and the board's unless those take its place."""
    trunks = sorted((Trunk(*each) for each in product(widths, sizes, depths)), key=lambda trunk: -trunk.merit)
    room = min(_file_limits(recipe), default=None)
    fitting = [
        trunk
        for trunk in trunks
        if not (room and trunk.file_bytes(outputs) > room) and not (recipe.ram and trunk.arena_bytes > recipe.ram)
    ]
    if not fitting and len(trunks) > 1:
        least = trunks[-1]
        raise EdgeDNNError(
            f"The smallest pretrained network for these settings needs about {byte_size(least.arena_bytes)} of RAM "
            f"and {byte_size(least.file_bytes(outputs))} of flash. Allow that, or train a small one with --base none."
        )
    return fitting or trunks


def _file_limits(recipe: Recipe) -> Iterator[int]:
    if recipe.flash:
        yield recipe.flash
    if recipe.board or recipe.firmware or not (recipe.ram or recipe.flash):
        board, firmware = board_and_firmware(recipe.board, recipe.firmware)
        width, height = board.screen or (0, 0)
        yield firmware.heap_bytes - _SCRIPT_BYTES - 2 * width * height
