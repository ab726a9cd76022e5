"""The points of one subject, each at the peak of a heat map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from edgednn.data import Batch
from edgednn.data.images import WHOLE, Region
from edgednn.errors import EdgeDNNError
from edgednn.graph.activations import LINEAR, SIGMOID
from edgednn.outputs.answers import VISIBLE, Answer, Pose
from edgednn.outputs.base import Output
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.maps import POINT_DISTANCE, XY, Map, as_tuples, in_whole_image, point_distances
from edgednn.outputs.scoring import Scorer, Scores, Truth
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Node
    from edgednn.outputs.canvas import Canvas

# MoveNet weighs a cell by 1 / (this + its distance in cells from where the peak is expected).
_NEAR = 1.8


@dataclass(frozen=True, kw_only=True)
class Channels:
    """Where a pose model's numbers lie in its map. Offsets and guesses have x and y for each point in turn."""

    heat: tuple[int, ...]
    # From a peak's cell to its point.
    offsets: tuple[int, ...] = ()
    # A heat map of the subjects' centres, and the way in cells from one to each of its points.
    centre: tuple[int, ...] = ()
    guesses: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        heat, offsets, centre, guesses = map(len, vars(self).values())
        if not (heat and offsets in (0, 2 * heat) and (centre, guesses) in ((0, 0), (1, 2 * heat))):
            raise EdgeDNNError("A pose model's numbers of heat maps, offsets and guesses do not go together.")


