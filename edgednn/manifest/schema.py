"""The manifest's records. Their fields are the file's keys, and files of every earlier version have to open."""

from dataclasses import asdict, dataclass
from typing import Literal

from edgednn.errors import EdgeDNNError
from edgednn.manifest.fingerprints import FileRef
from edgednn.manifest.preprocessing import Preprocessing
from edgednn.records import compact_json

FORMAT_VERSION = 1
SUFFIX = ".edgednn.json"

Target = Literal["k210", "tflite"]
InputKind = Literal["image", "features"]
# probabilities: a softmax. binary: one sigmoid unit, two classes. scores: independent sigmoids.
# values: anything else, such as logits or a regression. yolo2: a raw YOLOv2 head.
OutputKind = Literal["probabilities", "binary", "scores", "values", "yolo2"]


@dataclass(frozen=True)
class InputSpec:
    kind: InputKind
    # Channels last. An image model may be flat, as in (784,); `picture` is then its (height, width, channels).
    shape: tuple[int, ...]
    # The source takes channels first, and so do the user's float arrays.
    channels_first: bool = False
    picture: tuple[int, int, int] | None = None
    preprocessing: Preprocessing | None = None
    # The largest magnitude among the features that it was calibrated on.
    largest_feature: float | None = None

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return self.picture

    @property
    def source_shape(self) -> tuple[int, ...]:
        """One sample as the source model takes it."""
        return (self.shape[-1], *self.shape[:-1]) if self.channels_first else self.shape


@dataclass(frozen=True)
class OutputSpec:
    name: str
    # As the source model returns it.
    shape: tuple[int, ...]
    kind: OutputKind
    # The source ends in a log-softmax along this axis of the shape. The compiled files stop at the logits.
    log_softmax_axis: int | None = None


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
class CompiledFile:
    target: Target
    file: FileRef
    layout: Layout
    # What the user converted a kmodel for, if they said.
    board: str | None = None
    firmware: str | None = None

    def device(self, board: str | None, firmware: str | None) -> tuple[str | None, str | None]:
        """What the user names now, or else named to `convert`. Another board does not inherit this one's firmware."""
        board = board or self.board
        return board, firmware or (self.firmware if self.board in (None, board) else None)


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

    def to_bytes(self) -> bytes:
        return f"{compact_json({'format_version': FORMAT_VERSION, **asdict(self)})}\n".encode()

    def compiled_for(self, target: Target | None = None) -> CompiledFile:
        """The file for `target`; by default the kmodel, where there is one."""
        files = {compiled.target: compiled for compiled in self.compiled}
        if target is None:
            return files.get("k210", self.compiled[0])
        if target not in files:
            raise EdgeDNNError(f"{self.name} was not converted for {target}. Convert it again with --target {target}.")
        return files[target]
