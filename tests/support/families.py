"""A small model of each family, with random weights, that ends as the family's own exporter ends it."""

import numpy as np
from onnx import helper

from tests.support.onnx_models import Builder

HEIGHT, WIDTH, CLASSES = 64, 96, 5
ANCHORS = [[(10, 13), (16, 30)], [(30, 21), (42, 45)], [(56, 40), (70, 60)]]


class Detector(Builder):
    """A trunk with maps at strides 8, 16 and 32."""

    def __init__(self, seed=0, channels=3):
        super().__init__([1, channels, HEIGHT, WIDTH], seed=seed)
        x, self.levels = self.Sub("x", 0.5), []
        for step in range(5):
            weights = 1.7 * self.weights(8, 8 if step else channels, 3, 3)
            x = self.Relu(self.Conv(x, weights, strides=[2, 2], pads=[1] * 4))
            self.levels.append((x, 2 << step))
        self.fine, self.levels = self.levels[1][0], self.levels[2:]

    def head(self, x, channels, gain=2.0, bias=0.0):
        weights = gain * self.weights(channels, 8, 1, 1)
        return self.Conv(x, weights - weights.mean(axis=1, keepdims=True), np.full(channels, bias, np.float32))

    def rows(self, x, width):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 3, 1]), [1, -1, width])

    def write(self, folder, outputs, **properties):
        proto = self.proto(*outputs)
        helper.set_model_props(proto, properties)
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"


