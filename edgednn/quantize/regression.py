"""Weights for one layer, chosen so that its rounded inputs give the float model's results.

Each group of a layer is a linear map from inputs X [rows, inputs] to results Y [rows, outputs]. With H the damped
covariance of X, the weights first take a ridge step towards Y, which undoes what it can of the earlier layers' errors.
Rounding them by E then costs E'HE = |L'E|^2 for the Cholesky factor L of H. L' is triangular, so weights are rounded
from the last to the first, each cancelling what it can of the errors so far (error feedback, as in GPTQ). The bias
takes up the mean error that is left.
"""

import numpy as np

from edgednn.graph.ops import Conv, Weighted
from firmware_sim.kernels import Array

# Inputs are treated in blocks of at most this many, so that the work grows linearly with a layer's width.
_BLOCK = 640
# A ridge step can go much further astray than a rounding, so it is damped this much more.
_RIDGE = 10


class Regression:
    def __init__(self, op: Weighted, inputs: Array, results: Array) -> None:
        """`inputs` [rows, taps, channels] are rounded; `results` [rows, outputs] are the float model's."""
        self.op = op
        self._groups = op.groups if isinstance(op, Conv) else 1
        rows, taps, _ = inputs.shape
        x = inputs.reshape(rows, taps, self._groups, -1).transpose(2, 1, 3, 0).reshape(self._groups, -1, rows)
        y = self._grouped(results - op.bias)
        if self._groups > 1:
            x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        # As a product, a mean is quick whichever way the values lie.
        average = np.full(rows, 1 / rows, np.float32)
        self._x_mean, self._y_mean = x @ average, average @ y
        x = x - self._x_mean[..., None]
        weights = self._grouped(op.weights).astype(np.float32)
        residual = y - self._y_mean[:, None] - x.mT @ weights
        # damping = 0.001 + inputs / rows: a covariance estimated from few rows per weight is unreliable.
        damping = 0.001 + x.shape[1] / rows
        self._covariances = []
        for start in range(0, x.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            covariance = (x[:, block] @ x[:, block].mT).astype(np.float64) / rows
            variance = np.einsum("gii->gi", covariance)
            power = variance + 1e-6 * np.square(self._x_mean[:, block], dtype=np.float64)
            prior = damping * (0.8 * power + 0.2 * power.mean(axis=1, keepdims=True)) + 1e-60
            variance += _RIDGE * prior
            step = np.linalg.solve(covariance, x[:, block] @ residual / rows).astype(np.float32)
            weights[:, block] += step
            if block.stop < x.shape[1]:
                residual -= x[:, block].mT @ step
            variance -= (_RIDGE - 1) * prior
            self._covariances.append((block, covariance))
        self.weights = self._ungrouped(weights)

    def bias_for(self, weights: Array) -> Array:
        bias: Array = self.op.bias + (self._y_mean[:, None] - self._x_mean[:, None] @ self._grouped(weights)).ravel()
        return bias

    def round(self, units: Array, scales: Array) -> tuple[Array, Array]:
        """Codes from -127 to 127 and a scale per output, such that weights * units is close to codes * scale.

        `scales` [candidates, outputs] are all tried, and each output takes the one that rounds best.
        """
        steps = self._grouped(self.weights * units)[:, :, None] / self._grouped(scales)[:, None]
        exact = steps.astype(np.float32).reshape(*steps.shape[:2], -1)
        unit = self._grouped(np.broadcast_to(units, self.weights.shape))[..., 0]
        codes, cost = np.empty(exact.shape, np.int8), np.zeros_like(exact[:, 0], np.float64)
        for block, covariance in self._covariances:
            of_codes = covariance / (unit[:, block, None] * unit[:, None, block])
            codes[:, block], added = _feed_back(exact[:, block], of_codes)
            cost += added
        best = (cost.reshape(self._groups, len(scales), -1) * self._grouped(scales) ** 2).argmin(axis=1)
        chosen = np.take_along_axis(codes.reshape(*codes.shape[:2], len(scales), -1), best[:, None, None], axis=2)
        return self._ungrouped(chosen[:, :, 0]), scales[best.ravel(), np.arange(best.size)]

    def _grouped(self, values: Array) -> Array:
        """[..., outputs] as [groups, the rest, outputs per group]."""
        return values.reshape(-1, self._groups, values.shape[-1] // self._groups).swapaxes(0, 1)

    def _ungrouped(self, weights: Array) -> Array:
        return weights.swapaxes(0, 1).reshape(self.op.weights.shape)


def _feed_back(exact: Array, covariance: Array) -> tuple[Array, Array]:
    """Whole numbers for exact [groups, inputs, columns], and the error's variance in each column."""
    # The strongest inputs are rounded first, while most weights are still free to make up for them.
    order = np.einsum("gii->i", covariance).argsort()
    factor = np.linalg.cholesky(covariance[:, order[:, None], order])
    pivots = np.einsum("gii->gi", factor)
    feedback = np.ascontiguousarray(factor.mT / pivots[..., None], np.float32)
    # Rows start as the weights and become their errors, so that one product gives what a weight should be.
    errors = np.ascontiguousarray(exact[:, order])
    wanted, codes = np.empty_like(errors), np.empty_like(errors)
    for index in reversed(range(len(order))):
        row = slice(index, index + 1)
        np.matmul(feedback[:, row, index:], errors[:, index:], out=wanted[:, row])
        code = np.rint(wanted[:, row], out=codes[:, row])
        np.minimum(np.maximum(code, -127, out=code), 127, out=code)
        errors[:, row] -= code
    return codes[:, order.argsort()], (pivots[:, None] ** 2 @ np.square(wanted - codes))[:, 0]
