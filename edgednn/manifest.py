"""What a model file cannot say about itself, stored beside it as NAME.edgednn.json."""

from dataclasses import dataclass
from typing import Literal

FORMAT_VERSION = 1
SUFFIX = ".edgednn.json"

Target = Literal["k210", "tflite"]
InputKind = Literal["image", "features"]
# probabilities: a softmax. binary: one sigmoid unit, two classes. scores: independent sigmoids.
# values: anything else, such as logits or a regression. yolo2: a raw YOLOv2 head.
OutputKind = Literal["probabilities", "binary", "scores", "values", "yolo2"]
Fit = Literal["stretch", "crop"]


@dataclass(frozen=True)
class Preprocessing:
    """From a picture to the source model's input. The compiled files have all but the fitting folded in.

    Pixels 0 to 255 map onto `input_range`; channels are reversed if `bgr`; then (x - mean) / std, with one value or
    one per channel in the model's order.
    """

    input_range: tuple[float, float] = (0.0, 1.0)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    fit: Fit = "stretch"
    background: tuple[int, int, int] = (255, 255, 255)


@dataclass(frozen=True)
class InputSpec:
    kind: InputKind
    # Channels last. An image model may be flat, as in (784,); `picture` is then its (height, width, channels).
    shape: tuple[int, ...]
    # The source takes channels first, and so do the user's float arrays.
    channels_first: bool = False
    picture: tuple[int, int, int] | None = None
    preprocessing: Preprocessing | None = None


@dataclass(frozen=True)
class OutputSpec:
    name: str
    # As the source model returns it.
    shape: tuple[int, ...]
    kind: OutputKind


@dataclass(frozen=True)
class Encoding:
    """How the firmware holds a tensor: real = scale * (stored - zero_point), with one value or one per channel."""

    scale: tuple[float, ...] = (1.0,)
    zero_point: tuple[float, ...] = (0.0,)
    # The last axis is stored first: channel planes, not interleaved pixels.
    planar: bool = False


@dataclass(frozen=True)
class LayerPlace:
    """Where a source layer's output lies in the simulator's trace."""

    name: str
    # Keys of the trace. Several hold consecutive parts of the layer's channels.
    steps: tuple[int, ...]
    shape: tuple[int, ...]
    encoding: Encoding
    # For a KPU map, the valid rows and columns, each as (start, stop, step).
    region: tuple[tuple[int, int, int], tuple[int, int, int]] | None = None


@dataclass(frozen=True)
class Layout:
    """How one compiled file holds the model's tensors."""

    # "kmodel v3", "kmodel v4" or "tflite".
    format: str
    # Stored value to pixel (0 to 255, RGB) for an image, to the source's feature value otherwise.
    input: Encoding
    outputs: tuple[Encoding, ...]
    layers: tuple[LayerPlace, ...]
    # For each layer of a kmodel or operator of a .tflite: the source layer it serves, and what it does there and why.
    steps: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class FileRef:
    # Relative to the manifest, with forward slashes.
    path: str
    sha256: str


@dataclass(frozen=True)
class CompiledFile:
    target: Target
    file: FileRef
    layout: Layout


@dataclass(frozen=True)
class Manifest:
    name: str
    source: FileRef
    input: InputSpec
    outputs: tuple[OutputSpec, ...]
    compiled: tuple[CompiledFile, ...]
    labels: tuple[str, ...] = ()
    # (width, height) pairs in grid cells, for a yolo2 output.
    anchors: tuple[tuple[float, float], ...] = ()
