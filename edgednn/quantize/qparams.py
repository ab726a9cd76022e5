"""The finest quantization parameters that hold given ranges and keep a target's rules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph import Graph, Node, QuantParams
from edgednn.graph.activations import LINEAR, Clip, Leaky
from edgednn.graph.ops import Dense
from edgednn.quantize.contract import Rule, Scales
from edgednn.quantize.ranges import Range
from edgednn.quantize.scale_groups import ScaleGroups, group_scales
from edgednn.quantize.sensitivity import NOTICEABLE, rounding_noise
from firmware_sim.kernels import Array


def choose_qparams(graph: Graph, rules: Mapping[Node, Rule], ranges: Mapping[Node, Range]) -> dict[Node, QuantParams]:
    uniform = {node for node in graph.nodes if _needs_one_scale(node, rules[node])}
    uniform.update(source for node in graph.nodes if rules[node].uniform_inputs for source in node.inputs)
    ranges = _widened_for_weights(graph, rules, ranges)
    while True:
        qparams_of = _solve(group_scales(graph, rules, uniform), rules, ranges)
        overshooting = {
            node for node, qparams in qparams_of.items() if not qparams.is_uniform and _overshoots(node, qparams)
        }
        if overshooting <= uniform:
            break
        uniform |= overshooting
    for node in graph.nodes:
        if rules[node].scales is Scales.PRODUCT:
            shape, zero_point = np.prod([qparams_of[x].scale for x in node.inputs], axis=0), qparams_of[node].zero_point
            factor = (_scale_for(-ranges[node].low, ranges[node].high, zero_point) / shape).max()
            qparams_of[node] = QuantParams(factor * shape, zero_point)
    return qparams_of


def _widened_for_weights(graph: Graph, rules: Mapping[Node, Rule], ranges: Mapping[Node, Range]) -> dict[Node, Range]:
    """Under one multiplier, a channel's weights step in proportion to its range; the next layer absorbs the range.

    The multiplier is the greatest weight / range of any channel. So each range widens until that ratio is no more than
    largest weight / widest range, and then neither weights nor values are coarser than under one range for all.
    """
    widened = dict(ranges)
    for node in graph.nodes:
        if rules[node].single_multiplier and rules[node].scales is Scales.FREE and isinstance(node.op, Dense):
            own, source = widened[node], widened.get(node.inputs[0])
            span = own.high - own.low
            weights = np.abs(node.op.weights)
            weights *= (source.high - source.low)[:, None] if source else 1
            weights = weights.max(axis=0)
            if weights.any() and span.all():
                growth = np.maximum(weights / weights.max() * span.max() / span, 1)
                widened[node] = replace(own, low=own.low * growth, high=own.high * growth)
    return widened


def _binding_qparams(node: Node, rule: Rule) -> QuantParams | None:
    return rule.fixed or (None if node.inputs else node.qparams)


def _needs_one_scale(node: Node, rule: Rule) -> bool:
    activation = node.activation
    commutes = isinstance(activation, Leaky) or activation == LINEAR
    commutes |= isinstance(activation, Clip) and activation.low == 0
    given = rule.fixed or node.qparams
    ruled = rule.scales is Scales.UNIFORM or (rule.scales is Scales.INHERITED and rule.uniform_inputs)
    return ruled or not commutes or bool(given and given.is_uniform)


def _overshoots(node: Node, qparams: QuantParams) -> bool:
    """Whether a code lies above the activation's ceiling, so that saturation cannot stand in for it."""
    activation = node.activation
    ceiling = activation.high if isinstance(activation, Clip) else math.inf
    return bool(qparams.scale.max() * (255 - qparams.zero_point) > ceiling * (1 + 1e-9))


@dataclass(frozen=True, eq=False)
class _Family:
    """The scale that a family needs on each of its strands; `scale_groups` defines both words."""

    nodes: tuple[Node, ...]
    strands: Array
    zero_point: int
    # The smallest scale that holds the strand's range or, where `pinned`, the only one allowed.
    scale: Array
    pinned: Array
    gains: Array

    @property
    def factor(self) -> float:
        return float((self.scale[self.pinned] if self.pinned.any() else self.scale).max())

    def following(self, profile: Array) -> Array:
        """The finest scales in these proportions that are wide enough."""
        factor = self.factor if self.pinned.any() else (self.scale / profile).max()
        return np.where(self.pinned, self.scale, factor * profile)


