"""Class names and preprocessing, as Ultralytics, TFLite's metadata and Teachable Machine leave them."""

import ast
import io
import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgednn import limits
from edgednn.data import read_labels
from edgednn.data.archives import content_of, open_archive
from edgednn.data.images import Fit
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, ops
from edgednn.inputs.image.input_range.conventions import SIGNED, UNIT
from edgednn.inputs.image.preprocessing import Declared, Preprocessing
from edgednn.readers import Source
from firmware_sim.errors import FirmwareError
from firmware_sim.formats.files import is_tflite
from firmware_sim.formats.tflite.flatbuffer import Flatbuffer
from firmware_sim.formats.tflite.schema import Field

_COCO = """person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant - stop_sign
parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie
suitcase frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle -
wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"""

# Of TFLite's schemas, the slots that lead to the input's normalisation.
_SLOTS = {"buffers": 4, "metadata": 6, "name": 0, "buffer": 1, "data": 0, "subgraphs": 3, "inputs": 2, "units": 4}
_SLOTS |= {"type": 0, "options": 1, "mean": 0, "std": 1}
_LAYOUT = {name: Field(slot, "B" if name == "type" else "I", 0) for name, slot in _SLOTS.items()}
_NORMALIZATION = 1
# Whatever a file says of itself may be damaged, and the model still good.
_DAMAGED = (
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    RecursionError,
    MemoryError,
    OverflowError,
)


@dataclass(frozen=True)
class Metadata:
    labels: tuple[str, ...] = ()
    declared: Declared = field(default_factory=Declared)


def read(source: Source) -> Metadata:
    if source.path is None or len(source.graph.input.shape) != 3 or source.part.input:
        return Metadata()
    flatbuffer = _flatbuffer(source.path) if source.path.is_file() else b""
    packed = _packed_files(flatbuffer)
    if ultralytics := _ultralytics(source, packed):
        return ultralytics
    names = next((text for name, text in packed.items() if "label" in name.lower()), "")
    labels = tuple(line.strip() for line in names.splitlines() if line.strip())
    if _is_teachable(source):
        beside = source.path.with_name("labels.txt")
        declared = Declared(SIGNED, "crop", "the convention of Teachable Machine", binding=True)
        return Metadata(read_labels(beside) if beside.is_file() else labels, declared)
    normalization = _normalization(flatbuffer, source.graph)
    return Metadata(labels, Declared(normalization, None, "the file's TFLite metadata", binding=True))


def _flatbuffer(path: Path) -> bytes:
    """Nothing for a file of another format, which may be large."""
    with path.open("rb") as file:
        return path.read_bytes() if is_tflite(file.read(8)) else b""


def usual_labels(classes: int | None) -> tuple[str, ...]:
    """COCO's, which has 80 classes that are numbered up to 90."""
    numbered = [name.replace("_", " ") for name in _COCO.split()]
    known = [[name for name in numbered if name != "-"], [name.replace("-", "unused") for name in numbered]]
    return next((tuple(names) for names in known if len(names) == classes), ())


def _packed_files(data: bytes) -> dict[str, str]:
    """A .tflite with metadata ends in a zip archive."""
    with suppress(EdgeDNNError), open_archive(io.BytesIO(data), limits.FILE_BYTES) as archive:
        small = [member for member in archive.infolist()[:16] if member.file_size <= limits.ANNOTATION_BYTES]
        return {member.filename: content_of(archive, member).decode("utf-8-sig", "replace") for member in small}
    return {}


def _ultralytics(source: Source, packed: Mapping[str, str]) -> Metadata | None:
    """ONNX files hold its facts as properties. In a .tflite they are a file of JSON or of Python literals."""
    for text in (*packed.values(), None):
        with suppress(*_DAMAGED):
            facts = source.properties if text is None else _literal(text)
            names = _literal(facts["names"]) if isinstance(facts["names"], str) else facts["names"]
            if "stride" in facts:
                # The numbers count, not the order in which a dataset's YAML happened to list them.
                labels = tuple(map(str, map(names.get, sorted(names, key=int)) if isinstance(names, dict) else names))
                # YOLOv5's classifiers normalise as torchvision does, and its files do not name their task.
                classifies = len(source.graph.outputs[0].shape) == 1
                unit = None if classifies and "task" not in facts else UNIT
                fit: Fit = "crop" if classifies else "letterbox"
                return Metadata(labels, Declared(unit, fit, "the file's Ultralytics metadata", binding=True))
    return None


def _literal(text: str) -> Any:
    # Python's parser takes hundreds of bytes for each character.
    text = text[: limits.ANNOTATION_BYTES]
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return ast.literal_eval(text)


def _is_teachable(source: Source) -> bool:
    """It puts 100 hidden units and a softmax without a bias on a pooled MobileNet, in nested Sequential models."""
    layers = [node for node in source.graph.nodes if isinstance(node.op, ops.Weighted)][-2:]
    if len(layers) < 2 or not all(isinstance(node.op, ops.Dense) for node in layers):
        return False
    hidden, last = (node.op_as(ops.Dense) for node in layers)
    named = source.graph.input.name.removeprefix("serving_default_").startswith("sequential_")
    return named and hidden.weights.shape in ((1280, 100), (256, 100)) and not last.bias.any()


def _normalization(data: bytes, graph: Graph) -> Preprocessing | None:
    with suppress(struct.error, FirmwareError, EdgeDNNError, StopIteration, *_DAMAGED):
        model = Flatbuffer(data).root(_LAYOUT)
        entry = next(each for each in model.tables("metadata", _LAYOUT) if each.text("name") == "TFLITE_METADATA")
        content = model.tables("buffers", _LAYOUT)[entry.scalar("buffer")].array("data", "u1").tobytes()
        tensor = Flatbuffer(content).root(_LAYOUT).tables("subgraphs", _LAYOUT)[0].tables("inputs", _LAYOUT)[0]
        unit = next(each for each in tensor.tables("units", _LAYOUT) if each.scalar("type") == _NORMALIZATION)
        if options := unit.table("options", _LAYOUT):
            mean, std = (tuple(options.array(name, "<f4").tolist()) for name in ("mean", "std"))
            preprocessing = Preprocessing((0.0, 255.0), mean, std)
            preprocessing.scale_and_shift(graph.input.shape[-1])
            return preprocessing
    return None
