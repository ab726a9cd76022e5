"""Compiling a graph for the K210 and running the bytes, without files."""

from dataclasses import dataclass

import numpy as np

import firmware_sim
from edgednn.graph.pixels import feed_pixels
from edgednn.graph.simplify import simplify
from edgednn.inference.model import CompiledModel
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.outputs.values import Values
from edgednn.quantize import Calibration, quantize
from edgednn.targets.k210 import compiler as k210
from firmware_sim.k210 import check
from tests.support.integer_values import simulate

PREPROCESSING = Preprocessing(input_range=(-2.0, 2.0))


@dataclass
class Trial:
    compiled: object
    model: CompiledModel
    samples: np.ndarray
    # One array per output: from the source graph, the lowered graph, the quantizer's model, and the written bytes.
    source: list
    lowered: list
    intended: list
    actual: list


def try_on_k210(graph, image=True, version=None, count=12, preprocessing=PREPROCESSING, transform=np.asarray):
    rng, shape = np.random.default_rng(0), graph.input.shape
    if image:
        samples = rng.integers(0, 256, (count, *shape), np.uint8)
        fed = feed_pixels(graph, shape, *preprocessing.scale_and_shift(shape[-1]), preprocessing.bgr)
        spec, x = ImageInput.of(shape, preprocessing), preprocessing.apply(samples)
        real = samples.astype(np.float32) - fed.input.qparams.zero_point
    else:
        samples = x = real = transform(rng.normal(size=(count, *shape)).astype(np.float32))
        fed, spec = simplify(graph), FeatureInput(shape)
    lowered = k210.lower(fed, image)
    quantized = quantize(lowered, k210.rules(lowered), Calibration(real))
    compiled = k210.encode(quantized, version)
    assert not (findings := check(compiled.data, strict=True)), findings
    outputs = tuple(Values(node.name, node.shape) for node in graph.outputs)
    model = CompiledModel(firmware_sim.load(compiled.data), spec, outputs, compiled.layout)
    intended = {node: value for node, value in simulate(quantized, real) if node in lowered.outputs}
    results = graph.evaluate(x), lowered.evaluate(real), [intended[node] for node in lowered.outputs]
    return Trial(compiled, model, samples, *results, model.run(samples))
