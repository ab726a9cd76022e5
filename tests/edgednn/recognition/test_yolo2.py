import numpy as np
import pytest

from edgednn.data.images import WHOLE
from edgednn.outputs.yolo2 import Yolo2
from firmware_sim.maixpy import yolo

ANCHORS = (1.0, 1.5), (2.0, 0.5), (3.0, 3.0)


@pytest.mark.parametrize("shape", [(27, 5, 6), (3, 9, 5, 6), (5, 6, 27), (5, 6, 3, 9)])
def test_the_boxes_are_those_of_maixpys_own_decoder(shape):
    planes = np.random.default_rng(0).normal(0, 1.5, (27, 5, 6)).astype(np.float32)
    first = shape[-1] == 6
    values = (planes if first else np.moveaxis(planes, 0, -1)).reshape(1, *shape)

    (answer,) = Yolo2("grid", shape, anchors=ANCHORS, channels_first=first).decode([values], (), [WHOLE], 0.5)

    theirs = sorted(yolo.decode(planes, np.array(ANCHORS), 0.5, 0.3), key=lambda found: -found.score)
    centres, sides = np.hsplit(np.array([found.box for found in theirs]), 2)
    assert len(theirs) > 5
    assert [found.index for found in answer.objects] == [found.class_id for found in theirs]
    np.testing.assert_allclose([found.score for found in answer.objects], [found.score for found in theirs], 1e-5)
    corners = np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, 1)
    np.testing.assert_allclose([found.box for found in answer.objects], corners, atol=1e-5)
