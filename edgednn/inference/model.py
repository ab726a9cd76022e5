"""A compiled file together with what it cannot say about itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgednn.data import Data, Dataset, open_samples
from edgednn.data.answer_columns import check_answer_columns
from edgednn.data.stores import Images
from edgednn.errors import EdgeDNNError
from edgednn.inference.encodings import decode, encode, layer_values
from edgednn.inputs.base import Input
from edgednn.inputs.image import ImageInput
from edgednn.manifest import Layout
from edgednn.outputs.base import Output
from edgednn.outputs.events import Trigger
from edgednn.outputs.values import Part
from firmware_sim.kernels import Array
from firmware_sim.model import Model


@dataclass(frozen=True, eq=False)
class CompiledModel:
    firmware: Model = field(repr=False)
    input: Input
    outputs: tuple[Output, ...]
    layout: Layout = field(repr=False)
    labels: tuple[str, ...] = field(default=(), repr=False)
    # Where it was loaded from. Someone else's file has no manifest.
    path: Path | None = None
    manifest_path: Path | None = None

    def __post_init__(self) -> None:
        # A kmodel may end in gates, which only its script reads.
        if not len(self.firmware.outputs) == len(self.layout.outputs) >= len(self.outputs):
            raise EdgeDNNError("The manifest's outputs are not those of the compiled file. Run edgednn convert again.")

    def predict(self, x: Data) -> list[Array]:
        """Float outputs in the order and shapes of the source model's, batch axis first.

        `x` holds uint8 images [N, height, width, channels], or floats just as the source model takes them. It may
        also be the path of an image, a folder, an array or a table.
        """
        dataset = self.open_samples(x)
        results = [np.empty((len(dataset), *output.shape), np.float32) for output in self.outputs]
        for batch in dataset.batches(self.input, doing="Running"):
            for result, values in zip(results, self.run(batch.x), strict=True):
                result[batch.indices] = values
        return results

    def open_samples(self, data: Data) -> Dataset:
        return open_samples(data, self.input.size, self.input.columns, self.output_size, self.input.windowing)

    def check(self, dataset: Dataset) -> None:
        """Refuse data that was read by a guess which is doubtful, or which the model shows to be wrong."""
        # A recorded depth leaves nothing to guess.
        if isinstance(self.input, ImageInput) and self.input.bit_depth == 8 and isinstance(dataset.store, Images):
            dataset.store.require_plain_depth()
        check_answer_columns(dataset, self.input, self.run)

    @property
    def output_size(self) -> int:
        return sum(output.size for output in self.outputs)

    def run(self, samples: Array) -> list[Array]:
        """Like `predict`, for samples that a dataset has already resized and checked."""
        stored = zip(self.firmware.run(self.firmware_input(samples)), self.layout.outputs, self.outputs, strict=False)
        return [_finished(decode(values, encoding, output.shape), output) for values, encoding, output in stored]

    @property
    def answering(self) -> dict[int, Output]:
        """By number, the outputs that give an answer: all but the parts of others."""
        return {number: output for number, output in enumerate(self.outputs) if not isinstance(output, Part)}

    @property
    def trigger(self) -> Trigger | None:
        """What makes events of its first output, if it listens to a stream."""
        return self.outputs[0].trigger(self.labels) if self.input.windowing else None

    @property
    def may_need_anchors(self) -> bool:
        first = self.outputs[0]
        return not (self.manifest_path or first.classes) and len(first.shape) == 3

    def tensors_of(self, number: int, results: Sequence[Array]) -> list[Array]:
        """Of all the model's results, those that one output spans."""
        return [results[each] for each in (number, *self.outputs[number].parts)]

    def firmware_input(self, samples: Array) -> Array:
        values = samples if self.layout.has_front_end else self.input.to_network(samples)
        return encode(values, self.layout.input, self.firmware.input)

    def layer_outputs(self, samples: Array) -> dict[str, Array]:
        """The real output of each source layer that has a place in the compiled file."""
        trace = self.firmware.trace(self.firmware_input(samples))
        return {place.name: layer_values(trace, place) for place in self.layout.layers}


def _finished(values: Array, output: Output) -> Array:
    if output.log_softmax_axis is None:
        return values
    result: Array = values - np.logaddexp.reduce(values, output.log_softmax_axis + 1, keepdims=True)
    return result
