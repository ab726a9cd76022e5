"""Scales of their own for groups of channels, where a curve rules out one for each channel.

A per-channel scale passes through a ReLU but not through a swish, so all channels of such a layer share one. In
MobileNetV3 their ranges differ a hundredfold, and the small ones vanish. The channels are therefore sorted by range, in
an order that the layers around them absorb, and the curve is applied to each run of like channels on its own.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import LINEAR, Curve
from edgednn.graph.channels import ChannelGroup, Rejoin, is_channelwise, mixes_channels, takes_any_order, with_order
from edgednn.graph.rewrite import instead
from edgednn.quantize.calibration import calibrate
from edgednn.quantize.contract import Calibration
from edgednn.quantize.sensitivity import noise_gains, rounding_noise
from firmware_sim.kernels import Array

# Samples that tell whether any layer needs groups.
_GLANCE = 8
# Shares of error power. A layer is split if that spares it this much noise, and each further group has to spare this.
_WORTH_SPLITTING, _WORTH_A_GROUP = 1e-3, 5e-5
# Nor is a group worth having if it spares less than this share of the noise that a scale for each channel would leave.
_DIMINISHING = 0.15
# The KPU keeps up to four channels in a line. Few channels come with large maps, which have a line for each.
_STEP, _FEW_CHANNELS = 4, 32


@dataclass(frozen=True, eq=False)
class _Channels:
    """What decides the noise of a layer's channels."""

    spans: Array
    gains: Array

    def __getitem__(self, chosen: Array) -> "_Channels":
        return _Channels(self.spans[chosen], self.gains[chosen])

    def best_runs(self, step: int) -> tuple[list[int], float]:
        """The bounds of the runs for which noise and number balance, and how much noise they spare."""
        starts = np.arange(0, len(self.spans), step)
        spans, gains = np.maximum.reduceat(self.spans, starts), np.add.reduceat(self.gains, starts)
        price = max(_WORTH_A_GROUP, _DIMINISHING * rounding_noise(self.gains, self.spans).sum())
        # The least cost of the first so many steps, and where their last run starts.
        least, first = np.zeros(len(starts) + 1), [0]
        for stop in range(1, len(least)):
            noise = rounding_noise(np.cumsum(gains[:stop][::-1]), np.maximum.accumulate(spans[:stop][::-1]))[::-1]
            first.append(int((least[:stop] + noise).argmin()))
            least[stop] = least[first[-1]] + noise[first[-1]] + price
        bounds = [len(starts)]
        while bounds[0]:
            bounds.insert(0, first[bounds[0]])
        spared = rounding_noise(gains.sum(), spans.max()) + price - least[-1]
        return [min(bound * step, len(self.spans)) for bound in bounds], float(spared)


def with_channel_groups(graph: Graph, calibration: Calibration) -> Graph:
    """An equal graph. A `ChannelGroup` that cuts up a layer's result is for the target to fold into that layer."""
    samples = calibration.samples
    if not any(map(_has_curve, graph.nodes)) or not _worth_splitting(graph, samples[:: len(samples) // _GLANCE + 1]):
        return graph
    # All samples count, as one channel that is seldom large would coarsen the whole of its group.
    measured, free = _worth_splitting(graph, samples), takes_any_order(graph)
    layers = (node for node in graph.nodes if node in free and mixes_channels(node))
    orders = {node: order for node in layers if (order := _order(graph, node, measured)) is not None}
    return with_order(
        graph, orders, lambda old, new, held: _in_groups(new, measured[old][held]) if old in measured else new
    )


def _has_curve(node: Node) -> bool:
    """Bounded curves use their whole range anyway. A source that came quantized was tested with the scales it has."""
    curve = node.activation
    unbounded = isinstance(curve, Curve) and float(curve(np.array(20.0))) > 10
    return unbounded and isinstance(node.op, ops.Conv) and node.size > node.shape[-1] and node.qparams is None


def _step(node: Node) -> int:
    return _STEP if node.shape[-1] > _FEW_CHANNELS else 1


def _worth_splitting(graph: Graph, samples: Array) -> dict[Node, _Channels]:
    stats = calibrate(graph, samples)
    gains, found = noise_gains(graph, stats), {}
    for node in filter(_has_curve, graph.nodes):
        below, above = stats.extremes[node].max(axis=1).astype(np.float64)
        # The curves flatten out below about -3, and their slope is small on the way there.
        channels = _Channels(np.maximum(above, 0) + np.clip(below, 0, 3) / 2, gains[node])
        if (
            np.isfinite(channels.spans).all()
            and channels[channels.spans.argsort()].best_runs(_step(node))[1] > _WORTH_SPLITTING
        ):
            found[node] = channels
    return found


def _order(graph: Graph, layer: Node, measured: dict[Node, _Channels]) -> Array | None:
    """Sorted for the layer itself, and within each of its runs for the next depthwise layer, and so on."""
    own = np.arange(layer.shape[-1])
    runs, reached, sorts = [own], [(layer, 0)], False
    for node, offset in reached:
        if node in measured:
            channels, finer, sorts = measured[node][own + offset], [], True
            for number, run in enumerate(runs):
                # Every other run descends, so that neighbours can share a group.
                ordered = run[(channels.spans[run] * (-1) ** number).argsort()]
                finer += np.split(ordered, channels[ordered].best_runs(_step(node))[0][1:-1])
            runs = finer
        for reader in graph.readers[node]:
            if isinstance(reader.op, ops.Concat):
                before = reader.inputs[: reader.inputs.index(node)]
                reached.append((reader, offset + sum(x.shape[-1] for x in before)))
            elif is_channelwise(reader) and reader.inputs[0] is node:
                reached.append((reader, offset))
    return np.concatenate(runs) if sorts else None


def _in_groups(node: Node, channels: _Channels) -> Node:
    bounds, spared = channels.best_runs(_step(node))
    if spared < _WORTH_SPLITTING:
        return node
    conv, groups = node.op_as(ops.Conv), []
    linear = Node(replace(conv, activation=LINEAR), node.inputs, f"{node.name} (linear)", node.layers)
    for number, run in enumerate(pairwise(bounds)):
        name = f"{node.name} (group {number})"
        part = Node(ChannelGroup.along(node.shape, -1, range(*run)), (linear,), name, node.layers)
        groups.append(Node(ops.Activate(conv.activation), (part,), name, node.layers))
    return instead(node, Rejoin(2), *groups)
