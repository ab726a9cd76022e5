import json
import zlib

import numpy as np
import pytest

import firmware_sim
from firmware_sim import k210

VENDOR_V3 = ["mnist-v3", "facedetect-v3", "yolo20-v3", "iris-v3"]
VENDOR_V4 = ["iris_v4", "slim-320", "ulffd_landmark"]


def compare(path, tolerance=0):
    model, expected = firmware_sim.load(path), np.load(path.with_suffix(".npz"))
    # Recorded on zeros, and replayed on the last sample.
    last = expected["inputs"][-1:]
    *_, replayed = map(model.run, [np.zeros_like(last), np.zeros_like(last), last])
    for number, output in enumerate(model.run(expected["inputs"])):
        np.testing.assert_array_equal(replayed[number], output[-1:], err_msg=path.name, strict=True)
        wanted = expected[f"{'maixpy_' * (model.version == 3)}output_{number}"].reshape(output.shape)
        np.testing.assert_allclose(output, wanted, rtol=tolerance, err_msg=path.name, strict=True)
    # The v3 checksums are those of the SDK, which applies the activation that MaixPy ignores.
    ignored = [
        finding.layer for finding in k210.check(path.read_bytes(), strict=True) if "its activation" in finding.message
    ]
    checksums = expected["layer_crc32" if model.version == 3 else "node_crc32"][0]
    for number, result in model.trace(expected["inputs"][:1]).items():
        if result.dtype == np.uint8 and number < min(ignored, default=len(checksums)):
            assert zlib.crc32(result) == checksums[number], f"{path.name}, layer {number}"


@pytest.mark.parametrize("name", [*VENDOR_V3, "synthetic-ops-v3", *VENDOR_V4])
def test_a_model_gives_the_bits_of_maixpys_library(corpus, name, monkeypatch, c_library_roundf):
    # Two checksums of the synthetic model cover unwritten KPU RAM, which was zero when they were taken.
    monkeypatch.setattr("firmware_sim.k210.execution.JUNK", 0)
    compare(corpus / "kmodel" / f"{name}.kmodel")


def test_every_v4_opcode_gives_the_bits_of_maixpys_library(corpus, c_library_roundf):
    folder = corpus / "kmodel" / "v4-ops"
    for case in json.loads((folder / "index.json").read_text()):
        compare(folder / f"{case['name']}.kmodel", 1e-6 if case["compare"] == "libm" else 0)


@pytest.mark.parametrize("name", VENDOR_V3 + VENDOR_V4)
def test_the_checker_accepts_a_published_file(corpus, name):
    assert k210.check((corpus / "kmodel" / f"{name}.kmodel").read_bytes()) == []


@pytest.mark.parametrize(("name", "published"), [("facedetect-v3", 24), ("slim-320", 65.6)])
def test_the_estimate_is_near_the_published_time(corpus, name, published):
    estimate = firmware_sim.load(corpus / "kmodel" / f"{name}.kmodel").milliseconds

    assert estimate.typical == pytest.approx(published, rel=0.3)
