"""A model as its file describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from edgednn.graph import Graph
from edgednn.part import WHOLE, Part
from edgednn.readers.outline import Outline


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
