import itertools
import math

import numpy as np
import pytest

from firmware_sim.errors import FirmwareError
from firmware_sim.maixpy.yolo import Detection, decode


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def overlap(a, b):
    sides = [
        min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2) for i in (0, 1)
    ]
    shared = max(sides[0], 0) * max(sides[1], 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def decode_slowly(head, anchors, threshold, limit):
    _, rows, columns = head.shape
    boxes, scores = [], []
    for anchor, row, column in itertools.product(range(len(anchors)), range(rows), range(columns)):
        x, y, w, h, objectness, *logits = np.split(head, len(anchors))[anchor][:, row, column].tolist()
        size = math.exp(w) * anchors[anchor][0] / columns, math.exp(h) * anchors[anchor][1] / rows
        boxes.append(((column + sigmoid(x)) / columns, (row + sigmoid(y)) / rows, *size))
        chances = [sigmoid(objectness) * math.exp(logit) / sum(map(math.exp, logits)) for logit in logits]
        scores.append([chance * (chance > threshold) for chance in chances])
    for label in range(len(scores[0])):
        order = sorted(range(len(boxes)), key=lambda index: -scores[index][label])
        for better, worse in itertools.combinations(order, 2):
            if scores[better][label] and overlap(boxes[better], boxes[worse]) > limit:
                scores[worse][label] = 0
    return [(row.index(max(row)), max(row), *box) for row, box in zip(scores, boxes, strict=True) if max(row)]


@pytest.mark.parametrize("seed", range(12))
def test_matches_the_steps_written_out(seed):
    random = np.random.default_rng(seed)
    count, classes, rows, columns = random.integers(1, 7, 4)
    head = random.normal(0, 1.5, (count * (5 + classes), rows, columns)).astype(np.float32)
    anchors = random.uniform(0.5, 3, (count, 2))
    found = [(item.class_id, item.score, *item.box) for item in decode(head, anchors, 0.2, 0.3)]
    np.testing.assert_allclose(found, decode_slowly(head, anchors, 0.2, 0.3), rtol=1e-5)


def test_a_case_worked_by_hand():
    head = np.zeros((30, 7, 7), np.float32)
    head[4::6] = -20
    assert decode(head, [1.5, 2.5] * 5, 0.5, 0.3) == []
    head[4, 3, 3] = 20
    (found,) = decode(head, [1.5, 2.5] * 5, 0.5, 0.3)
    assert (found.class_id, found.score, found.rect(224, 224)) == (0, 1.0, (88, 72, 48, 80))


def test_a_score_at_the_threshold_is_dropped():
    assert decode(np.zeros((6, 2, 2), np.float32), [1, 1], 0.5, 0.3) == []


def test_only_left_and_top_are_clipped():
    assert Detection(0, 1, (0.5, 0.5, 2, 1.5)).rect(100, 100) == (0, 0, 150, 125)


@pytest.mark.parametrize("anchors", [[], [1, 1, 1], [1, 1] * 4, [1, 1] * 6])
def test_anchors_that_do_not_suit_the_output(anchors):
    with pytest.raises(FirmwareError, match="30 channels"):
        decode(np.zeros((30, 2, 2), np.float32), anchors, 0.5, 0.3)
