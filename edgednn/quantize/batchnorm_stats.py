"""The training images' brightness and contrast, estimated from the first batch normalisation's moving statistics."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.ops import Affine, Moments, Shape, Weighted
from edgednn.quantize.images import Style
from firmware_sim.kernels import Array

_ELEMENTS = 2**17
# Statistics that no kind of image reproduces better than this say nothing.
_WORST_MISMATCH = 0.6

# Guesses at the input's values for (black, white).
Extents = list[tuple[float, float]]


@dataclass(frozen=True)
class InputEstimate:
    """The mean and standard deviation of the graph's input at which images of a style best match the statistics."""

    style: Style
    mean: float
    # Large when the first filters are blind to brightness.
    mean_error: float
    std: float
    # What is still unexplained, in standard deviations of the normalised channels. Near 0 for the training images.
    mismatch: float

    def between(self, black: float, white: float) -> tuple[float, float, float]:
        """The brightness, its error and the contrast, if the input runs from black to white."""
        span = white - black
        return (self.mean - black) / span, self.mean_error / abs(span), self.std / abs(span)

    def surprise(self, black: float, white: float) -> float:
        return self.style.surprise(*self.between(black, white))

    def is_possible(self, black: float, white: float) -> bool:
        """Values between 0 and 1 with mean m have a variance of at most m (1 - m). The estimate gets generous slack."""
        brightness, error, contrast = self.between(black, white)
        off_centre = max(abs(brightness - 0.5) - 2 * error - 0.02, 0)
        return contrast > 0.01 and (contrast / 2) ** 2 < 0.25 - off_centre**2


class BatchNormStats:
    def __init__(self, node: Node, moments: Moments) -> None:
        self.node = node
        self.prefix = Graph(node.inputs)
        self.live = moments.std > 1e-3 * moments.std.max()
        self.mean = np.broadcast_to(moments.mean, self.live.shape)[self.live]
        self.std = moments.std[self.live]

    @classmethod
    def of(cls, graph: Graph) -> "BatchNormStats | None":
        for node in graph.nodes:
            if isinstance(node.op, Weighted | Affine) and (moments := node.op.moments):
                usable = moments.std.shape == node.shape[-1:] and moments.std.any()
                return cls(node, moments) if usable else None
        return None

    def estimates(self, image: Shape, styles: Iterable[Style], extents: Extents) -> list[InputEstimate]:
        """An estimate for each style that can explain the statistics."""
        count = int(np.clip(_ELEMENTS // max(node.size for node in (*self.prefix.nodes, self.node)), 6, 32))
        random = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            found = [one for style in styles if (one := self._solve(style, style.draw(image, count, random), extents))]
        tolerated = min(2 * min((one.mismatch for one in found), default=0) + 0.05, _WORST_MISMATCH)
        return [one for one in found if one.mismatch <= tolerated]

    def _solve(self, style: Style, images: Array, extents: Extents) -> InputEstimate | None:
        """Gauss-Newton steps from the best guess."""
        images = images.reshape(-1, *self.prefix.input.shape).astype(np.float32)
        unit = (images - images.mean()) / (images.std() + 1e-6)
        guesses = [(low + (high - low) * style.brightness, (high - low) * style.contrast) for low, high in extents]

        def residuals(mean: float, std: float) -> Array:
            return self._residuals(unit * np.float32(std) + np.float32(mean))

        residual, mean, std = min(((residuals(*guess), *guess) for guess in guesses), key=lambda row: _rms(row[0]))
        for _ in range(6):
            slopes = np.stack([residuals(mean + 0.1 * std, std), residuals(mean, std * np.exp(0.1))]) - residual
            step = np.clip(0.1 * np.linalg.lstsq(slopes.T, -residual, rcond=1e-3)[0], -2, 2)
            moved = mean + step[0] * std, std * np.exp(step[1])
            improved = residuals(*moved)
            if _rms(improved) > 0.97 * _rms(residual):
                break
            residual, (mean, std) = improved, moved
        shifts, spreads = residual.reshape(2, -1)
        error = 0.1 * std * max(_rms(shifts), 0.02) / (np.linalg.norm(slopes[0]) + 1e-9)
        estimate = InputEstimate(style, float(mean), float(error), float(std), _rms(residual))
        return estimate if self._explains_variances(spreads) else None

    def _explains_variances(self, spreads: Array) -> bool:
        """Whether the images account for the moving variances better than one constant does.

        They do not when training stopped before the variances had left their common starting value of 1.
        """
        if not isinstance(self.node.op, Affine):
            return True
        moving = self.std / np.abs(np.broadcast_to(self.node.op.scale, self.live.shape)[self.live])
        return bool(moving.min() > 1.1 or moving.max() < 0.1 or spreads.std() < np.log(moving).std())

    def _residuals(self, batch: Array) -> Array:
        op = self.node.op
        (x,) = self.prefix.evaluate(batch)
        result = op.product(x) + op.bias if isinstance(op, Weighted) else op.evaluate(x)
        channels = np.ascontiguousarray(result.reshape(-1, len(self.live)).T[self.live])
        shift = (channels.mean(axis=1) - self.mean) / self.std
        residuals: Array = np.concatenate([shift, np.log(channels.std(axis=1) / self.std + 1e-4)])
        return np.nan_to_num(residuals, nan=1e6, posinf=1e6, neginf=-1e6)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
