"""The interface of an output kind. An instance's fields are its keys in the manifest.

The defaults read a vector as scores for classes, and anything else as plain numbers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from edgednn.data.images import Region
from edgednn.errors import EdgeDNNError
from edgednn.options import Options
from edgednn.outputs import OUTPUTS
from edgednn.outputs.answers import Answer, Ranked
from edgednn.outputs.events import Trigger
from edgednn.outputs.fidelity import ErrorMeter, Fidelity
from edgednn.outputs.fragments import CTable, ScriptFragment, ScriptSlot
from edgednn.outputs.scoring import ClassScorer, Probe, Scorer, Truth, ValueScorer
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Node
    from edgednn.outputs.canvas import Canvas

Ending = Literal["softmax", "sigmoid"]

_RANKS = 5
_VALUES_SHOWN = 12


@dataclass(frozen=True)
class Tensor:
    """What a source or a compiled file shows of one of its results."""

    name: str
    shape: tuple[int, ...]
    ending: Ending | None = None
    log_softmax_axis: int | None = None
    channels_first: bool = False
    # The shape of the model's input.
    source: tuple[int, ...] = ()


@dataclass(frozen=True)
class Output:
    registry: ClassVar = OUTPUTS
    kind: ClassVar[str]
    # The function that the model ends in, by which this kind is recognised.
    ending: ClassVar[Ending | None] = None
    finds_objects: ClassVar[bool] = False
    # For the C header.
    meaning: ClassVar[str] = "plain values, not probabilities"

    name: str
    # As the source model returns it.
    shape: tuple[int, ...]
    # The source ends in a log-softmax along this axis of the shape. The compiled files stop at the logits.
    log_softmax_axis: int | None = None
    # The numbers of the model's other tensors that belong to this answer, such as a detector's further heads.
    parts: tuple[int, ...] = field(default=(), kw_only=True)

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> Self | None:
        """The output that starts with this one of the model's tensors, if its ending or shape shows this kind."""
        tensor = tensors[number]
        ends_so = cls.ending is not None and tensor.ending == cls.ending
        return cls(tensor.name, tensor.shape, tensor.log_softmax_axis) if ends_so else None

    def describes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether it can decode tensors of these shapes: its own, and then its parts'."""
        return True

    def regroup(self, tensors: Sequence["Node"]) -> tuple[Self, Sequence["Node"]]:
        """The tensors to compile in place of the source's, each with the range that its meaning needs, and itself as
        the description of those. See `regrouping`."""
        return self, tensors

    def gates(self, tensors: Sequence["Node"]) -> Sequence["Node"]:
        """Further results that a kmodel computes from its tensors, so that the script can skip most of them."""
        return ()

    def meaningful(self, exact: Sequence[Array]) -> Mapping[int, Array]:
        """For each of its tensors that means nothing in places: where it does, going by the float model's results."""
        return {}

    @property
    def has_background(self) -> bool:
        """Whether a list of its classes may start with a name for no class."""
        return False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def classes(self) -> int | None:
        """How many it tells apart. None for a map, or one plain number."""
        return self.size if self.size == max(self.shape) > 1 else None

    @property
    def ranks_classes(self) -> bool:
        """Whether the largest of its values is worth pointing out."""
        return self.classes is not None

    @property
    def slice_axis(self) -> int:
        """The axis along which its values may differ in unit: a vector's own, or a map's or a series' channels."""
        return min(reversed(range(len(self.shape))), key=lambda axis: (self.shape[axis] == 1, self.shape[axis]))

    def interpreted(self, exact: Array, probe: Probe, truth: Truth | None) -> "Output":
        """What it turns out to be, by the model's results for the probe and the data's answers about it."""
        return self

    def named(self, labels: Sequence[str]) -> Self:
        """What it is taken to be, given that the model has these class names."""
        return self

    def class_names(self, labels: Sequence[str]) -> tuple[str, ...]:
        return tuple(labels if len(labels) == self.classes else map(str, range(self.classes or 0)))

    def class_scores(self, values: Array) -> Array:
        """[N, classes]"""
        return values.reshape(len(values), -1)

    def best_classes(self, values: Array) -> Array:
        """A tie goes to the lowest index."""
        best: Array = self.class_scores(values).argmax(axis=1)
        return best

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        """An answer for each sample of a batch. `regions` are the parts of their images that the model saw."""
        names, scores = self.class_names(labels), self.class_scores(tensors[0])[:, : self.classes or 0]
        order = np.argsort(-scores, axis=1, kind="stable")[:, :_RANKS]
        ranks = zip(order.tolist(), np.take_along_axis(scores, order, axis=1).tolist(), tensors[0], strict=True)
        return [
            Answer(self.name, self.kind, list(map(Ranked, best, (names[index] for index in best), top)), values)
            for best, top, values in ranks
        ]

    def headline(self, answer: Answer, labelled: bool) -> str:
        """The answer in one line."""
        values = answer.values
        if values.size <= _VALUES_SHOWN:
            return ", ".join(f"{value:.5g}" for value in values.ravel().tolist())
        return (
            f"{'x'.join(map(str, values.shape))} values from {values.min():.5g} to {values.max():.5g}; --json has all"
        )

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        """Rows of a label and its figures, to go below the headline. A sample that runs `alone` has room for more."""
        return []

    def to_json(self, answer: Answer) -> object:
        return answer

    def draw(self, answer: Answer, canvas: "Canvas") -> None:
        for best in answer.top[:1]:
            canvas.headline(f"{best.label} {best.score:.0%}" if self.ending else best.label, best.index)

    def trigger(self, labels: Sequence[str]) -> Trigger | None:
        """What makes events of a stream of its answers, if it has any."""
        return None

    def event_of(self, label: str, classes: Sequence[str]) -> str | None:
        """The event that a recording should give, which has this label among the data's classes."""
        return None

    def classifies(self, truth: Truth | None = None) -> bool:
        """Whether each sample gets one class, so that two answers are the same or not."""
        return self.classes is not None

    def scorer(self, truth: Truth) -> Scorer:
        return ClassScorer(self, truth) if self.classifies(truth) else ValueScorer(self, truth)

    def meter(self, centred: bool, truth: Truth | None = None) -> ErrorMeter:
        """To judge compiled results by. They are `centred` if the samples show how much each value really varies."""
        return ErrorMeter(self.name, self.best_classes if self.classifies(truth) else None)

    def compare(self, exact: Sequence[Array], results: Sequence[Array]) -> Mapping[str, Sequence[float]]:
        """Figures of how its decoded answers to a batch differ from the float model's, to be averaged."""
        return {}

    def needs_own_scales(self, exact: Array, centred: bool) -> bool:
        """Whether one 8-bit scale is too coarse for some of these values."""
        return False

    def collapse(self, fidelity: Fidelity, exact: Array, *, generated: bool, images: bool) -> str | None:
        """The symptom, if quantizing has destroyed these answers. `exact` holds the float model's."""
        where = "" if fidelity.worst_value is None or self.size == 1 else f" in value {fidelity.worst_value}"
        return f"has an SQNR of {fidelity.sqnr_db:.1f} dB{where}" if fidelity.collapsed else None

    def collapse_hint(self, exact: Array) -> str:
        return (
            "Check that --data and the input range are those of training. If they are, that layer's values span more "
            "than 8 bits can hold: train again with batch normalisation or ReLU6 there, and with targets around zero."
        )

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        planes = self.shape[-1] if slot.planar else 1
        # The firmware may store the source's last axis first.
        place = f"i % {planes} * {self.size // planes} + i // {planes}" if 1 < planes < self.size else "i"
        text = f'", ".join(["%.5g" % values[{place}] for i in range({min(self.size, 16)})])'
        text += ' + ", ..."' * (self.size > 16)
        if self.ranks_classes:
            return slot.describing(f'return {text} + " (largest: index %d)" % best(values, {self.size})')
        return slot.describing(f"return {text}" + ' + " (logits)"' * (self.log_softmax_axis is not None))

    @property
    def script_heap_bytes(self) -> int:
        """An estimate of what its part of the board's script takes of the Python heap."""
        return 0

    @property
    def maixpy_caveats(self) -> tuple[str, ...]:
        return ()

    @property
    def c_template(self) -> Path | None:
        """Jinja macros that decode it in stand-alone C. Without them, firmware reads its values."""
        return Path(__file__).with_name("classes.c.jinja") if self.ranks_classes else None

    @property
    def c_tables(self) -> tuple[CTable, ...]:
        return ()


