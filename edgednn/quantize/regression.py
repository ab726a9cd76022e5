"""Weights for one layer, chosen so that its rounded inputs give the float model's results.

Each group of a layer is a linear map from inputs X [rows, inputs] to results Y [rows, outputs]. With H the damped
covariance of X, the weights first take a ridge step towards Y, which undoes what it can of the earlier layers' errors.
Rounding them by E then costs E'HE = |L'E|^2 for the Cholesky factor L of H. L' is triangular, so weights are rounded
from the last to the first, each cancelling what it can of the errors so far (error feedback, as in GPTQ). The bias
takes up the mean error that is left.

Noise in X makes the ridge step shrink the directions in which the samples hardly vary (regression dilution). In a
detector those are the features of its subject, which few pixels of the samples show, so objects would lose score in
every layer. The step is therefore damped in proportion to the noise.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edgednn.graph.ops import Weighted
from firmware_sim.kernels import Array

# Inputs are treated in blocks of at most this many, so that the work grows linearly with a layer's width. The blocks of
# a very wide layer are smaller still, so that their covariances together have no more than so many elements.
_BLOCK, _COVARIANCES = 640, 2**23
# Rounding errors are passed on to the weights beyond a panel of this many in one product.
_PANEL = 32
# A ridge step can go much further astray than a rounding, so it is damped this much more.
_RIDGE = 10
# Damping of this many times the noise power lets the step shrink a direction by at most the inverse.
_AGAINST_DILUTION = 1000


class Regression:
    """Beside `weights`, it makes no float array of their size: one layer may be nearly all of a large model."""

    def __init__(self, op: Weighted, inputs: Iterable[Array], results: Array, real_samples: int) -> None:
        """`inputs` are rounded, and come in pieces [rows, taps, channels]. `results` [rows, outputs] are float."""
        self.op = op
        rows = len(results)
        weights = self._grouped(op.weights).astype(np.float32)
        x = self._gathered(inputs, rows, weights.shape[1])
        # As a product, a mean is quick whichever way the values lie.
        average = np.full(rows, 1 / rows, np.float32)
        y = results - op.bias
        self._x_mean, self._y_mean = x @ average, average @ y
        x -= self._x_mean[..., None]
        y -= self._y_mean
        residual = x.mT @ weights
        np.subtract(self._grouped(y), residual, out=residual)
        # damping = 0.001 + inputs / rows: a covariance estimated from few rows per weight is unreliable.
        damping = 0.001 + x.shape[1] / rows
        noise = _power(residual) / (_power(self._grouped(y)) + 1e-30)
        # What the step learns from made-up samples holds less for real ones.
        ridge = _RIDGE * (1 + 10 / (1 + real_samples)) + _AGAINST_DILUTION * np.minimum(noise, 1)[:, None] / damping
        size = int(np.clip(_COVARIANCES // x.shape[1], 1, _BLOCK))
        self._covariances = []
        for start in range(0, x.shape[1], size):
            block = slice(start, start + size)
            covariance = (x[:, block] @ x[:, block].mT).astype(np.float64) / rows
            variance = np.einsum("gii->gi", covariance)
            power = variance + 1e-6 * np.square(self._x_mean[:, block], dtype=np.float64)
            prior = damping * (0.8 * power + 0.2 * power.mean(axis=1, keepdims=True)) + 1e-60
            variance += ridge * prior
            step = np.linalg.solve(covariance, x[:, block] @ residual / rows).astype(np.float32)
            weights[:, block] += step
            if block.stop < x.shape[1]:
                residual -= x[:, block].mT @ step
            variance -= (ridge - 1) * prior
            self._covariances.append((block, covariance))
        self._weights = weights

    @property
    def weights(self) -> Array:
        return self._ungrouped(self._weights)

    @property
    def bias(self) -> Array:
        """That goes with `weights`."""
        return self._bias((self._x_mean[:, None] @ self._weights).ravel())

    def bias_for(self, codes: Array, units: Array, scale: Array) -> Array:
        """For the weights codes * scale / units."""
        means = self._x_mean / self._per_input(units)
        return self._bias(np.einsum("gi,gio->go", means, self._grouped(codes)).ravel() * scale)

    def magnitudes(self, units: Array) -> tuple[Array, Array]:
        """For each output, the greatest and the sum of |weights * units|."""
        blocks = (np.abs(weights) for _, weights, _ in self._blocks(units))
        greatest, sums = zip(*((block.max(axis=1), block.sum(axis=1)) for block in blocks), strict=True)
        return np.max(greatest, axis=0).ravel(), np.sum(sums, axis=0).ravel()

    def round(self, units: Array, scales: Array) -> tuple[Array, Array]:
        """Codes from -127 to 127 and a scale per output, such that weights * units is close to codes * scale.

        `scales` [candidates, outputs] are all tried, and each output takes the one that rounds best.
        """
        groups, inputs, outputs = self._weights.shape
        candidates, unit = self._grouped(scales), self._per_input(units)
        codes, cost = np.empty((groups, inputs, len(scales) * outputs), np.int8), np.zeros(candidates.shape)
        for block, weights, covariance in self._blocks(units):
            exact = (weights[:, :, None] / candidates[:, None]).astype(np.float32).reshape(*weights.shape[:2], -1)
            codes[:, block], added = _feed_back(exact, covariance / (unit[:, block, None] * unit[:, None, block]))
            cost += added.reshape(cost.shape)
        best = (cost * candidates**2).argmin(axis=1)
        if len(scales) > 1:
            codes = np.take_along_axis(codes.reshape(groups, inputs, -1, outputs), best[:, None, None], axis=2)[:, :, 0]
        return self._ungrouped(codes), scales[best.ravel(), np.arange(best.size)]

    def _gathered(self, pieces: Iterable[Array], rows: int, inputs: int) -> Array:
        """[groups, inputs, rows], with each group in one stretch of memory. A piece is turned while in the cache."""
        x = np.empty((self.op.groups, inputs, rows), np.float32, order="F" if self.op.groups == 1 else "C")
        start = 0
        for piece in pieces:
            by_group = piece.reshape(*piece.shape[:2], self.op.groups, -1).transpose(2, 1, 3, 0)
            x[..., start : start + len(piece)] = by_group.reshape(self.op.groups, inputs, -1)
            start += len(piece)
        return x

    def _blocks(self, units: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Each block of inputs, with its part of weights * units, and its covariance."""
        unit = self._per_input(units)
        for block, covariance in self._covariances:
            yield block, self._weights[:, block] * unit[:, block, None], covariance

    def _bias(self, mean_product: Array) -> Array:
        bias: Array = self.op.bias + (self._y_mean - mean_product)
        return bias

    def _per_input(self, units: Array) -> Array:
        """[groups, inputs], from what broadcasts to the weights and is the same for all outputs of a group."""
        firsts = np.broadcast_to(units, self.op.weights.shape)[..., :: len(self.op.bias) // self.op.groups]
        return firsts.reshape(-1, self.op.groups).T

    def _grouped(self, values: Array) -> Array:
        """[..., outputs] as [groups, the rest, outputs per group]."""
        return values.reshape(-1, self.op.groups, values.shape[-1] // self.op.groups).swapaxes(0, 1)

    def _ungrouped(self, weights: Array) -> Array:
        return weights.swapaxes(0, 1).reshape(self.op.weights.shape)


def _power(values: Array) -> Array:
    """For each group of [groups, rows, outputs]."""
    power: Array = np.einsum("gro,gro->g", values, values, dtype=np.float64)
    return power


def _feed_back(exact: Array, covariance: Array) -> tuple[Array, Array]:
    """Whole numbers for exact [groups, inputs, columns], and the error's variance in each column."""
    # The strongest inputs are rounded first, while most weights are still free to make up for them.
    order = np.einsum("gii->i", covariance).argsort()
    factor = np.linalg.cholesky(covariance[:, order[:, None], order])
    pivots = np.einsum("gii->gi", factor)
    feedback = np.ascontiguousarray(factor.mT / pivots[..., None], np.float32)
    # Rows start as the weights and become their errors, so that one product gives what a weight should be.
    exact = np.ascontiguousarray(exact[:, order])
    errors, wanted, codes = exact.copy(), np.empty_like(exact), np.empty_like(exact)
    for stop in range(len(order), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        if stop < len(order):
            errors[:, start:stop] += feedback[:, start:stop, stop:] @ errors[:, stop:]
        for index in reversed(range(start, stop)):
            row = slice(index, index + 1)
            np.matmul(feedback[:, row, index:stop], errors[:, index:stop], out=wanted[:, row])
            code = np.rint(wanted[:, row], out=codes[:, row])
            np.minimum(np.maximum(code, -127, out=code), 127, out=code)
            np.subtract(exact[:, row], code, out=errors[:, row])
    return codes[:, order.argsort()], (pivots[:, None] ** 2 @ np.square(wanted - codes))[:, 0]
