"""A model as its file describes it, and what every reader offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.work import check_work
from edgednn.part import WHOLE, Part
from edgednn.readers.outline import Outline
from firmware_sim.kernels.windows import Pair


@dataclass(frozen=True)
class Source:
    """The float graph, always channels-last, and what the file says beyond it."""

    graph: Graph
    output_names: tuple[str, ...]
    # The file's own arrays have their channels right after the batch, as in most ONNX files.
    channels_first: bool = False
    format: Literal["keras", "tflite", "onnx"] = field(kw_only=True)
    # What training stored beside the network, by name.
    attachments: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)
    # Of the whole file, of which the graph is the `part`.
    outline: Outline = field(default=Outline("", (), (), ()), kw_only=True, repr=False)
    part: Part = field(default=WHOLE, kw_only=True)
    # The file fixes another input size than the graph's.
    resized: bool = field(default=False, kw_only=True)
    # The graph's last layers were split by meaning, so its outputs are not the file's tensors.
    regrouped: bool = field(default=False, kw_only=True)
    # What an ONNX file's exporter says of it.
    properties: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    path: Path | None = field(default=None, kw_only=True)


class ModelFile(ABC):
    """An open file. Its `outline` is only the wiring, so it is there whichever layers the model has."""

    outline: Outline
    path: Path | None = None

    @abstractmethod
    def translate(self, outline: Outline, input_size: Pair | None) -> Source:
        """`outline` is a part of the file's own, with one input."""

    def read(self, input_size: Pair | None = None, part: Part = WHOLE) -> Source:
        outline, title = self.outline.cut(part), self.outline.title
        if len(outline.inputs) != 1:
            raise EdgeDNNError(
                f"{title} has {len(outline.inputs)} inputs ({', '.join(repr(each.name) for each in outline.inputs)}), "
                "and a converted model takes one. Join them into one input and slice it inside the model."
            )
        source = self.translate(outline, input_size)
        check_work(source.graph, title)
        shape = source.graph.input.shape
        if input_size and (len(shape) < 2 or (shape[:2] if len(shape) > 2 else (1, shape[0])) != tuple(input_size)):
            raise EdgeDNNError(
                f"The input of {title} has the fixed shape {shape}, so it cannot be {input_size[0]}x{input_size[1]}. "
                "Leave out the input size, or save the model again with the size you want."
            )
        return replace(source, outline=self.outline, part=part, path=self.path)


def with_input_size(shape: Sequence[Any], input_size: Pair | None) -> list[Any]:
    """Fills in the sizes that a map or a sequence leaves open. The shape has no batch, and its channels last."""
    if not input_size or len(shape) not in (2, 3):
        return list(shape)
    spatial = zip(shape[:-1], input_size[3 - len(shape) :], strict=True)
    return [*(given if own is None else own for own, given in spatial), shape[-1]]
