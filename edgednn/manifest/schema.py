"""The manifest's records. Their fields are the file's keys, and files of every earlier version have to open."""

from dataclasses import dataclass, field

from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.manifest.fingerprints import FileRef
from edgednn.outputs.base import Output
from edgednn.part import WHOLE, Part
from edgednn.records import compact_json, to_plain

FORMAT_VERSION = 2
SUFFIX = ".edgednn.json"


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
    layers: tuple[LayerPlace, ...] = field(default=(), repr=False)
    # For each layer of a kmodel or operator of a .tflite: the source layer it serves and, unless it is plain, why.
    steps: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # The file computes its input's front end itself, so it takes raw samples.
    has_front_end: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class CompiledFile:
    target: str
    file: FileRef
    layout: Layout = field(repr=False)
    # What the user converted a kmodel for, if they said.
    board: str | None = None
    firmware: str | None = None


@dataclass(frozen=True)
class Manifest:
    name: str
    source: FileRef
    input: Input
    outputs: tuple[Output, ...]
    compiled: tuple[CompiledFile, ...]
    labels: tuple[str, ...] = field(default=(), repr=False)
    # A fingerprint of the labels that `convert` found, by which it later knows those that the user has set.
    found_labels: str = field(default="", repr=False, kw_only=True)
    # Of the source, which `verify` and `report` cut alike.
    part: Part = field(default=WHOLE, repr=False)

    def to_bytes(self) -> bytes:
        return f"{compact_json({'format_version': FORMAT_VERSION, **to_plain(self)})}\n".encode()

    def compiled_for(self, target: str) -> CompiledFile:
        files = {compiled.target: compiled for compiled in self.compiled}
        if target not in files:
            raise EdgeDNNError(f"{self.name} was not converted for {target}. Convert it again with --target {target}.")
        return files[target]
