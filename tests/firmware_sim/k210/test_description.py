import pytest

from firmware_sim import k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kpu
from firmware_sim.k210 import timing
from tests.support.kmodels import copy_layer, v3_of

# Sipeed's measurements of a 3x3 convolution from 128 to 128 channels, with 16-bit weights, at 300 MHz.
PUBLISHED = {
    (4, 4): 0.339,
    (16, 4): 0.339,
    (16, 16): 0.417,
    (32, 16): 0.692,
    (32, 32): 1.138,
    (64, 32): 2.125,
    (64, 64): 3.891,
    (128, 64): 7.709,
    (128, 128): 14.778,
    (256, 256): 57.756,
}


@pytest.mark.parametrize(("width", "height"), PUBLISHED)
def test_the_estimate_follows_the_published_convolution_times(width, height):
    cycles = timing.kpu_cycles(kpu.Geometry(kpu.Map(128, height, width), 128, 3, weight_bytes=2))

    assert cycles / 300_000 == pytest.approx(PUBLISHED[width, height], rel=0.3)


def test_a_description_gives_each_layer_and_what_is_live():
    shape = kpu.Map(4, 8, 8)
    pooled = v3.Conv(copy_layer(shape, 0, 100, kpu.Pool.MAX_2), 0)
    data = v3_of(pooled, v3.Dequantize(0, 64, 64, 1, 0), v3.Softmax(64, 512, 64), outputs=[(512, 256), (64, 4)])

    description = k210.describe(data)

    first, second, third = description.layers
    assert first[:6] == (0, "conv 1x1, pool max 2", (4, 4, 4), True, 1024, 16)
    assert (first.kpu_ram, first.main_memory) == ((range(512), range(6400, 6656)), (range(64),))
    assert (second.kind, second.on_kpu, second.instructions, second.kpu_ram) == ("dequantize", False, 595, ())
    assert third.main_memory == (range(64, 320), range(512, 768))
    assert 0 < description.milliseconds.low < description.milliseconds.typical < description.milliseconds.high
