"""The samples worth looking at: those whose answer changed, a detector's boxes, and values against float's."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
from PIL import Image

from edgednn.analysis.verification import Change, Comparison, Verification
from edgednn.data.images import WHOLE
from edgednn.graph.evaluation import evaluate
from edgednn.outputs.answers import DETECTION_THRESHOLD, Detection
from edgednn.outputs.mean_ap import same_objects
from firmware_sim.kernels import Array

_MOST_THUMBNAILS = 24
_MOST_SCENES = 8
# Boxes and values are compared on this many samples, and fewer where they are large.
_COMPARED_SAMPLES = 200
_COMPARED_VALUES = 2**23
_MOST_POINTS = 600
_LONGEST_SIDE = 224
_MOST_BOXES = 20


@dataclass(frozen=True)
class Thumbnail:
    name: str
    # A data: address, or for a vector of features its values from 0 to 1.
    image: str | tuple[float, ...]
    change: Change | None = None
    float_boxes: Sequence[Detection] = ()
    boxes: Sequence[Detection] = ()
    differs: bool = True
    label: str = ""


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
    wrong: tuple[Thumbnail, ...] = ()


def exhibits(comparison: Comparison, verification: Verification) -> dict[str, Exhibit]:
    first, scored = comparison.first, comparison.scored
    output = first.outputs[scored]
    spread = comparison.dataset.sample(max(min(_COMPARED_SAMPLES, _COMPARED_VALUES // first.input.size), _MOST_SCENES))
    if output.classifies(comparison.truth) or not (batch := spread.readable(first.input)):
        return {
            file.target: Exhibit(_changed(comparison, file.changed), wrong=_changed(comparison, file.wrong))
            for file in verification.files
        }
    x, names = batch.x, [PurePath(spread.name(index)).name for index in batch.indices]
    exact = evaluate(comparison.found.source.graph, first.input.to_source(x))

    def objects(results: Sequence[Array]) -> list[list[Detection]]:
        answers = output.decode(first.tensors_of(scored, results), first.labels, [WHOLE] * len(x), DETECTION_THRESHOLD)
        return [answer.objects for answer in answers]

    def exhibit(results: Sequence[Array]) -> Exhibit:
        if output.finds_objects:
            scenes = list(map(_scene, names, objects(exact), objects(results)))
            order = sorted(range(len(scenes)), key=lambda at: (not scenes[at].differs, not scenes[at].boxes))
            shown = (replace(scenes[at], image=drawn(x[at])) for at in order[:_MOST_SCENES])
            return Exhibit((), tuple(shown), len(scenes), sum(scene.differs for scene in scenes))
        values = results[scored]
        chosen = np.random.default_rng(0).choice(values.size, min(values.size, _MOST_POINTS), replace=False)
        points = np.column_stack([exact[scored].ravel()[chosen], values.ravel()[chosen]])
        return Exhibit(compared=len(values), output=output.name, points=points[np.isfinite(points).all(axis=1)])

    return {target: exhibit(model.run(x)) for target, model in comparison.models.items()}


def spectrograms(comparison: Comparison) -> tuple[Thumbnail, ...]:
    """What a front end makes of some windows of each class."""
    spec, shown = comparison.first.input, comparison.dataset.sample(_MOST_THUMBNAILS)
    if not spec.prelude:
        return ()
    labels = (
        [""] * len(shown) if shown.labels is None or not shown.classes else [shown.classes[i] for i in shown.labels]
    )
    features = spec.to_network(shown.load(spec)).reshape(len(shown), spec.prelude.frames, -1, spec.prelude.channels)
    # Each channel's bands together.
    maps = features.swapaxes(2, 3).reshape(*features.shape[:2], -1)
    return tuple(Thumbnail(PurePath(shown.name(i)).name, drawn(maps[i]), label=labels[i]) for i in range(len(shown)))


def _changed(comparison: Comparison, changes: Sequence[Change]) -> tuple[Thumbnail, ...]:
    """Answers that float had right come first."""
    shown = sorted(changes, key=lambda change: change.truth != change.float_answer)[:_MOST_THUMBNAILS]
    spec, samples = comparison.first.input, comparison.dataset.subset([change.index for change in shown])
    pairs = zip(shown, spec.to_network(samples.load(spec)) if shown else (), strict=True)
    return tuple(Thumbnail(PurePath(change.sample).name, drawn(sample), change) for change, sample in pairs)


def _scene(name: str, before: Sequence[Detection], after: Sequence[Detection]) -> Thumbnail:
    matches = same_objects(before, after)
    same = len(before) == len(after) and matches.any(axis=0).all() and matches.any(axis=1).all()
    return Thumbnail(name, "", None, before[:_MOST_BOXES], after[:_MOST_BOXES], not same)


def drawn(sample: Array) -> str | tuple[float, ...]:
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
