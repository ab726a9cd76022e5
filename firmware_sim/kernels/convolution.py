"""Convolution as matrix products, for floats and for integers held in floats.

NumPy is fast only in long contiguous inner loops, so each kind of convolution arranges its taps to get them.
"""

from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.windows import Window, pad, tap_strides

# Taps are gathered and multiplied in blocks of this size, which stay in a core's cache.
_BLOCK_BYTES = 2**18
# Up to this many adjacent values in a window's row, copying whole rows of the map is faster than copying those runs.
_SHORT_RUN = 5

# From padded, contiguous maps to the result.
_Method = Callable[[Array], Array]


def exact_float_type(largest_sum: float) -> type[np.float32] | type[np.float64]:
    """The cheaper float type that adds whole numbers exactly, if no partial sum is larger than this in magnitude."""
    return np.float32 if largest_sum < 2**24 else np.float64


def product(rows: Array, matrix: Array) -> Array:
    """Taped, for two matrices of one type."""
    result = tape.empty((len(rows), matrix.shape[1]), matrix.dtype)
    # `dot` starts sooner, but clears the result first.
    tape.do(np.ndarray.dot if result.nbytes < _BLOCK_BYTES // 8 else np.matmul, rows, matrix, result)
    return result


class Convolution:
    """Cross-correlation with weights [height, width, inputs per group, outputs], in the weights' float type.

    Keep the object: it prepares itself once for each size of map. Several threads may call it at once.
    """

    def __init__(self, weights: Array, window: Window, groups: int = 1) -> None:
        self.weights = weights
        self.window = window
        self.groups = groups
        self._methods: dict[tuple[int, ...], _Method] = {}

    def __call__(self, x: Array, fill: float = 0) -> Array:
        """Taped. A new contiguous array that the caller may overwrite. Positions outside the map read `fill`."""
        shape = x.shape[1:]
        method = self._methods.get(shape) or self._methods.setdefault(shape, self._prepare(shape))
        return method(pad(x, self.window, fill, self.weights.dtype))

    def _prepare(self, shape: tuple[int, ...]) -> _Method:
        if self.groups > 1:
            return self._depthwise(shape) if self.weights.shape[2] == 1 else self._grouped(shape)
        if self.window.size == self.window.stride == (1, 1):
            return self._pointwise()
        return self._dense(shape)

    def _pointwise(self) -> _Method:
        matrix = self.weights[0, 0]
        inputs, outputs = matrix.shape
        return lambda x: product(x.reshape(-1, inputs), matrix).reshape(*x.shape[:3], outputs)

    def _dense(self, shape: tuple[int, ...]) -> _Method:
        """One row of taps for each output pixel, times one matrix."""
        dtype, (taps_down, taps_across, channels, outputs) = self.weights.dtype, self.weights.shape
        matrix = self.weights.reshape(-1, outputs)
        depth = len(matrix)
        rows, columns = self.window.output_size(*shape[:2])
        adjacent = taps_across if self.window.dilation[1] == 1 else 1
        by_plane = adjacent * channels <= min(_SHORT_RUN, columns)
        run = 1 if by_plane else adjacent * channels
        # As one opaque element, a run is copied by a single memcpy.
        element = dtype if by_plane else np.dtype(f"V{run * dtype.itemsize}")
        view = (rows, columns, taps_down, *((taps_across, channels) if by_plane else (taps_across // adjacent,)))
        strides = tap_strides(shape, dtype.itemsize, self.window)[: len(view) + 1]
        # Each product packs the matrix anew, so a large matrix calls for large blocks.
        block_rows = max(max(_BLOCK_BYTES, 2 * matrix.nbytes) // (columns * depth * dtype.itemsize), 1)
        block_samples = max(block_rows // rows, 1)
        block_rows = -(-rows // max(rows // block_rows, 1))

        def convolve(x: Array) -> Array:
            taps = np.ndarray((len(x), *view), element, x, 0, strides)
            result = tape.empty((len(x), rows, columns, outputs), dtype)
            room = tape.empty((taps[:block_samples, :block_rows].size,), element)
            for sample in range(0, len(x), block_samples):
                for row in range(0, rows, block_rows):
                    block = slice(sample, sample + block_samples), slice(row, row + block_rows)
                    source = taps[block].transpose(3, 4, 5, 0, 1, 2) if by_plane else taps[block]
                    gathered = room[: source.size]
                    tape.do(gathered.reshape(source.shape).__setitem__, ..., source)
                    pixels = gathered.reshape(depth, -1).T if by_plane else gathered.view(dtype).reshape(-1, depth)
                    tape.do(np.matmul, pixels, matrix, result[block].reshape(-1, outputs))
            return result

        return convolve

    def _depthwise(self, shape: tuple[int, ...]) -> _Method:
        """Weights repeated along a row, so that the inner loop runs over a whole row of the output."""
        dtype, (taps_down, taps_across, _, outputs) = self.weights.dtype, self.weights.shape
        height, width, channels = shape
        multiplier = outputs // channels
        rows, columns = self.window.output_size(height, width)
        weights = self.weights.repeat(columns, axis=2).reshape(taps_down, taps_across, -1)
        view = (rows, taps_down, taps_across, columns * outputs)
        sample, row, column, tap_row, tap_column, item = tap_strides(
            (height, width, outputs), dtype.itemsize, self.window
        )
        strides = (sample, row, tap_row, tap_column, item)
        strided = self.window.stride[1] > 1
        if strided:
            pixel, map_row = np.dtype(f"V{outputs * item}"), row // self.window.stride[0]
            run_strides = (sample, map_row, tap_column, column)
            runs = ((rows - 1) * self.window.stride[0] + self.window.span[0], taps_across, columns)
            run = columns * pixel.itemsize
            line = taps_across * run
            strides = (runs[0] * line, line * self.window.stride[0], line * self.window.dilation[0], run, item)

        def convolve(x: Array) -> Array:
            if multiplier > 1:
                x = tape.copy(np.broadcast_to(x[..., None], (*x.shape, multiplier)))
            if strided:
                # Each row becomes one contiguous run for each column of the window.
                x = tape.copy(np.ndarray((len(x), *runs), pixel, x, 0, run_strides))
            taps = np.ndarray((len(x), *view), dtype, x, 0, strides)
            result = tape.empty((len(x), rows, columns * outputs), dtype)
            tape.do(np.einsum, "nhijx,ijx->nhx", taps, weights, out=result)
            return result.reshape(len(x), rows, columns, outputs)

        return convolve

    def _grouped(self, shape: tuple[int, ...]) -> _Method:
        """A dense convolution for each group."""
        inputs = self.weights.shape[2]
        methods = [
            Convolution(np.ascontiguousarray(weights), self.window)._prepare((*shape[:2], inputs))
            for weights in np.split(self.weights, self.groups, axis=3)
        ]

        def convolve(x: Array) -> Array:
            parts = tape.copy(x.reshape(*x.shape[:3], self.groups, inputs).transpose(3, 0, 1, 2, 4))
            sums = [method(part) for method, part in zip(methods, parts, strict=True)]
            result = tape.empty((*sums[0].shape[:3], self.weights.shape[3]), self.weights.dtype)
            tape.do(np.concatenate, sums, 3, result)
            return result

        return convolve
