"""What `train` stores inside a Keras file, so that a bare `convert` needs to guess nothing."""

import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.outputs.base import Output
from edgednn.readers import Source
from edgednn.records import from_plain, to_plain
from firmware_sim.kernels import Array

FORMAT_VERSION = 2
_FACTS, _SAMPLES = "training.json", "calibration.npy"


@dataclass(frozen=True)
class TrainingRecord:
    input: Input
    labels: tuple[str, ...] = ()
    # The first output, unless its kind can be told from the model.
    output: Output | None = None


def to_attachments(record: TrainingRecord, samples: Array) -> dict[str, bytes]:
    """The samples are for calibration: uint8 images, or float features."""
    stored = io.BytesIO()
    np.save(stored, samples, allow_pickle=False)
    facts = json.dumps({"format_version": FORMAT_VERSION, **to_plain(record)})
    return {_FACTS: facts.encode(), _SAMPLES: stored.getvalue()}


def from_source(source: Source) -> tuple[TrainingRecord | None, Array | None]:
    attachments = source.attachments
    if _FACTS not in attachments:
        return None, None
    try:
        facts = dict(json.loads(attachments[_FACTS]))
        if (version := facts.pop("format_version")) > FORMAT_VERSION:
            raise EdgeDNNError("A newer edgednn trained this model. Upgrade edgednn to convert it.")
        record = from_plain(TrainingRecord, _from_version_1(facts, source) if version == 1 else facts)
        return record, np.load(io.BytesIO(attachments[_SAMPLES]), allow_pickle=False)
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise EdgeDNNError(
            f"What edgednn train recorded in this model is damaged ({error}). "
            "Load the model in Keras and save it again to drop the record."
        ) from error


def _from_version_1(facts: dict[str, Any], source: Source) -> dict[str, Any]:
    """It had only the input's kind and preprocessing, and a detector's anchors."""
    shape, head = source.graph.input.shape, source.graph.outputs[0].shape
    spec = {"kind": facts.pop("input_kind"), "shape": shape}
    if preprocessing := facts.pop("preprocessing", None):
        spec |= {"picture": shape, "preprocessing": preprocessing}
    if anchors := facts.pop("anchors", None):
        facts["output"] = {"kind": "yolo2", "name": source.output_names[0], "shape": head, "anchors": anchors}
    return facts | {"input": spec}
