"""The features that a conversion calibrates on."""

import itertools
from dataclasses import replace

import numpy as np

from edgednn.data import Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.ops import Move, Weighted
from edgednn.inputs.base import CHECK_SAMPLES, DRAFT_SAMPLES, Input, InputEvidence
from edgednn.quantize import Calibration
from firmware_sim.kernels import Array

# The standard deviation, in codes, of the features made up for a source that brings its own scales.
_NOISE_CODES = 16
# Keeping a sample this many times as large as all others would cost them over three of their eight bits.
_OUTLYING = 10
# A glitch or a code for "missing" has one or two values. More are rare events, and worth up to five bits.
_GLITCH_VALUES, _OUTLYING_EVENTS = 2, 32
_FEWEST_FOR_OUTLIERS = 20
# Every row goes through as many of the layers as this many multiply-adds allow, in batches of this many values.
_SCREENING_MACS = 2**34
_BATCH_VALUES = 2**21


def screened(spec: Input, dataset: Dataset, graph: Graph) -> tuple[Dataset, Array]:
    wild = _outliers(spec, dataset, graph)
    if wild.any():
        warning = (
            f"{some_of([dataset.name(index) for index in np.flatnonzero(wild).tolist()])}: left out of calibration, "
            f"for values over {_OUTLYING} times those of all other samples. The compiled model clips such values. "
            "If they are real, add more samples like that."
        )
        dataset = replace(dataset.subset(np.flatnonzero(~wild)), warnings=(*dataset.warnings, warning))
    return dataset, _extreme_rows(spec, dataset, graph)


def _outliers(spec: Input, dataset: Dataset, graph: Graph) -> Array:
    """At most one sample in 50, such as a sensor's glitch or -9999 for "missing", that dwarfs all the rest."""
    wild = np.zeros(len(dataset), bool)
    if len(dataset) < _FEWEST_FOR_OUTLIERS:
        return wild
    # Features come in units of their own, which the first weights make comparable.
    first = next((node for node in graph.nodes if isinstance(node.op, Weighted)), graph.input)
    head, peaks = Graph((graph.input, first)), np.zeros((2, len(dataset)))
    with np.errstate(all="ignore"):
        for batch in dataset.batches(spec, _batch_size(head), "Looking for outliers"):
            peaks[:, batch.indices] = [np.abs(x).reshape(len(x), -1).max(axis=1) for x in head.evaluate(batch.x)]
    for sizes in peaks:
        top = np.sort(sizes)[-2 - (len(sizes) - 1) // 50 :]
        levels = np.unique(top[top > 0])
        gaps = np.where(np.arange(len(levels) - 1)[::-1] < _GLITCH_VALUES, _OUTLYING, _OUTLYING_EVENTS)
        wild |= sizes > levels[:-1][levels[1:] / gaps > levels[:-1]].min(initial=np.inf)
    return wild


def _extreme_rows(spec: Input, dataset: Dataset, graph: Graph) -> Array:
    """The samples that give some channel of some layer its least or its greatest value, the most telling first."""
    work = itertools.accumulate(node.op.macs(node.shape) * len(dataset) for node in graph.nodes)
    reached = Graph(tuple(node for node, macs in zip(graph.nodes, work, strict=True) if macs <= _SCREENING_MACS))
    nodes = [node for node in reached.nodes if not isinstance(node.op, Move)]
    # Per channel, minus the least value and the greatest, and the samples that gave them.
    records = {node: np.full(2 * node.shape[-1], -np.inf) for node in nodes}
    holders = {node: np.zeros(2 * node.shape[-1], np.intp) for node in nodes}
    with np.errstate(all="ignore"):
        for batch in dataset.batches(spec, _batch_size(reached), "Finding the extremes"):
            for node, values in reached.values(batch.x):
                if node in records:
                    channels = values.reshape(len(values), -1, node.shape[-1])
                    reach = np.hstack([-channels.min(axis=1), channels.max(axis=1)])
                    beaten = reach.max(axis=0) > records[node]
                    records[node][beaten] = reach.max(axis=0)[beaten]
                    holders[node][beaten] = batch.indices[reach.argmax(axis=0)][beaten]
    votes = np.zeros(len(dataset))
    for node in nodes:
        # A layer's channels share one vote, and its extremes over all channels have one each.
        np.add.at(votes, holders[node], 1 / node.shape[-1])
        np.add.at(votes, holders[node].reshape(2, -1)[(0, 1), records[node].reshape(2, -1).argmax(axis=1)], 1)
    return np.argsort(-votes, kind="stable")[: np.count_nonzero(votes)]


def _batch_size(graph: Graph) -> int:
    return max(_BATCH_VALUES // sum(node.size for node in graph.nodes), 1)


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
