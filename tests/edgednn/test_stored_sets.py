"""What earlier releases wrote has to open in this one. A stored set never changes: a new version adds its own."""

from pathlib import Path

import numpy as np
import pytest

import edgednn
from edgednn import manifest

SETS = Path(__file__).parent / "stored_sets"
# A grey ramp, tinted red, green and blue in turn.
PICTURES = 100 * np.eye(3, dtype=np.uint8)[:, None, None] + np.arange(64, dtype=np.uint8).reshape(8, 8, 1)


def test_every_format_version_has_a_stored_set():
    stored = {path.parent.name for path in SETS.glob(f"*/*{manifest.SUFFIX}")}
    assert stored == {f"version_{number}" for number in range(1, manifest.FORMAT_VERSION + 1)}


@pytest.mark.parametrize(
    ("file", "format", "best", "others"),
    [
        ("model.edgednn.json", "kmodel v3", 0.9201, 0.0399),
        ("model.onnx", "kmodel v3", 0.9201, 0.0399),
        ("model.kmodel", "kmodel v3", 0.9201, 0.0399),
        ("model.tflite", "tflite", 235 / 256, 10 / 256),
    ],
)
def test_version_1_opens_and_predicts_what_it_did(file, format, best, others):
    model = edgednn.load(SETS / "version_1" / file)
    scores, maps = model.predict(PICTURES)

    assert (model.layout.format, model.labels) == (format, ("red", "green", "blue"))
    np.testing.assert_allclose(scores, np.where(np.eye(3), best, others), atol=1e-4)
    assert maps.shape == (3, 4, 8, 8)
    np.testing.assert_allclose(maps[0, :, 2, 5], [0.10302, 0.39921, 0.28331, -0.05151], atol=1e-5)
