"""The samples that a conversion calibrates on and checks itself with."""

import math

import numpy as np

from edgednn import limits
from edgednn.data import Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError, Problem, UnsupportedLayers
from edgednn.graph import Graph
from edgednn.graph.ops import Weighted
from edgednn.inference.fidelity import evaluate
from edgednn.manifest import InputSpec
from edgednn.quantize import Calibration, generated_calibration
from edgednn.quantize.generated import all_alike, duller_than_training
from edgednn.quantize.images import photographs
from firmware_sim.kernels import Array

DRAFT_SAMPLES = 4
# Enough to tell a good model from a collapsed one. Large inputs get fewer, down to a quarter of this.
_CHECK_SAMPLES = 32
_CHECK_VALUES = 2**19
# The standard deviation, in codes, of the features made up for a source that brings its own scales.
_NOISE_CODES = 16
_OUTLYING = 5
_FEWEST_FOR_OUTLIERS = 20


def from_data(
    graph: Graph, spec: InputSpec, chosen: Dataset, draft: bool, from_training: bool
) -> tuple[Calibration, list[str]]:
    """The user's samples, mended where they would give useless ranges, and warnings that say so."""
    loaded = chosen.load(spec)
    if spec.image_shape is None:
        wild = _outliers(graph, loaded)
        names = [chosen.name(index) for index in np.flatnonzero(wild).tolist()]
        warning = (
            f"{some_of(names)}: left out of calibration, for values over {_OUTLYING} times those of the other samples. "
            "The compiled model clips such values. If they are real, add more samples like that."
        )
        return Calibration(loaded[~wild], draft), [warning] if names else []
    assert graph.input.qparams
    calibration = Calibration(loaded.astype(np.float32) - graph.input.qparams.zero_point, draft)
    return (calibration, []) if draft or from_training else _with_enough_variety(graph, calibration, loaded)


def _with_enough_variety(graph: Graph, calibration: Calibration, images: Array) -> tuple[Calibration, list[str]]:
    """Ranges that hold only dull images, or one scene, would clip whatever else the camera sees."""
    darkest, brightest = images.min(), images.max()
    if darkest == brightest:
        return generated_calibration(graph), ["The images are blank, so generated ones were used instead."]
    if alike := all_alike(images):
        flaw = "are nearly all the same"
    elif duller_than_training(graph, images):
        flaw = "have far less contrast than those of training"
    else:
        narrow = (
            f"The images' pixels only run from {darkest} to {brightest}. "
            "If the model will see more contrast than that, calibrate on such images too."
        )
        return calibration, [narrow] if brightest - darkest < 128 else []
    generated = generated_calibration(graph).samples
    mixed = Calibration(np.concatenate([_spread(calibration.samples, len(generated) // 2), generated]), alike)
    return mixed, [f"The images {flaw}, so generated ones were added. Varied, typical images are more accurate."]


def _outliers(graph: Graph, samples: Array) -> Array:
    """At most one sample in 50, such as a sensor's glitch or -9999 for "missing", that dwarfs all the rest."""
    wild = np.zeros(len(samples), bool)
    if len(samples) < _FEWEST_FOR_OUTLIERS:
        return wild
    # Features come in units of their own, which the first weights make comparable.
    first = next((node for node in graph.nodes if isinstance(node.op, Weighted)), graph.input)
    with np.errstate(all="ignore"):
        for values in (samples, *evaluate(Graph((first,)), samples)):
            peaks = np.abs(values).reshape(len(samples), -1).max(axis=1)
            usual = np.sort(peaks)[-2 - (len(samples) - 1) // 50]
            wild |= (peaks / _OUTLYING > usual) & (usual > 0)
    return wild


def made_up(graph: Graph, spec: InputSpec, draft: bool) -> Calibration:
    qparams, random = graph.input.qparams, np.random.default_rng(0)
    zero_point = qparams.zero_point if qparams and spec.image_shape else 0
    if spec.image_shape and not draft:
        return generated_calibration(graph)
    if spec.image_shape:
        samples = np.rint(photographs(graph.input.shape, DRAFT_SAMPLES, random).clip(0, 1) * 255) - zero_point
    elif qparams:
        codes = random.normal(0, _NOISE_CODES, (_CHECK_SAMPLES, *spec.shape)).round()
        samples = codes.clip(-qparams.zero_point, 255 - qparams.zero_point) * qparams.scale
    elif draft:
        samples = random.normal(size=(DRAFT_SAMPLES, *spec.shape))
    else:
        raise EdgeDNNError(
            f"The model takes features of shape {spec.source_shape}, whose range only real samples can tell. "
            "Give a hundred or so with --data FILE (.npy, .npz or .csv). If it takes images, add --input-kind image."
        )
    return Calibration(samples.astype(np.float32), generated=True)


def check_magnitudes(graph: Graph, samples: Array) -> None:
    """Refuse a network that blows up on the most extreme sample, as one does after its training diverged."""
    rows = samples.reshape(len(samples), -1)
    extreme = np.maximum(rows.max(axis=1), -rows.min(axis=1)).argmax()
    with np.errstate(all="ignore"):
        for node, values in graph.values(samples[extreme][None]):
            if not (largest := np.abs(values).max()) < limits.MAGNITUDE:
                explanation = f"it gives NaN, infinity or values too large for 8 bits ({largest:.3g})"
                problem = Problem(node.name, f"{explanation}. Check its weights and the data.")
                raise UnsupportedLayers("The model cannot be quantized", [problem])


def for_checking(graph: Graph, spec: InputSpec, calibration: Calibration) -> Array:
    """A spread of the calibration samples, as a dataset would give them."""
    count = max(min(_CHECK_VALUES // math.prod(spec.shape), _CHECK_SAMPLES), _CHECK_SAMPLES // 4)
    samples = _spread(calibration.samples, count)
    if graph.input.qparams and spec.image_shape:
        samples = np.rint(samples + graph.input.qparams.zero_point).clip(0, 255).astype(np.uint8)
    return samples


def _spread(samples: Array, count: int) -> Array:
    return samples[np.linspace(0, len(samples), min(count, len(samples)), endpoint=False, dtype=int)]
