"""Convolution as matrix products, for floats and for integers held in floats."""

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window, patches


def exact_float_type(weights: Array, largest_input: float) -> type[np.float32] | type[np.float64]:
    """The cheaper float type that holds every partial sum of integer weights [..., outputs] exactly."""
    bound = np.abs(weights.astype(np.float64)).reshape(-1, weights.shape[-1]).sum(axis=0).max() * largest_input
    return np.float32 if bound < 2**24 else np.float64


class Convolution:
    """Cross-correlation with weights [height, width, inputs per group, outputs], in the weights' float type."""

    def __init__(self, weights: Array, window: Window, groups: int = 1) -> None:
        self.weights = weights
        self.window = window
        self.groups = groups

    def __call__(self, x: Array, fill: float = 0) -> Array:
        """A new array that the caller may overwrite. Positions outside the map read `fill`."""
        taps = patches(x.astype(self.weights.dtype, copy=False), self.window, fill)
        *_, inputs, outputs = self.weights.shape
        result: Array
        if self.groups == 1:
            matrix = self.weights.reshape(-1, outputs)
            result = taps.reshape(-1, len(matrix)) @ matrix
        elif inputs == 1 and outputs == self.groups:
            result = np.einsum("nhwijc,ijc->nhwc", taps, self.weights[:, :, 0])
        else:
            grouped = taps.reshape(*taps.shape[:-1], self.groups, inputs)
            weights = self.weights.reshape(*self.weights.shape[:-1], self.groups, -1)
            result = np.einsum("nhwijgc,ijcgo->nhwgo", grouped, weights, optimize=True)
        return result.reshape(*taps.shape[:3], outputs)