def without_background(labels: tuple[str, ...], outputs: Sequence[Output]) -> tuple[str, ...]:
    listed = any(output.has_background and output.classes == len(labels) - 1 for output in outputs)
    return labels[1:] if listed else labels


def with_labels(outputs: Sequence[Output], labels: Sequence[str]) -> tuple[Output, ...]:
    """Two names make one plain value a logit only if they are for no other output."""
    taken = any(output.classes == len(labels) for output in outputs)
    return tuple(output if taken and not output.classes else output.named(labels) for output in outputs)


def check_outputs(outputs: Sequence[Output]) -> None:
    """Those that come from a file can claim anything."""
    for output in outputs:
        if not set(output.parts) <= set(range(len(outputs))):
            raise EdgeDNNError(f"The output {output.name!r} has no such parts.")
        if not output.describes(shapes := [output.shape, *(outputs[number].shape for number in output.parts)]):
            raise EdgeDNNError(
                f"The output {output.name!r} is described as {output.kind} of other shapes than {shapes}."
            )


def recognise_outputs(tensors: Sequence[Tensor], options: Options, first: Output | None = None) -> tuple[Output, ...]:
    """One for each tensor, of which the `first` may be known. Those that another output spans are its parts."""
    from edgednn.outputs.values import Part, Values

    kinds = [*OUTPUTS.chosen()][::-1]
    outputs: list[Output] = []
    for number, tensor in enumerate(tensors):
        facts = tensor.name, tensor.shape, tensor.log_softmax_axis
        if first and not number:
            outputs.append(replace(first, name=first.name if first.parts else tensor.name, shape=tensor.shape))
        elif any(number in output.parts for output in outputs):
            outputs.append(Part(*facts))
        else:
            outputs.append(
                next(filter(None, (kind.recognise(tensors, number, options) for kind in kinds)), Values(*facts))
            )
    check_outputs(outputs)
    return tuple(outputs)
