import numpy as np
import pytest

from edgednn.data import open_dataset
from edgednn.graph.pixels import feed_pixels
from edgednn.manifest import InputSpec, Preprocessing
from edgednn.pipeline.samples import from_data
from tests.support.picture_models import COLOUR, normalised_network, scenes

SCENES = scenes(COLOUR)


def calibrate(training, pictures):
    unit = Preprocessing()
    graph = feed_pixels(normalised_network(unit.apply(training)), COLOUR, *unit.scale_and_shift(3))
    spec = InputSpec("image", COLOUR, False, COLOUR, unit)
    calibration, warnings = from_data(graph, spec, open_dataset(pictures), draft=False, from_training=False)
    return calibration.samples, " ".join(warnings)


@pytest.mark.parametrize(
    ("pictures", "flaw"),
    [(SCENES // 4, "less contrast"), (SCENES * 0, "blank"), (SCENES[[0] * 40], "all the same")],
    ids=["dark", "blank", "burst"],
)
def test_pictures_without_variety_get_generated_company(pictures, flaw):
    samples, warnings = calibrate(SCENES, pictures)

    assert flaw in warnings
    assert samples.std(axis=0).mean() > SCENES.std(axis=0).mean() / 2


@pytest.mark.parametrize("pictures", [SCENES, SCENES // 4], ids=["usual", "dark"])
def test_pictures_like_those_of_training_are_used_as_they_are(pictures):
    samples, warnings = calibrate(pictures, pictures)

    np.testing.assert_array_equal(samples, pictures)
    assert "generated" not in warnings