def cells(stride):
    """[rows, columns, 2], as x and y."""
    return np.stack(np.meshgrid(np.arange(WIDTH // stride), np.arange(HEIGHT // stride)), axis=-1).astype(float)


def yolov5(m, gain=2.0, darknet=False):
    tables = []
    for (x, stride), anchors in zip(m.levels, ANCHORS, strict=True):
        grid, sizes = cells(stride), np.reshape(anchors, (2, 1, 1, 2)).astype(float)
        y = m.Reshape(m.head(x, 2 * (5 + CLASSES), 3), [1, 2, 5 + CLASSES, *grid.shape[:2]])
        y = m.Transpose(y, perm=[0, 1, 3, 4, 2])
        xy, wh, scores = m.Split(y if darknet else m.Sigmoid(y), [2, 2, 1 + CLASSES], axis=4, outputs=3)
        if darknet:
            xy, wh, scores = m.Add(m.Sigmoid(xy), grid), m.Exp(wh), m.Sigmoid(scores)
        else:
            xy, wh = m.Add(m.Mul(xy, 2.0), grid - 0.5), m.Pow(m.Mul(wh, gain), 2.0) if gain == 2 else m.Mul(wh, gain)
        parts = m.Mul(xy, float(stride)), m.Mul(wh, sizes), scores
        tables.append(m.Reshape(m.Concat(*parts, axis=4), [1, -1, 5 + CLASSES]))
    return [m.Concat(*tables, axis=1)]


def yolov3(m):
    return yolov5(m, darknet=True)


def raw_yolo(m):
    return [m.head(x, 2 * (5 + CLASSES)) for x, _ in m.levels]


def yolov8(m, points=0, point_gain=2.0, point_origin=0.0):
    def joined(channels, gain, bias=0.0):
        return m.Concat(*(m.Reshape(m.head(x, channels, gain, bias), [1, channels, -1]) for x, _ in m.levels), axis=2)

    grid = np.concatenate([cells(stride).reshape(-1, 2) for _, stride in m.levels]).T
    strides = np.concatenate([np.full(cells(stride).size // 2, float(stride)) for _, stride in m.levels])
    # As in a trained model, each side's bins have one peak.
    logits = m.Reshape(joined(64, 0.5, np.tile(-np.abs(np.arange(16) - 1.6) * 2, 4)), [1, 4, 16, -1])
    bins = m.Softmax(m.Transpose(logits, perm=[0, 2, 1, 3]), axis=1)
    distances = m.Reshape(m.Conv(bins, np.arange(16.0).reshape(1, 16, 1, 1)), [1, 4, -1])
    before, after = m.Split(distances, [2, 2], axis=1, outputs=2)
    low, high = m.Sub(grid + 0.5, before), m.Add(after, grid + 0.5)
    boxes = m.Mul(m.Concat(m.Div(m.Add(low, high), 2.0), m.Sub(high, low), axis=1), strides)
    parts = [boxes, m.Sigmoid(joined(CLASSES, 3, -1))]
    if points:
        xy, seen = m.Split(m.Reshape(joined(3 * points, 1), [1, points, 3, -1]), [2, 1], axis=2, outputs=2)
        xy = m.Mul(m.Add(m.Mul(xy, point_gain), grid + point_origin), strides)
        parts.append(m.Reshape(m.Concat(xy, m.Sigmoid(seen), axis=2), [1, 3 * points, -1]))
    return [m.Concat(*parts, axis=1)]


def yolov8_pose(m):
    return yolov8(m, points=3)


def yolo26_pose(m):
    return yolov8(m, points=3, point_gain=1.0, point_origin=0.5)


def yolov8_seg(m):
    coefficients = m.Concat(*(m.Reshape(m.head(x, 32), [1, 32, -1]) for x, _ in m.levels), axis=2)
    return [m.Concat(*yolov8(m), coefficients, axis=1), m.Relu(m.head(m.fine, 32))]


def ssd(m):
    priors = np.concatenate(
        [
            np.concatenate(np.broadcast_arrays((cells(stride).reshape(-1, 1, 2) + 0.5) * stride, sizes), 2).reshape(
                -1, 4
            )
            for (_, stride), sizes in zip(m.levels, ANCHORS, strict=True)
        ]
    ) / ((WIDTH, HEIGHT) * 2)
    scores = m.Concat(*(m.rows(m.head(x, 2 * (1 + CLASSES), 5), 1 + CLASSES) for x, _ in m.levels), axis=1)
    terms = m.Concat(*(m.rows(m.head(x, 8), 4) for x, _ in m.levels), axis=1)
    xy, wh = m.Split(terms, [2, 2], axis=2, outputs=2)
    xy, half = m.Add(m.Mul(xy, 0.1 * priors[:, 2:]), priors[:, :2]), m.Mul(m.Exp(m.Mul(wh, 0.2)), priors[:, 2:] / 2)
    return [m.Softmax(scores, axis=2), m.Concat(m.Sub(xy, half), m.Add(xy, half), axis=2)]


def fastestdet(m, classes=CLASSES):
    x = m.levels[0][0]
    parts = m.Sigmoid(m.head(x, 1, 4)), m.head(x, 4, bias=-1), m.Softmax(m.head(x, classes, 5), axis=1)
    return [m.Concat(*parts, axis=1)]


def fastestdet_of_many_classes(m):
    return fastestdet(m, 20)


def picodet(m):
    bias = np.concatenate([np.full(CLASSES, -1), np.tile(-np.abs(np.arange(8) - 1.3) * 2, 4)])
    parts = [m.Split(m.head(x, CLASSES + 32, 3, bias), [CLASSES, 32], axis=1, outputs=2) for x, _ in m.levels]
    return [*(m.rows(m.Sigmoid(scores), CLASSES) for scores, _ in parts), *(m.rows(box, 32) for _, box in parts)]


def yunet(m):
    scores = [m.Sigmoid(m.rows(m.head(x, 1, 4), 1)) for _ in range(2) for x, _ in m.levels]
    return [*scores, *(m.rows(m.head(x, width, bias=0.5), width) for width in (4, 10) for x, _ in m.levels)]


def blazeface(m):
    """Most of its logits lie far below zero."""
    levels = [(m.levels[0][0], 2), (m.levels[1][0], 6)]
    terms = (m.rows(m.head(x, 16 * count, 4, np.tile([0, 0, 30, 30] + [0] * 12, count)), 16) for x, count in levels)
    scores = (m.rows(m.head(x, count, 9, [0] + [-400] * (count - 1)), 1) for x, count in levels)
    return [m.Concat(*terms, axis=1), m.Concat(*scores, axis=1)]


def blazeface_shuffled(m):
    """Each level has outputs of its own, in another order."""
    (fine, _), (coarse, _) = m.levels[:2]
    heads = (fine, 2, 16), (fine, 2, 1), (coarse, 6, 1), (coarse, 6, 16)
    return [m.rows(m.head(x, count * width), width) for x, count, width in heads]


def blazeface_sparse(m):
    """Its last convolutions give 2x2 cells at once."""
    biases = np.tile([0, 0, 30, 30] + [0] * 12, 4), [0, -400, -400, 0]
    heads = (m.head(m.levels[1][0], len(bias), 6, bias) for bias in biases)
    return [m.rows(m.DepthToSpace(x, blocksize=2), width) for x, width in zip(heads, (16, 1), strict=True)]


def fomo(m):
    return [m.Softmax(m.Transpose(m.head(m.levels[0][0], 3, 9, [1.5, 0, 0]), perm=[0, 2, 3, 1]), axis=3)]


def deeplab(m):
    scores = m.Resize(m.head(m.levels[0][0], 4, 5), "", "", [1, 4, HEIGHT, WIDTH], mode="linear")
    return [m.ArgMax(scores, axis=1)]


def matte(m):
    return [m.Sigmoid(m.head(m.fine, 1, 40))]


def depth(m):
    return [m.Sigmoid(m.head(m.fine, 1, 1))]


def coarse_areas(m):
    return [m.Softmax(m.Transpose(m.head(m.levels[0][0], 3, 2, [0, 2, 0]), perm=[0, 2, 3, 1]), axis=3)]


def heat_maps(m):
    return [m.head(m.fine, 17, 4)]


def posenet(m):
    x = m.levels[0][0]
    return [m.Sigmoid(m.head(x, 17, 4)), m.head(x, 34, 4), m.head(x, 32), m.head(x, 32)]


def movenet(m):
    """Its real tail gathers at each argmax. This one keeps only what steers what."""
    centre, heat, offsets, guesses = (m.head(m.fine, channels, 4) for channels in (1, 17, 34, 34))
    start = m.GatherND(guesses, m.ArgMax(m.Sigmoid(centre), axis=2))
    return [m.GatherND(offsets, m.ArgMax(m.Div(m.Sigmoid(heat), start), axis=2))]


def images(count, seed=0):
    """Patches of colour."""
    patches = np.random.default_rng(seed).integers(0, 256, (count, HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    return patches.repeat(8, axis=1).repeat(8, axis=2)
