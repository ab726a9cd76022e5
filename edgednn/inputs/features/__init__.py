"""Features: numbers that go to the model as they are."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from edgednn.data import Dataset
from edgednn.data.images import ImageSource, Region
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Feed, Input, InputEvidence
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Graph

# Bytes this many times larger than any calibration feature are pixels that missed their preprocessing.
_FAR_BEYOND = 8


@dataclass(frozen=True)
class FeatureInput(Input):
    kind = noun = "features"
    generated_noun = "random samples"
    placeholder = "SAMPLES.npy"
    script_placeholder = "read_features"
    fragments = Path(__file__).with_name("fragments.jinja")

    # The largest magnitude among the features that it was calibrated on.
    largest_feature: float | None = None

    @classmethod
    def recognise(cls, evidence: InputEvidence, stated: bool) -> Self:
        if evidence.options.describes_pixels:
            raise EdgeDNNError(
                "--input-range, --mean, --std and --bgr describe images, but this input is taken as features, "
                "which go to the model as they are. If they are images, add --input-kind image."
            )
        named = evidence.dataset.columns if evidence.dataset and evidence.dataset.columns.features else None
        columns = (evidence.recorded.columns if evidence.recorded else None) or named
        return cls(evidence.graph.input.shape, evidence.source.channels_first, columns=columns)

    def feed(self, evidence: InputEvidence) -> Feed:
        from edgednn.inputs.features.calibration import made_up
        from edgednn.quantize import Calibration

        if not evidence.dataset:
            return Feed(self, evidence.graph, made_up(self, evidence))
        samples = evidence.dataset.load(self)
        spec = replace(self, largest_feature=float(np.abs(samples).max()))
        return Feed(spec, evidence.graph, Calibration(samples, evidence.draft), loaded=samples)

    def screened(self, dataset: Dataset, graph: "Graph") -> tuple[Dataset, Array]:
        from edgednn.inputs.features.calibration import screened

        return screened(self, dataset, graph)

    def from_file(self, path: ImageSource, bit_depth: int = 8) -> tuple[Array, Region]:
        raise EdgeDNNError(
            f"{path} is an image, but the model takes features of shape {self.source_shape}. "
            "Give a .npy, .npz or CSV file, or convert the model with --input-kind image."
        )

    def from_array(self, values: Array, whole_numbers: bool, origin: str) -> Array:
        if values.dtype == np.uint8 and values.max() > _FAR_BEYOND * (self.largest_feature or math.inf):
            raise EdgeDNNError(
                f"{origin} holds bytes up to {values.max()}, but this model takes features, which reached only "
                f"{self.largest_feature:.4g} in calibration. Preprocess them as in training. "
                "For a model that takes raw pixels, convert it again with images or uint8 arrays as --data."
            )
        return self._channels_last(values, origin).astype(np.float32, copy=False)

    def describe(self, evidence: str) -> list[str]:
        names = f" ({some_of(self.columns.features)})" if self.columns else ""
        return [f"Input: features of shape {'x'.join(map(str, self.source_shape))}{names}"]
