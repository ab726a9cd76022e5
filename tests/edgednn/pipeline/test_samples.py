import numpy as np
import pytest

from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.pipeline.preparation import prepare
from edgednn.readers import Source
from tests.support.image_models import COLOUR, normalised_network, scenes

SCENES = scenes(COLOUR)


def calibrate(training, images):
    source = Source(normalised_network(Preprocessing().apply(training)), ("scores",), format="keras")
    feed = prepare(source, images, Options(input_range=(0, 1), force=True)).feed
    return feed.calibration.samples, " ".join(feed.warnings)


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
    samples, warnings = calibrate(images, images[:36])

    np.testing.assert_array_equal(samples, images[:36])
    assert "generated" not in warnings
