import numpy as np
import pytest
from PIL import Image

from firmware_sim.maixpy import pixels

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (24, 32), np.uint8)
COLOUR = RANDOM.integers(0, 2**16, (24, 32), np.uint16)


def test_rgb565_rounds_both_ways():
    levels = np.arange(256)
    tops = np.array([31, 63, 31])
    expected = np.rint(np.rint(levels[:, None] * tops / 255) * 255 / tops)
    np.testing.assert_array_equal(pixels.to_rgb(pixels.from_rgb(np.stack([levels] * 3, axis=1))), expected)
    every = np.arange(2**16, dtype=np.uint16)
    np.testing.assert_array_equal(pixels.from_rgb(pixels.to_rgb(every)), every)


def test_grey_is_truncated():
    assert pixels.to_grey(np.array([0, 0xF800, 0x07E0, 0x001F, 0xFFFF], np.uint16)).tolist() == [0, 76, 149, 29, 255]
    assert pixels.to_grey(np.array([0x07E0, 0xFFFF], np.uint16), small_table=True).tolist() == [149, 254]


def test_colour_shrinks_by_dropping_pixels():
    np.testing.assert_array_equal(pixels.resize(COLOUR, 8, 12), COLOUR[::2, ::4])


def test_grey_grows_as_pillow_does_away_from_the_edges():
    exact = np.asarray(Image.fromarray(GREY).convert("F").resize((80, 50), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(pixels.resize(GREY, 80, 50)[1:, 1:], exact[1:, 1:] - 0.5, atol=0.501)


def test_a_flat_colour_grows_unchanged():
    assert (pixels.resize(np.full((3, 3), 0xABCD, np.uint16), 12, 6) == 0xABCD).all()


@pytest.mark.parametrize(("width", "height"), [(8, 6), (5, 5), (7, 9)])
def test_grey_shrinks_by_the_vertical_step_on_both_axes(width, height):
    step = 24 / height
    shrunk = pixels.resize(GREY, width, height)
    for y, x in np.ndindex(height - 1, width - 1):
        box = GREY[int(y * step) : int((y + 1) * step) + 1, int(x * step) : int((x + 1) * step) + 1]
        assert shrunk[y, x] == box.sum() // box.size


def test_stretch_spreads_what_is_above_the_mean():
    assert pixels.stretch(np.array([[0, 100], [140, 160]], np.uint8), False).tolist() == [[0, 0], [170, 255]]
    lit = np.zeros((8, 8), np.uint8)
    lit[0, 0] = lit[4, 4] = 200
    assert pixels.stretch(lit, True)[[0, 4], [0, 4]].tolist() == [255 // 9, 255]


def test_mean_pool():
    assert pixels.mean_pool(GREY, 4, 2)[1, 1] == GREY[2:4, 4:8].sum() // 8
    assert pixels.mean_pool(GREY, 10, 7)[0, 0] == GREY[:7, :10].sum() // 70
