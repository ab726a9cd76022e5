"""Small image sets, and float graphs that are fitted to them without a training framework."""

import numpy as np
from PIL import Image, ImageDraw

from edgednn.graph import Graph, Node, compose, ops
from edgednn.graph.activations import RELU
from firmware_sim.kernels.windows import Window

COLOUR, GREY = (24, 24, 3), (24, 24, 1)


def scenes(shape, count=120, seed=0):
    """Smooth random colour fields with a little grain."""
    random = np.random.default_rng(seed)
    coarse = random.normal(115, 70, (count, 6, 6, 1)) + random.normal(0, 30, (count, 6, 6, shape[2]))
    smooth = ops.Resize(shape[:2], "bilinear").evaluate(coarse)
    return np.clip(smooth + random.normal(0, 6, (count, *shape[:2], 1)), 0, 255).astype(np.uint8)


def digits(shape, count=120, seed=0):
    random = np.random.default_rng(seed)
    images = []
    for index in range(count):
        canvas = Image.new("L", shape[1::-1])
        ImageDraw.Draw(canvas).text(random.uniform((3, -3), (8, 0)), str(index % 10), 255, font_size=22, stroke_width=1)
        images.append(np.asarray(canvas))
    return np.repeat(np.array(images)[..., None], shape[2], axis=3)


def normalised_network(x, before=lambda node: node, statistics=True, settled=1.0, qparams=None):
    """Convolution, batch normalisation with the statistics of x, ReLU, pooling and a dense layer.

    `settled` is how far the moving statistics got from their starting values.
    """
    random = np.random.default_rng(0)
    node = before(Node(ops.Input(x.shape[1:]), (), "input", qparams=qparams))
    weights = random.normal(0, 0.2, (3, 3, x.shape[3], 16)).astype(np.float32)
    node = Node(ops.Conv(weights, np.zeros(16, np.float32), Window((3, 3))), (node,), "conv")
    (response,) = Graph((node,)).evaluate(x)
    mean, variance = settled * response.mean(axis=(0, 1, 2)), settled * response.var(axis=(0, 1, 2)) + 1 - settled
    if statistics:
        node = compose.batch_norm(node, "norm", np.ones(16), np.zeros(16), mean, variance, 1e-5)
    else:
        node = compose.affine(node, "norm", variance**-0.5, -mean * variance**-0.5)
    pooled = compose.reduce(Node(ops.Activate(RELU), (node,), "relu"), "pool", "mean", (0, 1))
    weights = random.normal(0, 1, (16, 4)).astype(np.float32)
    return Graph((Node(ops.Dense(weights, np.zeros(4, np.float32)), (pooled,), "dense"),))


def classifier(x, **options):
    """A network whose four classes are about equally common on x, and the labels that it gives x."""
    (dense,) = normalised_network(x, **options).outputs
    (logits,) = Graph((dense,)).evaluate(x)
    gain = 4 / logits.std(axis=0)
    op = ops.Dense(dense.op.weights * gain, -logits.mean(axis=0) * gain)
    graph = Graph((Node(ops.Softmax(), (Node(op, dense.inputs, "dense"),), "softmax"),))
    return graph, graph.evaluate(x)[0].argmax(axis=1)
