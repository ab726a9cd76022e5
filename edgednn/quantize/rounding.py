"""Weights for one layer, fitted so that its rounded inputs give the float model's results.

Each group of a layer is a linear map from inputs X [rows, inputs] to results Y [rows, outputs]. With H the damped
covariance of X, the weights first take a ridge step towards Y, which undoes what it can of the earlier layers' errors.
Rounding them by E then costs E'HE = |L'E|^2 for the Cholesky factor L of H. L' is triangular, so weights are rounded
from the last to the first, each cancelling what it can of the errors so far (error feedback, as in GPTQ). The bias
takes up the mean error that is left.
"""

import numpy as np

from edgednn.graph import Grid
from edgednn.graph.ops import Conv, Weighted
from edgednn.quantize.contract import IntegerWeights
from edgednn.quantize.simulation import input_scales
from firmware_sim.kernels import Array

# Inputs are treated in blocks of at most this many, so that the work grows linearly with a layer's width.
_BLOCK = 640


class Regression:
    """A layer's weights, its rounded inputs [rows, taps, channels] and its float results [rows, outputs]."""

    def __init__(self, op: Weighted, inputs: Array, results: Array, samples: int, generated: bool) -> None:
        self.op = op
        self.groups = op.groups if isinstance(op, Conv) else 1
        rows, taps, _ = inputs.shape
        x = inputs.reshape(rows, taps, self.groups, -1).transpose(2, 0, 1, 3).reshape(self.groups, rows, -1)
        self.x = np.ascontiguousarray(x)
        self.y = self._grouped(results - op.bias)
        self.mean = self.x.mean(axis=1, keepdims=True)
        self.x -= self.mean
        self.damping = 0.01 + 0.1 * x.shape[2] / rows
        self.blocks = [slice(start, start + _BLOCK) for start in range(0, x.shape[2], _BLOCK)]
        self.covariances = [self._covariance(block) for block in self.blocks]

    def refitted(self) -> Array:
        weights = self._grouped(self.op.weights).astype(np.float32)
        for block, covariance in zip(self.blocks, self.covariances, strict=True):
            pull = self.x[..., block].mT @ (self.y - self.x @ weights) / self.x.shape[1]
            weights[:, block] += np.linalg.solve(covariance, pull)
        return self._ungrouped(weights)

    def bias_for(self, weights: Array) -> Array:
        error = self.y.mean(axis=1, keepdims=True, dtype=np.float64) - self.mean @ self._grouped(weights)
        bias: Array = self.op.bias + error.ravel()
        return bias

    def rounded(self, weights: Array, step: Array) -> Array:
        """Codes from -127 to 127 for weights ~ codes * step."""
        exact = self._grouped(weights / step)
        unit = self._grouped(np.broadcast_to(step, weights.shape))[..., 0]
        codes = np.empty(exact.shape, np.int8)
        for block, covariance in zip(self.blocks, self.covariances, strict=True):
            codes[:, block] = _feed_back(exact[:, block], covariance * unit[:, block, None] * unit[:, None, block])
        return self._ungrouped(codes)

    def _covariance(self, block: slice) -> Array:
        x = self.x[..., block]
        covariance = (x.mT @ x).astype(np.float64) / x.shape[1]
        variance = np.einsum("gii->gi", covariance)
        power = variance + self.mean[:, 0, block] ** 2
        variance += self.damping * (power + power.mean(axis=1, keepdims=True)) / 2 + 1e-20
        return covariance

    def _grouped(self, values: Array) -> Array:
        """[..., outputs] as [groups, the rest, outputs per group]."""
        return values.reshape(-1, self.groups, values.shape[-1] // self.groups).swapaxes(0, 1)

    def _ungrouped(self, weights: Array) -> Array:
        return weights.swapaxes(0, 1).reshape(self.op.weights.shape)


def _feed_back(exact: Array, covariance: Array) -> Array:
    # The strongest inputs are rounded first, while most weights are still free to make up for them.
    order = np.einsum("gii->i", covariance).argsort()
    factor = np.linalg.cholesky(covariance[:, order][:, :, order])
    feedback = np.ascontiguousarray(factor.mT / np.einsum("gii->gi", factor)[..., None], np.float32)
    errors = np.ascontiguousarray(exact[:, order], np.float32)
    codes = np.empty(exact.shape, np.int8)
    for index in reversed(range(len(order))):
        wanted = errors[:, index] + (feedback[:, None, index, index + 1 :] @ errors[:, index + 1 :])[:, 0]
        code = np.minimum(np.maximum(np.rint(wanted), -127), 127)
        codes[:, order[index]] = code
        errors[:, index] -= code
    return codes


def integer_weights(fit: Regression, source: Grid, result: Grid, single_multiplier: bool) -> IntegerWeights:
    weights = fit.refitted()
    units = input_scales(fit.op, source)
    scale = np.abs(weights * units).reshape(-1, len(result.scale)).max(axis=0) / 127
    # A channel with next to no weights still needs a bias that fits, and a multiplier that is not zero.
    scale = np.maximum(scale, np.maximum(np.abs(fit.bias_for(weights)) / 2**29, result.scale / 2**24))
    if single_multiplier:
        scale = result.scale * (scale / result.scale).max()
    codes = fit.rounded(weights, scale / units)
    return IntegerWeights(codes, scale, np.rint(fit.bias_for(codes * (scale / units)) / scale) * scale)


def source_weights(op: Weighted, source: Grid, result: Grid, single_multiplier: bool) -> IntegerWeights | None:
    """The codes of a source that came quantized, if they serve as they are."""
    if op.weight_scale is None or not source.is_uniform or not (op.weight_scale > 0).all():
        return None
    exact = op.weights / op.weight_scale
    codes = np.rint(exact)
    scale = np.broadcast_to(op.weight_scale, op.bias.shape).astype(np.float64) * source.scale[0]
    multiplier = scale / result.scale
    bias = np.rint(op.bias / scale)
    if np.abs(exact - codes).max() > 0.01 or np.abs(codes).max() > 127 or np.abs(bias).max() > 2**30:
        return None
    if single_multiplier and np.ptp(multiplier) > 1e-9 * multiplier.max():
        return None
    return IntegerWeights(codes.astype(np.int8), scale, bias * scale)
