import numpy as np
import pytest

from edgednn.data import Boxes
from edgednn.outputs.answers import Detection
from edgednn.outputs.mean_ap import AveragePrecision

LEFT, RIGHT, NOWHERE = (0, 0, 0.5, 1), (0.5, 0, 1, 1), (0.45, 0.05, 0.55, 0.15)


def halves(labels=(0, 0), difficult=(False, False)):
    return Boxes(np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 1]]), np.array(labels), np.array(difficult))


@pytest.mark.parametrize(
    ("boxes", "truth", "expected"),
    [
        ([LEFT, RIGHT], halves(), 1),
        ([], halves(), 0),
        ([LEFT], halves(), 1 / 2),
        ([NOWHERE, LEFT, RIGHT], halves(), 2 / 3),
        ([LEFT, LEFT, RIGHT], halves(), (1 + 2 / 3) / 2),
        ([LEFT, LEFT, RIGHT], halves(difficult=(True, False)), 1),
        ([RIGHT, LEFT], halves(labels=(0, 1)), (1 / 2 + 0) / 2),
    ],
)
def test_curves_worked_out_by_hand(boxes, truth, expected):
    precision = AveragePrecision(3)
    precision.add([Detection(0, "", 1 - rank / 10, box) for rank, box in enumerate(boxes)], truth)
    assert precision.mean() == pytest.approx(expected)


def test_boxes_are_ranked_across_images():
    precision = AveragePrecision(2)
    precision.add([Detection(0, "", 0.5, LEFT), Detection(0, "", 0.4, RIGHT)], halves())
    precision.add([Detection(0, "", 0.9, LEFT)], Boxes(np.empty((0, 4)), np.empty(0, int), np.empty(0, bool)))
    assert precision.by_class() == [pytest.approx(2 / 3), None]
