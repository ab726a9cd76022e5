"""The samples worth looking at: those whose answer changed, a detector's boxes, and values against float's."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
from PIL import Image

from edgednn.analysis.mean_ap import overlaps
from edgednn.analysis.scoring import is_classifier, scored_output
from edgednn.analysis.verification import Change, FileResult
from edgednn.data import Batch, Dataset, source_input
from edgednn.data.dataset import UnreadableImages
from edgednn.graph import Graph
from edgednn.inference import CompiledModel
from edgednn.inference.answers import DETECTION_THRESHOLD, class_names, corners, detect
from edgednn.inference.fidelity import evaluate
from edgednn.manifest import InputSpec
from firmware_sim.kernels import Array

_MOST_THUMBNAILS = 24
_MOST_SCENES = 8
# Boxes and values are compared on this many samples, and fewer where they are large.
_COMPARED_SAMPLES = 200
_COMPARED_VALUES = 2**23
_MOST_POINTS = 600
_LONGEST_SIDE = 224
_MOST_BOXES = 20
_SAME_BOX = 0.5


@dataclass(frozen=True)
class Box:
    label: str
    # Left, top, right and bottom, as fractions.
    corners: tuple[float, ...]


@dataclass(frozen=True)
class Thumbnail:
    name: str
    # A data: address, or for a vector of features its values from 0 to 1.
    image: str | tuple[float, ...]
    change: Change | None = None
    float_boxes: tuple[Box, ...] = ()
    boxes: tuple[Box, ...] = ()
    differs: bool = True


@dataclass(frozen=True)
class Exhibit:
    """What one compiled file has to show. A classifier has thumbnails, a detector scenes, anything else points."""

    thumbnails: tuple[Thumbnail, ...] = ()
    scenes: tuple[Thumbnail, ...] = ()
    compared: int = 0
    changed_scenes: int = 0
    output: str = ""
    # Rows of (float, compiled).
    points: Array | None = None


@dataclass(frozen=True, eq=False)
class Samples:
    dataset: Dataset
    # The number of the output that the data's answers are about.
    scored: int
    # A spread of the samples, their names, and that output in float. A classifier needs none.
    x: Array | None = None
    names: Sequence[str] = ()
    exact: Array | None = None

    @classmethod
    def of(cls, dataset: Dataset, source: Graph, model: CompiledModel) -> "Samples":
        scored = scored_output(model, dataset)
        if is_classifier(model.outputs[scored], model, dataset):
            return cls(dataset, scored)
        spread = dataset.sample(max(min(_COMPARED_SAMPLES, _COMPARED_VALUES // source.input.size), _MOST_SCENES))
        batches: list[Batch] = []
        # Verification has warned of those already.
        with suppress(UnreadableImages):
            batches += spread.batches(model.input)
        if not batches:
            return cls(dataset, scored)
        x = np.concatenate([batch.x for batch in batches])
        names = [spread.name(index) for batch in batches for index in batch.indices]
        return cls(dataset, scored, x, names, evaluate(source, source_input(model.input, x))[scored])

    def exhibit(self, model: CompiledModel, result: FileResult) -> Exhibit:
        if self.x is None or self.exact is None:
            return Exhibit(self._changed(model.input, result.changed))
        output, values = model.outputs[self.scored], model.run(self.x)[self.scored]
        if output.kind == "yolo2":
            scenes = [self._scene(model, *parts) for parts in zip(self.names, self.exact, values, strict=True)]
            order = sorted(range(len(scenes)), key=lambda at: (not scenes[at].differs, not scenes[at].boxes))
            shown = (replace(scenes[at], image=_drawn(self.x[at])) for at in order[:_MOST_SCENES])
            return Exhibit((), tuple(shown), len(scenes), sum(scene.differs for scene in scenes))
        chosen = np.random.default_rng(0).choice(values.size, min(values.size, _MOST_POINTS), replace=False)
        points = np.column_stack([self.exact.ravel()[chosen], values.ravel()[chosen]])
        return Exhibit(compared=len(values), output=output.name, points=points[np.isfinite(points).all(axis=1)])

    def _changed(self, spec: InputSpec, changes: Sequence[Change]) -> tuple[Thumbnail, ...]:
        """Answers that float had right come first."""
        shown = sorted(changes, key=lambda change: change.truth != change.float_answer)[:_MOST_THUMBNAILS]
        x = self.dataset.subset([change.index for change in shown]).load(spec) if shown else ()
        return tuple(
            Thumbnail(PurePath(change.sample).name, _drawn(sample), change)
            for change, sample in zip(shown, x, strict=True)
        )

    def _scene(self, model: CompiledModel, name: str, exact: Array, values: Array) -> Thumbnail:
        labels = class_names(model, model.outputs[self.scored])
        before, after = (detect(head, model, DETECTION_THRESHOLD) for head in (exact, values))
        alike = np.equal.outer([found.class_id for found in before], [found.class_id for found in after])
        matches = alike & (overlaps(corners(before), corners(after)) >= _SAME_BOX)
        same = len(before) == len(after) and matches.any(axis=0).all() and matches.any(axis=1).all()
        float_boxes, boxes = (
            tuple(
                Box(labels[each.class_id], tuple(box)) for each, box in zip(found, corners(found).tolist(), strict=True)
            )
            for found in (before[:_MOST_BOXES], after[:_MOST_BOXES])
        )
        return Thumbnail(PurePath(name).name, "", None, float_boxes, boxes, not same)


def _drawn(sample: Array) -> str | tuple[float, ...]:
    """Pixels as they are, a table of features in shades of grey, and a vector as a line."""
    if sample.dtype != np.uint8:
        levels = np.squeeze((sample - sample.min()) / (np.ptp(sample) or 1))
        if levels.ndim < 2:
            return tuple(levels.ravel()[:: -(-levels.size // _LONGEST_SIDE)].tolist())
        sample = np.rint(255 * levels.reshape(len(levels), -1).T[::-1, :, None]).astype(np.uint8)
    image = Image.fromarray(sample if sample.shape[-1] == 3 else sample[..., 0])
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    kind, content = "jpeg" if min(image.size) > 48 else "png", io.BytesIO()
    image.save(content, kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
