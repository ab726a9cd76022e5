"""The features that a conversion calibrates on."""

import numpy as np

from edgednn.data import Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.evaluation import evaluate
from edgednn.graph.ops import Weighted
from edgednn.inputs.base import CHECK_SAMPLES, DRAFT_SAMPLES, Input, InputEvidence
from edgednn.quantize import Calibration
from firmware_sim.kernels import Array

# The standard deviation, in codes, of the features made up for a source that brings its own scales.
_NOISE_CODES = 16
_OUTLYING = 5
_FEWEST_FOR_OUTLIERS = 20


def from_data(spec: Input, dataset: Dataset, evidence: InputEvidence) -> tuple[Calibration, tuple[str, ...]]:
    """The user's samples, without those that would give useless ranges, and a warning that names those."""
    loaded = dataset.load(spec)
    wild = _outliers(evidence.graph, loaded)
    names = [dataset.name(index) for index in np.flatnonzero(wild).tolist()]
    warning = (
        f"{some_of(names)}: left out of calibration, for values over {_OUTLYING} times those of the other samples. "
        "The compiled model clips such values. If they are real, add more samples like that."
    )
    return Calibration(loaded[~wild], evidence.draft), (warning,) if names else ()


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


def made_up(spec: Input, evidence: InputEvidence) -> Calibration:
    random = np.random.default_rng(0)
    if qparams := evidence.graph.input.qparams:
        codes = random.normal(0, _NOISE_CODES, (CHECK_SAMPLES, *spec.shape)).round()
        samples = codes.clip(-qparams.zero_point, 255 - qparams.zero_point) * qparams.scale
    elif evidence.draft:
        samples = random.normal(size=(DRAFT_SAMPLES, *spec.shape))
    else:
        raise EdgeDNNError(
            f"The model takes features of shape {spec.source_shape}, whose range only real samples can tell. "
            "Give a hundred or so with --data FILE (.npy, .npz or .csv). If it takes images, add --input-kind image."
        )
    return Calibration(samples.astype(np.float32), generated=True)
