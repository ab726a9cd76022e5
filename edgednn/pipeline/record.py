"""What `train` stores inside a Keras file, so that a bare `convert` needs to guess nothing."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.manifest import InputKind, Preprocessing
from edgednn.records import from_plain
from firmware_sim.kernels import Array

FORMAT_VERSION = 1
_FACTS, _SAMPLES = "training.json", "calibration.npy"


@dataclass(frozen=True)
class TrainingRecord:
    input_kind: InputKind
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    anchors: tuple[tuple[float, float], ...] = ()


def to_attachments(record: TrainingRecord, samples: Array) -> dict[str, bytes]:
    """The samples are for calibration: uint8 images, or float features."""
    stored = io.BytesIO()
    np.save(stored, samples, allow_pickle=False)
    facts = json.dumps({"format_version": FORMAT_VERSION, **asdict(record)})
    return {_FACTS: facts.encode(), _SAMPLES: stored.getvalue()}


def from_attachments(attachments: Mapping[str, bytes]) -> tuple[TrainingRecord | None, Array | None]:
    if _FACTS not in attachments:
        return None, None
    try:
        facts = dict(json.loads(attachments[_FACTS]))
        if facts.pop("format_version") > FORMAT_VERSION:
            raise EdgeDNNError("A newer edgednn trained this model. Upgrade edgednn to convert it.")
        return from_plain(TrainingRecord, facts), np.load(io.BytesIO(attachments[_SAMPLES]), allow_pickle=False)
    except (ValueError, KeyError, TypeError, EOFError, MemoryError, RecursionError) as error:
        raise EdgeDNNError(
            f"What edgednn train recorded in this model is damaged ({error}). "
            "Load the model in Keras and save it again to drop the record."
        ) from error