@dataclass(frozen=True)
class Keypoints(Output):
    """It spans all of a model's tensors."""

    kind = "keypoints"
    meaning = "a part of a pose model's heat maps and offsets"
    c_template = Path(__file__).with_name("standalone.c.jinja")
    near = _NEAR

    map: Map = field(kw_only=True)
    channels: Channels = field(kw_only=True)
    # Of the model's input, in pixels.
    width: int = field(kw_only=True)
    height: int = field(kw_only=True)
    # The heat maps still need a sigmoid.
    logits: bool = field(default=True, kw_only=True)
    # In pixels.
    offset_unit: XY = field(default=(1.0, 1.0), kw_only=True)
    # The source's own last layers, where the map is those regrouped for compiling.
    source: tuple[Map, Channels] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if len(self.map.tensors) != 1 + len(self.parts) or min(self.width, self.height) < 1:
            raise EdgeDNNError("A pose model's map has to list all its tensors, and its image needs a size.")
        for grid, channels in filter(None, ((self.map, self.channels), self.source)):
            for channel in chain(*vars(channels).values()):
                grid.require(channel, 1)

    @classmethod
    def of(cls, map: Map, channels: Channels, width: int, height: int) -> Self:
        parts = tuple(range(1, len(map.tensors)))
        return cls("points", map.shapes[0], parts=parts, map=map, channels=channels, width=width, height=height)

    def describes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return list(shapes) == self.map.shapes

    @property
    def classes(self) -> None:
        return None

    def regroup(self, tensors: Sequence["Node"]) -> tuple[Self, Sequence["Node"]]:
        from edgednn.outputs.regrouping import LOGITS, Group, regrouped

        source, channels = self.source or (self.map, self.channels)
        heat = LOGITS if self.logits else LINEAR
        needed = {"heat": heat, "offsets": LINEAR, "centre": heat, "guesses": LINEAR}
        groups = [Group(part, getattr(channels, part), bounds) for part, bounds in needed.items()]
        nodes = regrouped(source, iter(tensors), groups)
        ends = accumulate(len(group.channels) for group in groups)
        own = {each.name: tuple(range(end - len(each.channels), end)) for each, end in zip(groups, ends, strict=True)}
        grid = replace(source, tensors=tuple(node.shape[-1] for node in nodes))
        result = self.of(grid, Channels(**own), self.width, self.height)
        return replace(result, logits=self.logits, offset_unit=self.offset_unit, source=(source, channels)), nodes

    def _points(self, values: Array) -> Array:
        """[points, 3] from [cells, channels], with x and y as fractions of the model's image."""
        own, places = self.channels, self.map.places(np.arange(self.map.area))
        scores = weighted = SIGMOID(values[:, own.heat]) if self.logits else values[:, own.heat]
        if own.centre:
            middle = np.array([self.map.columns, self.map.rows]) / 2
            centre = (SIGMOID(values[:, own.centre[0]]) / (_NEAR + np.hypot(*(places - middle).T))).argmax()
            expected = places[centre] + values[centre, own.guesses].reshape(-1, 2)
            weighted = scores / (_NEAR + np.linalg.norm(places[:, None] - expected, axis=2))
        cells = weighted.argmax(axis=0)
        pixels = places[cells] * np.array(self.map.stride, float)
        if own.offsets:
            pixels += values[cells[:, None], np.reshape(own.offsets, (-1, 2))] * self.offset_unit
        return np.column_stack([pixels / (self.width, self.height), scores[cells, np.arange(len(cells))]])

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        answers = list[Answer]()
        for first, values, region in zip(tensors[0], self.map.joined(iter(tensors)), regions, strict=True):
            points = self._points(values)
            points[:, :2] = in_whole_image(points[:, :2], region)
            answers.append(Pose(self.name, self.kind, (), first, as_tuples(points)))
        return answers

    def poses(self, tensors: Sequence[Array], regions: Sequence[Region]) -> list[Sequence[tuple[float, ...]]]:
        return [answer.points for answer in self.decode(tensors, (), regions, 0) if isinstance(answer, Pose)]

    def headline(self, answer: Answer, labelled: bool) -> str:
        assert isinstance(answer, Pose)
        return f"{sum(score > VISIBLE for *_, score in answer.points)} of {len(answer.points)} points"

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        assert isinstance(answer, Pose)
        row = "{2:6.1%}  x {0:.0%}, y {1:.0%}"
        return [(f"point {number}", row.format(*point)) for number, point in enumerate(answer.points) if alone]

    def to_json(self, answer: Answer) -> object:
        return {key: getattr(answer, key) for key in ("name", "kind", "points")}

    def draw(self, answer: Answer, canvas: "Canvas") -> None:
        assert isinstance(answer, Pose)
        canvas.points(answer.points, 1)

    def scorer(self, truth: Truth) -> Scorer:
        return PointScorer(self, truth)

    def compare(self, exact: Sequence[Array], results: Sequence[Array]) -> Mapping[str, Sequence[float]]:
        pairs = zip(*(self.poses(each, [WHOLE] * len(each[0])) for each in (exact, results)), strict=True)
        return {POINT_DISTANCE: [each for a, b in pairs for each in point_distances(a, b, (self.width, self.height))]}

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        planes = {
            part: tuple(self.map.planes(channel, 1)[0][:2] for channel in channels)
            for part, channels in vars(self.channels).items()
        }
        definitions = slot.render(Path(__file__).with_name("script.py.jinja"), self, planes=planes, visible=VISIBLE)
        draw = (
            "for x, y, score in outputs[0]:\n"
            "    if score > VISIBLE:\n"
            "        frame.draw_rectangle(x - 2, y - 2, 5, 5, color=(0, 255, 0), fill=True)"
        )
        return ScriptFragment(definitions, "find_points(outputs)", draw)


class PointScorer(Scorer):
    """Against the labelled points of the subject that they lie nearest to."""

    def __init__(self, output: Keypoints, truth: Truth) -> None:
        super().__init__(truth)
        self._output, self._distances = output, list[float]()

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        output, boxes = self._output, self.dataset.boxes
        if boxes is None:
            return
        for index, region, found in zip(
            batch.indices, batch.regions, output.poses(tensors, batch.regions), strict=False
        ):
            subjects = boxes[index].points
            if subjects is not None and subjects.shape[1] == len(found):
                size = output.width / (region[2] - region[0]), output.height / (region[3] - region[1])
                distances = filter(None, (point_distances(subject, found, size) for subject in subjects.tolist()))
                self._distances += min(distances, key=lambda each: sum(each) / len(each), default=[])

    def result(self) -> Scores:
        return Scores(point_distance=float(np.mean(self._distances)) if self._distances else None)
