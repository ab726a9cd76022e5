"""Convolution and pooling against plain loops over the output pixels."""

import numpy as np
import pytest

from firmware_sim.kernels.convolution import Convolution, exact_float_type
from firmware_sim.kernels.pooling import max_pool, sum_pool, taps_inside
from firmware_sim.kernels.windows import Window


def random_window(rng):
    size, stride, dilation = (tuple(rng.integers(1, high, 2).tolist()) for high in (5, 4, 3))
    padding = tuple(tuple(rng.integers(0, 3, 2).tolist()) for _ in range(2))
    return Window() if rng.random() < 0.1 else Window(size, stride, dilation, padding)


def each_window(x, window, fill, function):
    padded = np.pad(x, ((0, 0), *window.padding, (0, 0)), constant_values=fill)
    (height, width), (down, across) = window.span, window.dilation
    return np.array(
        [
            [
                function(padded[:, top : top + height : down, left : left + width : across])
                for left in range(0, padded.shape[2] - width + 1, window.stride[1])
            ]
            for top in range(0, padded.shape[1] - height + 1, window.stride[0])
        ]
    ).transpose(2, 0, 1, 3)


def plain_convolution(x, weights, window, groups, fill):
    def dot(taps):
        pairs = zip(np.split(taps, groups, 3), np.split(weights, groups, 3), strict=True)
        return np.concatenate([np.tensordot(part, kernel, 3) for part, kernel in pairs], axis=1)

    return each_window(x, window, fill, dot)


@pytest.mark.parametrize(("groups", "inputs"), [(1, 1), (1, 2), (1, 7), (5, 1), (3, 2)])
def test_convolution_matches_plain_loops(groups, inputs):
    rng = np.random.default_rng([groups, inputs])
    for _ in range(40):
        window, fill = random_window(rng), int(rng.integers(-2, 3))
        weights = rng.integers(-127, 128, (*window.size, inputs, groups * rng.integers(1, 4)))
        convolution = Convolution(weights.astype(rng.choice(["f4", "f8"])), window, groups)
        for batch in (1, 3):
            height, width = np.array(window.span) + rng.integers(0, 7, 2)
            planes = rng.integers(-128, 128, (batch, groups * inputs, height, width))
            x = planes.transpose(0, 2, 3, 1)

            result = convolution(x, fill)

            np.testing.assert_array_equal(result, plain_convolution(x, weights, window, groups, fill))
            assert result.flags.c_contiguous and result.dtype == convolution.weights.dtype


@pytest.mark.parametrize("shape", [(2, 67, 50, 16), (61, 6, 5, 16)])
def test_convolution_is_the_same_across_blocks(shape):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(-128, 128, shape), rng.integers(-127, 128, (3, 3, 16, 4))
    window = Window((3, 3)).same(*shape[1:3])

    result = Convolution(weights.astype(np.float32), window)(x)

    np.testing.assert_array_equal(result, plain_convolution(x, weights, window, 1, 0))


def test_float32_is_chosen_only_while_it_is_exact():
    assert exact_float_type(511 * 128 * 256) is np.float32
    assert exact_float_type(512 * 128 * 256) is np.float64


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pooling_matches_plain_loops(dtype):
    rng = np.random.default_rng(1)
    for _ in range(60):
        window = random_window(rng)
        height, width = (np.array(window.span) + rng.integers(0, 7, 2)).tolist()
        x = rng.integers(-128, 128, (2, height, width, 3)).astype(dtype)

        largest = each_window(x, window, -999, lambda taps: taps.max((1, 2)))
        counts = each_window(np.ones_like(x), window, 0, lambda taps: taps.sum((1, 2)))

        np.testing.assert_array_equal(max_pool(x, window).clip(-999), largest)
        np.testing.assert_array_equal(sum_pool(x, window), each_window(x, window, 0, lambda taps: taps.sum((1, 2))))
        np.testing.assert_array_equal(taps_inside(height, width, window), counts[0, :, :, :1])
