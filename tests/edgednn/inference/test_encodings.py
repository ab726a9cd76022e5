import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.inference.encodings import decode, encode, layer_values
from edgednn.manifest import Encoding, LayerPlace
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.outputs.values import Values
from firmware_sim.model import Port

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)


def test_pixels_as_each_firmware_takes_them():
    planes = encode(PIXELS, Encoding(planar=True), Port((3, 4, 5), np.dtype(np.uint8)))
    np.testing.assert_array_equal(planes, PIXELS.transpose(0, 3, 1, 2), strict=True)
    np.testing.assert_array_equal(decode(planes.reshape(2, -1), Encoding(planar=True), (4, 5, 3)), PIXELS)
    signed = encode(PIXELS, Encoding((1,), (-128,)), Port((4, 5, 3), np.dtype(np.int8)))
    np.testing.assert_array_equal(signed, (PIXELS.astype(int) - 128).astype(np.int8), strict=True)


def test_features_round_and_saturate():
    codes = encode(
        np.array([[-99, -0.25, 0.25, 0.6, 99]], np.float32), Encoding((0.5,), (3,)), Port((5,), np.dtype("i1"))
    )
    assert codes.tolist() == [[-128, 2, 4, 4, 127]]


def test_a_fractional_zero_point_still_gives_the_nearest_code():
    values = np.random.default_rng(0).uniform(-20, 20, (200, 2)).astype(np.float32)
    codes = encode(values, Encoding((0.5, 2), (3.7, -40.6)), Port((2,), np.dtype("i1")))
    assert np.abs(codes - (values / (0.5, 2) + (3.7, -40.6))).max() <= 0.5


def test_a_layer_is_cut_from_its_region_and_joined_from_its_parts():
    planes = PIXELS.transpose(0, 3, 1, 2)
    place = LayerPlace("conv", (7, 9), (2, 2, 3), Encoding((1, 2, 3), (10,), planar=True), ((1, 4, 2), (0, 2, 1)))
    values = layer_values({7: planes[:, :2], 9: planes[:, 2:]}, place)
    np.testing.assert_array_equal(values, (PIXELS[:, 1::2, :2] - 10.0) * (1, 2, 3))
    with pytest.raises(EdgeDNNError, match="no layer 'conv'"):
        layer_values({7: planes}, place)


def test_figures_summed_over_batches_equal_their_definitions():
    exact, noise = np.random.default_rng(0).normal(size=(2, 50, 4))
    rounded = exact + 0.3 * noise
    meter = ErrorMeter("out", Values("out", (4,)).best_classes)
    meter.add(exact[:7], rounded[:7])
    meter.add(exact[7:], rounded[7:])
    result, norm = meter.result(), np.linalg.norm
    assert result.sqnr_db == pytest.approx(20 * np.log10(norm(exact) / norm(exact - rounded)))
    assert result.cosine == pytest.approx(np.vdot(exact, rounded) / norm(exact) / norm(rounded))
    assert result.largest_error == np.abs(exact - rounded).max()
    assert result.agreement == pytest.approx(100 * np.mean(exact.argmax(1) == rounded.argmax(1)))


@pytest.mark.parametrize(
    ("exact", "rounded", "sqnr"), [(0, 0, np.inf), (0, 1, -np.inf), (1, np.nan, -np.inf), (1, 0, 0)]
)
def test_degenerate_signals(exact, rounded, sqnr):
    meter = ErrorMeter("out")
    meter.add(np.array([exact]), np.array([rounded]))
    assert meter.result().sqnr_db == sqnr
