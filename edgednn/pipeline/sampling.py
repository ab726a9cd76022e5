"""Which of the user's samples calibrate, and which are kept back to check the result."""

from dataclasses import replace

import numpy as np

from edgednn.data import Batch, Dataset
from edgednn.graph import Graph
from edgednn.inputs.base import CHECK_SAMPLES, Feed, Input, spread
from edgednn.quantize import useful_samples
from firmware_sim.kernels import Array

_FEWEST_CHECKED = 8
_MOST_CHECKED = 256
# With fewer samples, calibration needs them all.
_FEWEST_TO_DIVIDE = 40
# Calibration gains from every sample up to about this many.
_PLENTY = 100
# What a check may take: values of the input, or for a small network values of all its layers.
_CHECK_VALUES = 2**19
_CHECK_LAYER_VALUES = 2**21


def _check_count(graph: Graph) -> int:
    by_input = np.clip(_CHECK_VALUES // graph.input.size, _FEWEST_CHECKED, CHECK_SAMPLES)
    return int(np.clip(_CHECK_LAYER_VALUES // sum(node.size for node in graph.nodes), by_input, _MOST_CHECKED))


def divide(dataset: Dataset, graph: Graph, extreme: Array) -> tuple[Array, Array]:
    """The indices of both parts. Calibration gets the `extreme` samples, of which the first matter most."""
    useful, everything = useful_samples(graph), np.arange(len(dataset))
    extreme = extreme[: min(useful, len(dataset)) // 2]
    surplus = max(len(dataset) - useful, min(len(dataset) // 8, len(dataset) - _PLENTY))
    spare = max(surplus, _FEWEST_CHECKED) * (len(dataset) >= _FEWEST_TO_DIVIDE)
    ordinary = np.setdiff1d(everything, extreme)
    # Not by class, or the check would take all the samples of a rare one.
    check = np.sort(np.random.RandomState(0).permutation(ordinary)[: min(spare, _check_count(graph))])
    rest = np.setdiff1d(ordinary, check)
    return np.union1d(extreme, rest[dataset.subset(rest).sample_indices(useful - len(extreme))]), check


def for_checking(feed: Feed, dataset: Dataset | None, calibration: Array, check: Array) -> tuple[Batch, str]:
    """The samples, and what they are in words. Those that are not the dataset's have no indices."""
    spec, count = feed.input, _check_count(feed.graph)
    if dataset and len(check):
        return read(dataset, check, spec), f"{len(check)} other samples"
    samples = spec.from_calibration(spread(feed.calibration.samples, min(count, CHECK_SAMPLES)), feed.graph)
    if (others := spec.variations(samples)) is not None:
        return Batch(check, others, ()), f"{len(others)} variations of those"
    batch = read(dataset, calibration, spec) if dataset else Batch(check, samples, ())
    return batch, f"{len(batch.x)} of those"


def read(dataset: Dataset, indices: Array, spec: Input) -> Batch:
    return replace(Batch.joined([*dataset.subset(indices).batches(spec)]), indices=indices)
