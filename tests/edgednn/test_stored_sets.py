"""What earlier releases wrote has to open in this one. A stored set never changes: a new version adds its own."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgednn
from edgednn import manifest, readers
from edgednn.graph import Graph
from edgednn.graph.ops import Transpose
from edgednn.pipeline import record
from tests.support.converted import cell_detector, lit_cell

SETS = Path(__file__).parent / "stored_sets"
# A grey ramp, tinted red, green and blue in turn.
IMAGES = 100 * np.eye(3, dtype=np.uint8)[:, None, None] + np.arange(64, dtype=np.uint8).reshape(8, 8, 1)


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
@pytest.mark.parametrize("version", ["version_1", "version_2"])
def test_a_stored_set_opens_and_predicts_what_it_did(version, file, format, best, others):
    model = edgednn.load(SETS / version / file)
    scores, maps = model.predict(IMAGES)

    assert (model.layout.format, model.labels) == (format, ("red", "green", "blue"))
    np.testing.assert_allclose(scores, np.where(np.eye(3), best, others), atol=1e-4)
    assert maps.shape == (3, 4, 8, 8)
    np.testing.assert_allclose(maps[0, :, 2, 5], [0.10302, 0.39921, 0.28331, -0.05151], atol=1e-5)


def test_migration_gives_what_this_version_writes():
    old, new = (manifest.read(SETS / version / "model.edgednn.json") for version in ("version_1", "version_2"))
    assert old == new


def test_a_version_1_detector_keeps_its_anchors(tmp_path):
    path = cell_detector(tmp_path)
    document = json.loads(path.read_text())
    (head,) = document["outputs"]
    document |= {"format_version": 1, "anchors": head["anchors"]}
    document["outputs"] = [{key: head[key] for key in ("name", "shape", "kind")}]
    document["input"]["largest_feature"] = None
    path.write_text(json.dumps(document))

    (found,) = edgednn.run(np.array(lit_cell(1, 2)), path)[0].objects
    assert found.label == "lamp"
    np.testing.assert_allclose(found.box, (2 / 6, 1 / 4, 3 / 6, 2 / 4), atol=0.01)


def test_a_version_1_training_record_opens(tmp_path):
    build = edgednn.convert(shutil.copy(SETS.parents[2] / "models/digits/digits.h5", tmp_path), output_dir=tmp_path)
    assert (build.manifest.labels, build.manifest.input.image_shape) == (tuple("0123456789"), (28, 28, 1))
    assert build.has_data and "recorded" in build.evidence


def test_a_version_1_record_of_a_detector_becomes_a_version_2_record(tmp_path):
    source = readers.read(cell_detector(tmp_path).with_name("model.onnx"))
    source = replace(source, graph=Graph(tuple(node.behind(Transpose) for node in source.graph.outputs)))
    facts = {"input_kind": "image", "preprocessing": {"input_range": [-1, 1]}, "labels": ["é"], "anchors": [[1, 2]]}
    np.save(samples := io.BytesIO(), IMAGES)
    stored = {
        "training.json": json.dumps({"format_version": 1, **facts}).encode(),
        "calibration.npy": samples.getvalue(),
    }

    migrated, images = record.from_source(replace(source, attachments=stored))
    assert (migrated.input.preprocessing.input_range, migrated.labels) == ((-1, 1), ("é",))
    assert (migrated.output.anchors, migrated.output.classes) == (((1, 2),), 1)
    np.testing.assert_array_equal(images, IMAGES)

    attachments = record.to_attachments(migrated)
    assert record.from_source(replace(source, attachments=attachments))[0] == migrated
    for name, content in stored.items():
        with pytest.raises(edgednn.EdgeDNNError, match="damaged"):
            record.from_source(replace(source, attachments={**stored, name: content[:40]}))
