"""What a classifier's answers reveal of its input range, where nothing else in it does.

Too small a range gives one flat answer for all images, too large a one near certainty for all, and a shifted one
crowds the answers into a few classes. Entropies are shares of that of equal probabilities.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgednn.graph import Graph, ops
from edgednn.graph.activations import SIGMOID
from edgednn.graph.evaluation import evaluate
from edgednn.inputs.image.input_range.conventions import BYTES, IMAGENET, MNIST, SIGNED, UNIT
from edgednn.inputs.image.input_range.evidence import Evidence
from edgednn.inputs.image.input_range.trial import probabilities
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.quantize.images import drawings, photographs
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

_FEWEST_IMAGES, _MOST_IMAGES = 24, 96
# Values of all layers, for the images in one range.
_WORK = 2**24
# So few images cannot spread over more classes. Fewer plain values are as likely to be a regression's.
_MOST_CLASSES, _FEWEST_LOGITS = 64, 8
# Of a response's information: none at all, and too little. Of its doubt: certainty, and more than training leaves.
_NONE, _FLAT = 0.02, 0.2
_SATURATED, _SOFT = 0.008, 0.5
_LEAST_SPREAD = 0.7
# The lead in merit that settles it.
_MARGIN = 0.1
# Uniform weights reach 1.73 times their root mean square, and training soon takes some beyond this.
_UNIFORM_PEAK = 2.0
_FEWEST_WEIGHTS, _MOST_WEIGHTS = 64, 2**16


@dataclass(frozen=True)
class _Response:
    # The entropy of the mean answer, and the mean of the answers' entropies.
    spread: float
    doubt: float

    @property
    def information(self) -> float:
        return self.spread - self.doubt

    @property
    def merit(self) -> float:
        return (self.spread + self.information / 2) * (self.information > _FLAT and self.doubt > _SATURATED)


def untrained(graph: Graph) -> Evidence | None:
    """Weights as Keras first draws them: uniform, and without bias. No range is wrong for those."""
    layers = [node.op for node in graph.nodes if isinstance(node.op, ops.Weighted)]
    large = [op.weights.flat[:_MOST_WEIGHTS] for op in layers if op.weights.size >= _FEWEST_WEIGHTS]
    uniform = all(np.abs(x).max() < _UNIFORM_PEAK * x.std() and len(np.unique(x)) > x.size / 2 for x in large)
    if not (large and uniform) or any(op.bias.any() for op in layers):
        return None
    return Evidence("the default, as the model is untrained", UNIT)


def responses(source: Source, shape: ops.Shape, images: Array | None) -> Evidence | None:
    """The user's images may all be of one class, and generated ones unlike those of training: neither may object."""
    graph = Graph(source.graph.outputs[:1])
    if not _is_classifier(graph):
        return None
    count = int(np.clip(_WORK // sum(node.size for node in graph.nodes), _FEWEST_IMAGES, _MOST_IMAGES))
    digits = shape[-1] == 1 and max(shape) <= 32 and graph.outputs[0].size >= 10
    styles = [drawings] if digits else [photographs, drawings] if shape[-1] == 1 else [photographs]
    drawn = [np.rint(draw(shape, count, np.random.default_rng(0)) * 255).astype(np.uint8) for draw in styles]
    sets = {"generated": drawn} | (
        {"your": [images[:count]]} if images is not None and len(images) >= _FEWEST_IMAGES else {}
    )
    from_pytorch = source.format == "onnx"
    verdicts = {whose: best for whose in sets if (best := _verdict(graph, sets[whose], digits, from_pytorch))}
    if len(set(verdicts.values())) != 1:
        return None
    origin = f"how the model's answers spread over its classes, on {' and '.join(verdicts)} images"
    return Evidence(origin, verdicts.popitem()[1])


def _is_classifier(graph: Graph) -> bool:
    (output,) = graph.outputs
    last = output.behind(ops.Reshape, ops.Transpose).op
    says_so = isinstance(last, ops.Softmax | ops.LogSoftmax) or getattr(last, "activation", None) == SIGMOID
    return output.size == max(output.shape) <= _MOST_CLASSES and (says_so or output.size >= _FEWEST_LOGITS)


def _verdict(graph: Graph, sets: list[Array], digits: bool, from_pytorch: bool) -> Preprocessing | None:
    def response(convention: Preprocessing) -> _Response:
        return max((_respond(graph, convention.apply(x)) for x in sets), key=lambda each: (each.merit, each.spread))

    found = {convention: response(convention) for convention in (UNIT, SIGNED)}
    # A larger range always gives sharper answers, so it competes only where 0:1 gives blunt ones.
    if found[UNIT].information < _NONE:
        found[BYTES] = response(BYTES)
    if sets[0].shape[-1] == 3:
        found |= {IMAGENET: response(IMAGENET)} if from_pytorch or found[UNIT].doubt > _SOFT else {}
    elif from_pytorch and found[UNIT].doubt > _SOFT:
        found[MNIST] = response(MNIST)
    # Nearly all digit networks take 0:1, and some of those answer as well to -1:1.
    merits = {convention: each.merit for convention, each in found.items()}
    if digits and merits[UNIT] and found[UNIT].doubt < _SOFT:
        merits[UNIT] += 2 * _MARGIN
    best, second, *_ = sorted(merits, key=merits.__getitem__, reverse=True)
    return best if merits[best] > merits[second] + _MARGIN and found[best].spread > _LEAST_SPREAD else None


def _respond(graph: Graph, inputs: Array) -> _Response:
    with np.errstate(all="ignore"):
        answers = probabilities(evaluate(graph, inputs.reshape(-1, *graph.input.shape))[0])

    def entropy(rows: Array) -> float:
        return float(-(rows * np.log(rows + 1e-30)).sum(axis=-1).mean() / math.log(rows.shape[-1]))

    return _Response(entropy(answers.mean(axis=0)), entropy(answers))
