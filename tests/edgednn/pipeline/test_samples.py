import numpy as np
import pytest

from edgednn.data import open_dataset
from edgednn.graph.pixels import feed_pixels
from edgednn.manifest import InputSpec, Preprocessing
from edgednn.pipeline.samples import from_data
from tests.support.image_models import COLOUR, normalised_network, scenes

SCENES = scenes(COLOUR)


def calibrate(training, images):
    unit = Preprocessing()
    graph = feed_pixels(normalised_network(unit.apply(training)), COLOUR, *unit.scale_and_shift(3))
    spec = InputSpec("image", COLOUR, False, COLOUR, unit)
    calibration, warnings = from_data(graph, spec, open_dataset(images), draft=False, from_training=False)
    return calibration.samples, " ".join(warnings)


@pytest.mark.parametrize(
    ("images", "flaw"),
    [(SCENES // 4, "less contrast"), (SCENES * 0, "blank"), (SCENES[[0] * 40], "all the same")],
    ids=["dark", "blank", "burst"],
)
def test_images_without_variety_get_generated_company(images, flaw):
    samples, warnings = calibrate(SCENES, images)

    assert flaw in warnings
    assert samples.std(axis=0).mean() > SCENES.std(axis=0).mean() / 2


@pytest.mark.parametrize("images", [SCENES, SCENES // 4], ids=["usual", "dark"])
def test_images_like_those_of_training_are_used_as_they_are(images):
    samples, warnings = calibrate(images, images)

    np.testing.assert_array_equal(samples, images)
    assert "generated" not in warnings
