"""Which family a detector is of. Where it decodes its own boxes, that is the oracle for the description."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product

import numpy as np

from edgednn.graph import Node
from edgednn.outputs.boxes import Anchor, Head, Level
from edgednn.outputs.maps import XY
from edgednn.recognition.families import Family, Layout
from edgednn.recognition.tail import Tail
from firmware_sim.kernels import Array

# A quantized tail's constants are rounded. Its boxes may be off by these shares of the image and of their own size.
_SLACK_OF_IMAGE, _SLACK_OF_BOX = 0.01, 0.04

# Turns a tail's outputs into those of an operator that follows it and that no graph holds.
Finish = Callable[[list[Array]], list[Array]]


@dataclass(frozen=True, eq=False)
class Match:
    family: Family
    head: Head
    # The layers that give the levels' tensors, in order.
    layers: Sequence[Node]


@dataclass(frozen=True, eq=False)
class Matcher:
    tail: Tail
    # The user's, in pixels, from the finest level on.
    given: Sequence[XY] = ()
    finish: Finish = list

    def first(self, families: Sequence[Family]) -> Match | None:
        for family in families:
            matches = [
                found
                for layout in family.layouts
                for each in self._laid_out(family, layout)
                for found in self._sized(each)
            ]
            if matches:
                return min(matches, key=lambda found: found[0])[1]
        return None

    @cached_property
    def _image(self) -> Array:
        return np.array(self.tail.graph.input.shape[1::-1], float)

    def _laid_out(self, family: Family, layout: Layout) -> Iterator[Match]:
        """Every way in which the levels' channels can be this layout, with the same parts on all levels."""
        finest = max(self.tail.levels, key=lambda heads: heads[0].shape[0])
        levels = [heads for heads in self.tail.levels if not (family.prototypes and heads is finest)]
        if len(levels) not in family.levels or len(self.tail.graph.outputs) not in family.outputs:
            return
        for order in permutations(range(len(layout))) if {len(layout)} == set(map(len, levels)) else ():
            ordered = [self._in_order(family, layout, [level[index] for index in order]) for level in levels]
            ways = [dict(self._ways(layout, heads, family.anchors)) for heads in ordered]
            for widths in [each for each in ways[0] if all(each in others for others in ways)]:
                counts, head = dict(widths), family.head
                described = (
                    _level(heads, own[widths], head.background) for heads, own in zip(ordered, ways, strict=True)
                )
                head = replace(
                    head,
                    levels=tuple(described),
                    classes=counts["scores"] - head.background,
                    bins=counts["box"] // 4,
                    points=counts.get("points", 0) // (2 + head.point_scores),
                )
                yield Match(family, head, [node for heads in ordered for node in heads])

    def _in_order(self, family: Family, layout: Layout, heads: list[Node]) -> Sequence[Node]:
        """This order if it suits, or else the only one that does: exporters shuffle a model's outputs."""
        suited = [each for each in permutations(heads) if any(self._ways(layout, each, family.anchors))]
        return suited[0] if len(suited) == 1 else heads

    def _ways(
        self, layout: Layout, heads: Sequence[Node], counts: range
    ) -> Iterator[tuple[tuple[tuple[str, int], ...], list[dict[str, int]]]]:
        """For each number of anchors that suits one level: the width of each part, and where each anchor's start."""
        for count in counts:
            widths, starts, first = {}, [dict[str, int]() for _ in range(count)], 0
            for parts, head in zip(layout, heads, strict=True):
                fates, step = self.tail.fates[head], head.shape[-1] // count
                match = re.fullmatch("".join(f"(?P<{part}>{text})" for part, text in parts.items()), fates[:step])
                if not match or fates[:step] * count != fates:
                    break
                for part, (number, own) in product(parts, enumerate(starts)):
                    widths[part], own[part] = len(match[part]), first + number * step + match.start(part)
                first += len(fates)
            else:
                yield tuple(widths.items()), starts

    def _sized(self, match: Match) -> Iterator[tuple[float, Match]]:
        """With strides and anchors' sizes, and how far its boxes are from the tail's, where 1 is the most allowed."""
        grids = [np.array([level.columns, level.rows]) for level in match.head.levels]
        even = [self._image / grid for grid in grids]
        # A stride that does not divide the image leaves a last cell that reaches past the edge.
        true = [np.full(2, 2.0 ** math.ceil(math.log2(stride.max()) - 1e-9)) for stride in even]
        if match.family.sizes != "tail":
            halved = all((np.ceil(self._image / s) == grid).all() for s, grid in zip(true, grids, strict=True))
            if halved and (sizes := self._known_sizes(match, true)):
                yield 0, _with(match, true, sizes)
            return
        for strides, by_cell in product((true, even), (False, True)):
            unit = _with(match, strides, [np.ones((len(level.anchors), 2)) for level in match.head.levels])
            plain = self._decoded(unit, unit.head.corners, self._probes[0], by_cell)
            for at_rest, probed in self._oracles(len(plain)):
                sized = (
                    self._fitted(unit, np.ptp(at_rest, axis=1) / np.ptp(plain, axis=1), by_cell)
                    if unit.head.size
                    else unit
                )
                ours = self._decoded(sized, sized.head.corners, self._probes[1], by_cell)
                allowed = _SLACK_OF_IMAGE * self._image + _SLACK_OF_BOX * np.ptp(ours, axis=1, keepdims=True)
                # Some tails cut their boxes to the image.
                off = np.minimum(np.abs(ours - probed), np.abs(ours.clip(0, self._image) - probed)) / allowed
                if np.quantile(off, 0.99) < 1 and self._has_points(sized, by_cell):
                    yield float(off.mean()), sized

    def _has_points(self, match: Match, by_cell: bool) -> bool:
        """Whether the tail gives each coordinate of the points too, in pixels or as a share of the image."""
        points = self._decoded(match, match.head.keypoints, self._probes[1], by_cell)[..., :2]
        columns = [column for x in self._results[1] for column in _table(x, len(points)).T]

        def is_given(ours: Array, side: float) -> bool:
            errors = (np.abs(ours - column * unit) for column in columns for unit in (1, side))
            return any(np.mean(error < _SLACK_OF_IMAGE * side) > 0.99 for error in errors)

        return all(all(map(is_given, point.T, self._image)) for point in points.swapaxes(0, 1))

    def _known_sizes(self, match: Match, strides: list[Array]) -> list[Array] | None:
        levels, rule = match.head.levels, match.family.sizes
        counts, rank = [len(level.anchors) for level in levels], np.argsort(np.argsort([s[0] for s in strides]))
        if rule == "given":
            if len(self.given) != sum(counts) or len(set(counts)) > 1:
                return None
            return list(np.reshape(self.given, (len(levels), -1, 2))[rank])
        if isinstance(rule, tuple):
            suits = len(rule) == len(levels) and [len(rule[place]) for place in rank] == counts
            return [np.outer(rule[place], [1, 1]) for place in rank] if suits else None
        sizes = ({"stride": stride, "pixel": np.ones(2), "image": self._image}[rule] for stride in strides)
        return [np.tile(size, (count, 1)) for size, count in zip(sizes, counts, strict=True)]

    def _fitted(self, match: Match, ratios: Array, by_cell: bool) -> Match:
        """Where every term is 0, a box's size is its anchor's times a constant."""
        levels = match.head.levels
        parts = np.split(ratios, np.cumsum([level.area * len(level.anchors) for level in levels])[:-1])
        sizes = [
            np.median(part.reshape(level.area, -1, 2), 0) if by_cell else np.median(part.reshape(-1, level.area, 2), 1)
            for level, part in zip(levels, parts, strict=True)
        ]
        return _with(match, [np.array(level.stride) for level in levels], sizes)

    @cached_property
    def _probes(self) -> list[dict[Node, Array]]:
        """Made-up results of the last convolutions, all zero and random. No image would reach every anchor."""
        random = np.random.default_rng(0)
        return [
            {head: spread * random.standard_normal((1, *head.shape), np.float32) for head in self.tail.heads}
            for spread in (0, 1)
        ]

    @cached_property
    def _results(self) -> list[list[Array]]:
        return [self.finish(self.tail.evaluate(list(probe.values()))) for probe in self._probes]

    def _decoded(self, match: Match, decode: Callable[..., Array], probe: dict[Node, Array], by_cell: bool) -> Array:
        """Corners or points, level by level. In a level, a cell's anchors lie together or an anchor's cells."""
        tensors, boxes = (probe[node] for node in match.layers), []
        for level in match.head.levels:
            values, cells = level.joined(tensors)[0], np.arange(level.area)
            own = np.stack([decode(values, level, anchor, cells) for anchor in level.anchors], axis=int(by_cell))
            boxes.append(own.reshape(len(cells) * len(level.anchors), *own.shape[2:]))
        return np.concatenate(boxes)

    def _oracles(self, count: int) -> Iterator[tuple[Array, Array]]:
        """For both probes, each reading of an output as the corners of this many boxes, in pixels."""
        for results in zip(*self._results, strict=True):
            tables = np.array([_table(x, count)[:, :4] for x in results])
            if tables.shape[-1] < 4:
                continue
            boxes = tables.reshape(2, -1, 2, 2)
            centred = boxes[:, :, :1] + np.array([[-0.5], [0.5]]) * boxes[:, :, 1:]
            in_pixels = np.abs(boxes[0]).max() > max(self._image.max() / 4, 4)
            for corners, order in product((centred, boxes), (1, -1)):
                at_rest, probed = corners[..., ::order] * (1 if in_pixels else self._image)
                if np.isfinite(probed).all():
                    yield at_rest, probed


def _table(result: Array, rows: int) -> Array:
    """With a row for each box. It has no columns if no axis is that long."""
    if rows not in result.shape[1:]:
        return np.empty((rows, 0))
    return np.moveaxis(result, result.shape.index(rows, 1), 0).reshape(rows, -1)


def _level(heads: Sequence[Node], starts: list[dict[str, int]], background: bool) -> Level:
    anchors = tuple(
        Anchor(own["box"], own["scores"] + background, own.get("objectness"), own.get("points")) for own in starts
    )
    return Level(heads[0].shape[0], heads[0].shape[1], tuple(head.shape[-1] for head in heads), (1, 1), anchors)


def _with(match: Match, strides: Sequence[Array], sizes: Sequence[Array]) -> Match:
    def pair(values: Array) -> XY:
        return round(float(values[0]), 4), round(float(values[1]), 4)

    levels = (
        replace(
            level,
            stride=pair(stride),
            anchors=tuple(replace(anchor, size=pair(size)) for anchor, size in zip(level.anchors, own, strict=True)),
        )
        for level, stride, own in zip(match.head.levels, strides, sizes, strict=True)
    )
    return replace(match, head=replace(match.head, levels=tuple(levels)))