def _solve(groups: ScaleGroups, rules: Mapping[Node, Rule], ranges: Mapping[Node, Range]) -> dict[Node, QuantParams]:
    families = [_family(nodes, groups, rules, ranges) for nodes in groups.families]
    profile = np.ones(groups.strand_count)
    for linked in groups.linked:
        members = [families[number] for number in linked]
        strands = np.unique(np.concatenate([family.strands for family in members]))
        profile[strands] = _best_profile(members, strands)
    qparams_of = {}
    for family in families:
        scale = family.following(profile[family.strands])
        for node in family.nodes:
            qparams_of[node] = QuantParams(
                scale[np.searchsorted(family.strands, groups.strands[node])], family.zero_point
            )
    return qparams_of


def _best_profile(families: list[_Family], strands: Array) -> Array:
    """Each family has an equal say, unless it pays to give it less: it then takes a larger factor instead."""
    slots = [np.searchsorted(strands, family.strands) for family in families]
    wishes, pins = np.zeros((len(families), len(strands))), np.zeros(len(strands))
    for wish, family, own in zip(wishes, families, slots, strict=True):
        wish[own] = family.scale / family.factor
        pins[own[family.pinned]] = wish[own[family.pinned]]

    def merged() -> Array:
        return np.where(pins > 0, pins, np.where(wishes.any(axis=0), wishes.max(axis=0), 1))

    def noise(profile: Array) -> float:
        pairs = zip(families, slots, strict=True)
        return sum(rounding_noise(each.gains, 255 * each.following(profile[own])).sum() for each, own in pairs)

    best = merged()
    if len(families) > 1 and (least := noise(best)) > NOTICEABLE:
        for wish in wishes:
            wish /= 2
            while (lower := noise(profile := merged())) < 0.9 * least:
                best, least = profile, lower
                wish /= 2
            wish *= 2
    return best


def _family(
    nodes: tuple[Node, ...], groups: ScaleGroups, rules: Mapping[Node, Rule], ranges: Mapping[Node, Range]
) -> _Family:
    strands = np.unique(np.concatenate([groups.strands[node] for node in nodes]))
    slots = {node: np.searchsorted(strands, groups.strands[node]) for node in nodes}
    below, above, gains = np.zeros((3, len(strands)))
    for node in nodes:
        if node in ranges:
            np.maximum.at(below, slots[node], -ranges[node].low)
            np.maximum.at(above, slots[node], ranges[node].high)
            np.add.at(gains, slots[node], ranges[node].noise_gains)

    binding = {node: qparams for node in nodes if (qparams := _binding_qparams(node, rules[node]))}
    wished = {node: node.qparams for node in nodes if node.qparams} | binding
    # A source's parameters say nothing of the values that another node adds to the family.
    if any(node in ranges and node not in wished for node in nodes):
        wished = binding
    for given in (wished, binding):
        pins = np.zeros(len(strands))
        for node, qparams in given.items():
            pins[slots[node]] = qparams.scale
        zero_points = {qparams.zero_point for qparams in given.values()}
        if len(zero_points) < 2 and all((pins[slots[node]] == qparams.scale).all() for node, qparams in given.items()):
            zero_point = zero_points.pop() if given else _best_zero_point(below, above, gains)
            scale = np.where(pins > 0, pins, _scale_for(below, above, zero_point))
            return _Family(nodes, strands, zero_point, scale, pins > 0, gains)
    explanation = "its fixed range differs from that of a layer that it is joined with. Make them separate outputs."
    raise UnsupportedLayers("The model cannot be quantized", (Problem(node.name, explanation) for node in binding))


def _scale_for(below: Array, above: Array, zero_point: int | Array) -> Array:
    scale: Array = np.maximum(below / np.maximum(zero_point, 1), above / np.maximum(255 - zero_point, 1))
    return scale


def _best_zero_point(below: Array, above: Array, gains: Array) -> int:
    if not below.any():
        return 0
    candidates = np.arange(1, 255 if above.any() else 256)
    step = len(below) // 512 + 1
    scales = _scale_for(below[::step], above[::step], candidates[:, None])
    noise = rounding_noise(step * gains[::step], 255 * scales).sum(axis=1)
    finest = scales.sum(axis=1).argmin()
    return int(candidates[noise.argmin() if noise[finest] - noise.min() > NOTICEABLE / 10 else finest])
