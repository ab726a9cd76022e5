"""What `train` stores inside a Keras file, so that a bare `convert` needs to guess nothing.

The samples to calibrate on lie in a file beside it, so that sharing a model does not share its training data.
"""

import io
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.files import unsigned
from edgednn.inputs.base import Input
from edgednn.manifest.fingerprints import FileRef, could_be_model, fingerprint
from edgednn.outputs.base import Output
from edgednn.readers import Source
from edgednn.records import from_plain, to_plain
from firmware_sim.kernels import Array

FORMAT_VERSION = 2
SAMPLES_SUFFIX = ".calibration.npy"
_FACTS = "training.json"
# Where earlier releases kept the samples.
_SAMPLES = "calibration.npy"


@dataclass(frozen=True)
class TrainingRecord:
    input: Input
    labels: tuple[str, ...] = ()
    # The first output, unless its kind can be told from the model.
    output: Output | None = None
    calibration: FileRef | None = None


def with_samples(record: TrainingRecord, samples: Array, name: str) -> tuple[TrainingRecord, bytes]:
    """The record that refers to these uint8 images or float features, and the content of NAME.calibration.npy."""
    np.save(stored := io.BytesIO(), samples, allow_pickle=False)
    content = stored.getvalue()
    return replace(record, calibration=FileRef(name + SAMPLES_SUFFIX, fingerprint(content))), content


def to_attachments(record: TrainingRecord) -> dict[str, bytes]:
    return {_FACTS: json.dumps({"format_version": FORMAT_VERSION, **to_plain(record)}).encode()}


def from_source(source: Source) -> tuple[TrainingRecord | None, Array | None]:
    attachments = source.attachments
    if _FACTS not in attachments:
        return None, None
    try:
        facts = dict(json.loads(attachments[_FACTS]))
        if (version := facts.pop("format_version")) > FORMAT_VERSION:
            raise EdgeDNNError("A newer edgednn trained this model. Upgrade edgednn to convert it.")
        record = from_plain(TrainingRecord, _from_version_1(facts, source) if version == 1 else facts)
        stored = _samples_beside(source.path, record.calibration) if record.calibration else attachments.get(_SAMPLES)
        return record, None if stored is None else np.load(io.BytesIO(stored), allow_pickle=False)
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise EdgeDNNError(
            f"What edgednn train recorded in this model is damaged ({error}). "
            "Load the model in Keras and save it again to drop the record."
        ) from error


def _samples_beside(model: Path | None, reference: FileRef) -> bytes | None:
    """Under the name that they were given, or renamed with the model. Another model's samples would mislead."""
    places = (model.with_suffix(SAMPLES_SUFFIX), model.parent / Path(reference.path).name) if model else ()
    contents = (unsigned(path) for path in places if could_be_model(path))
    return next((content for content in contents if fingerprint(content) == reference.sha256), None)


def _from_version_1(facts: dict[str, Any], source: Source) -> dict[str, Any]:
    """It had only the input's kind and preprocessing, and a detector's anchors."""
    shape, head = source.graph.input.shape, source.graph.outputs[0].shape
    spec = {"kind": facts.pop("input_kind"), "shape": shape}
    if preprocessing := facts.pop("preprocessing", None):
        spec |= {"picture": shape, "preprocessing": preprocessing}
    if anchors := facts.pop("anchors", None):
        facts["output"] = {"kind": "yolo2", "name": source.output_names[0], "shape": head, "anchors": anchors}
    return facts | {"input": spec}
