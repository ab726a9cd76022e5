"""A compiled file together with what it cannot say about itself."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgednn.data import Data, open_samples
from edgednn.errors import EdgeDNNError
from edgednn.inference.encodings import decode, encode, layer_values
from edgednn.manifest import InputSpec, Layout, OutputSpec
from firmware_sim.kernels import Array
from firmware_sim.model import Model


@dataclass(frozen=True, eq=False)
class CompiledModel:
    firmware: Model
    input: InputSpec
    outputs: tuple[OutputSpec, ...]
    layout: Layout
    labels: tuple[str, ...] = ()
    anchors: tuple[tuple[float, float], ...] = ()
    # Where it was loaded from. Someone else's file has no manifest.
    path: Path | None = None
    manifest_path: Path | None = None

    def __post_init__(self) -> None:
        if len(self.firmware.outputs) != len(self.outputs):
            raise EdgeDNNError("The manifest's outputs are not those of the compiled file. Run edgednn convert again.")

    def predict(self, x: Data) -> list[Array]:
        """Float outputs in the order and shapes of the source model's, batch axis first.

        `x` holds uint8 images [N, height, width, channels], or floats just as the source model takes them. It may
        also be the path of an image, a folder, an array or a table.
        """
        dataset = open_samples(x, math.prod(self.input.shape))
        results = [np.empty((len(dataset), *output.shape), np.float32) for output in self.outputs]
        for batch in dataset.batches(self.input, doing="Running"):
            for result, values in zip(results, self.run(batch.x), strict=True):
                result[batch.indices] = values
        return results

    def run(self, samples: Array) -> list[Array]:
        """Like `predict`, for samples that a dataset has already fitted and checked."""
        stored = zip(self.firmware.run(self.firmware_input(samples)), self.layout.outputs, self.outputs, strict=True)
        return [_finished(decode(values, encoding, output.shape), output) for values, encoding, output in stored]

    def firmware_input(self, samples: Array) -> Array:
        return encode(samples, self.layout.input, self.firmware.input)

    def layer_outputs(self, samples: Array) -> dict[str, Array]:
        """The real output of each source layer that has a place in the compiled file."""
        trace = self.firmware.trace(self.firmware_input(samples))
        return {place.name: layer_values(trace, place) for place in self.layout.layers}


def _finished(values: Array, output: OutputSpec) -> Array:
    if output.log_softmax_axis is None:
        return values
    result: Array = values - np.logaddexp.reduce(values, output.log_softmax_axis + 1, keepdims=True)
    return result
