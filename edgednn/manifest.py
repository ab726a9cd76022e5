"""What a model file cannot say about itself, stored beside it as NAME.edgednn.json."""

import hashlib
import json
import math
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.records import compact_json, from_plain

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

    def __post_init__(self) -> None:
        low, high = self.input_range
        if not all(map(math.isfinite, (low, high, *self.mean, *self.std))) or low == high or 0 in self.std:
            raise EdgeDNNError("The input range needs two different ends, std cannot be 0, and all must be finite.")
        if not all(0 <= level <= 255 for level in self.background):
            raise EdgeDNNError("The background's red, green and blue go from 0 to 255.")

    def scale_and_shift(self, channels: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The model's input is pixel * scale + shift, with one value per channel in the model's order."""
        for option, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise EdgeDNNError(
                    f"The {option} has {len(values)} values, but the model's pictures have {channels} channel(s). "
                    "Give one value, or one per channel."
                )
        low, high = self.input_range
        mean, std = np.broadcast_to(self.mean, channels), np.broadcast_to(self.std, channels)
        return (high - low) / 255 / std, (low - mean) / std

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """What the source model takes for RGB or grey pixels, channels last."""
        scale, shift = self.scale_and_shift(pixels.shape[-1])
        ordered = pixels[..., ::-1] if self.bgr else pixels
        return ordered.astype(np.float32) * scale.astype(np.float32) + shift.astype(np.float32)

    def undo(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """The pixels that `apply` turns into these values, neither rounded nor held to 0..255."""
        scale, shift = self.scale_and_shift(values.shape[-1])
        pixels: NDArray[np.float32] = ((values - shift) / scale).astype(np.float32)
        return pixels[..., ::-1] if self.bgr else pixels


@dataclass(frozen=True)
class InputSpec:
    kind: InputKind
    # Channels last. An image model may be flat, as in (784,); `picture` is then its (height, width, channels).
    shape: tuple[int, ...]
    # The source takes channels first, and so do the user's float arrays.
    channels_first: bool = False
    picture: tuple[int, int, int] | None = None
    preprocessing: Preprocessing | None = None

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
class FileRef:
    # Relative to the manifest, with forward slashes.
    path: str
    sha256: str

    @classmethod
    def of(cls, path: Path, folder: Path, content: bytes | None = None) -> "FileRef":
        """Refer to `path` from a manifest in `folder`. Give the `content` of a file that is yet to be written."""
        target = path.parent.resolve() / path.name
        # Windows has no relative path from one drive to another.
        same_drive = target.drive == folder.resolve().drive
        place = Path(os.path.relpath(target, folder.resolve())) if same_drive else target
        return cls(place.as_posix(), _fingerprint(path) if content is None else hashlib.sha256(content).hexdigest())

    def describes(self, path: Path) -> bool:
        return path.exists() and _fingerprint(path) == self.sha256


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


def read(path: Path) -> Manifest:
    """Parse a manifest and check that it makes sense. The files that it names are not looked at."""
    way_out = "Run edgednn convert again to write a new one."
    try:
        if path.stat().st_size > limits.TEXT_BYTES or not path.is_file():
            raise ValueError(f"it is not a file of at most {limits.TEXT_BYTES >> 20} MiB")
        document = json.loads(path.read_bytes())
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no format_version")
        if version <= FORMAT_VERSION:
            manifest = from_plain(Manifest, document)
            _check(manifest)
            return manifest
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, OverflowError, EdgeDNNError) as error:
        raise EdgeDNNError(f"{path} is damaged, or no edgednn manifest: {str(error).rstrip('.')}. {way_out}") from error
    raise EdgeDNNError(
        f"{path} has format version {version}, and this edgednn reads up to {FORMAT_VERSION}. "
        "Upgrade edgednn, or convert the model again with this version."
    )


def locate(model: Path | None = None) -> Path:
    """The manifest that a command's MODEL stands for.

    MODEL is a manifest, a compiled file beside one, a folder with just one (by default the current folder), or a
    source model whose manifest is in the current folder or beside it.
    """
    model = model or Path()
    if not model.exists():
        raise EdgeDNNError(f"{model} does not exist.")
    if model.suffix.lower() == ".json":
        return model
    if listed := beside(model):
        return listed[0]
    if found := _made_from(model):
        return found
    if not model.is_dir() or (model / "saved_model.pb").exists():
        raise EdgeDNNError(
            f"No manifest (*{SUFFIX}) for {model} lies beside it or in the current folder. "
            "Name the manifest that edgednn convert wrote, or convert the source model first."
        )
    candidates = _manifests_in(model)
    where = "the current folder" if model == Path() else str(model)
    if not candidates:
        raise EdgeDNNError(f"There is no converted model in {where}. Name one, or first run: edgednn convert MODEL")
    if len(candidates) > 1:
        raise EdgeDNNError("\n  ".join((f"There are several models in {where}. Name one:", *map(str, candidates))))
    return candidates[0]


def beside(model: Path, packed: bytes | None = None) -> tuple[Path, Manifest, CompiledFile] | None:
    """The manifest in a compiled file's folder that lists it, and its entry there.

    The file is known by its name or, after a renaming, by its content. A package is known by the model `packed` in it.
    """
    if not model.is_file():
        return None
    neighbours = _readable_manifests(model.parent, model.stem).items()
    entries = [(path, manifest, compiled) for path, manifest in neighbours for compiled in manifest.compiled]
    if named := next((entry for entry in entries if entry[2].file.path == model.name), None):
        return named
    digest = hashlib.sha256(packed).hexdigest() if packed else _fingerprint(model)
    return next((entry for entry in entries if entry[2].file.sha256 == digest), None)


def read_compiled(path: Path, compiled: CompiledFile, manifest_path: Path) -> bytes:
    """The bytes of a compiled file, unless they are not those that the manifest was written for."""
    way_out = "Run edgednn convert again to write a matching set."
    if not path.is_file():
        raise EdgeDNNError(f"{path}, which {manifest_path.name} lists, is missing. {way_out}")
    if not compiled.file.describes(path):
        raise EdgeDNNError(f"{path} has changed since {manifest_path.name} was written: the set is stale. {way_out}")
    return path.read_bytes()


def check_source(manifest: Manifest, source: Path) -> None:
    """Refuse a set whose source model has changed since. A set may travel without its source."""
    if source.exists() and not manifest.source.describes(source):
        raise EdgeDNNError(
            f"{os.path.normpath(source)} has changed since {manifest.name} was converted: the set is stale. "
            "Run edgednn convert again."
        )


def _manifests_in(folder: Path) -> list[Path]:
    # macOS leaves a "._" twin of every file on a memory card.
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith("._"))


def _readable_manifests(folder: Path, name: str) -> dict[Path, Manifest]:
    """The manifest called `name` comes first, and damage to it is an error. Damaged strangers are passed over."""
    own = folder / f"{name}{SUFFIX}"
    manifests = {own: read(own)} if own.is_file() else {}
    for path in _manifests_in(folder):
        if path != own:
            with suppress(EdgeDNNError):
                manifests[path] = read(path)
    return manifests


def _made_from(source: Path) -> Path | None:
    for folder in (Path(), source.parent):
        for path, manifest in _readable_manifests(folder, source.stem).items():
            recorded = (folder / manifest.source.path).resolve()
            if recorded == source.resolve() or (source.is_file() and manifest.source.describes(source)):
                return path
    return None


def _fingerprint(path: Path) -> str:
    """The SHA-256 of a file, or of the files of a SavedModel folder in the order of their names."""
    files = [path / "saved_model.pb", *sorted(path.glob("variables/*"))] if path.is_dir() else [path]
    digest = hashlib.sha256()
    # A manifest can name any file as its source. No model is larger than the limit, or empty as those in /proc seem.
    for file in (file for file in files if file.is_file() and 0 < file.stat().st_size <= limits.FILE_BYTES):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def _check(manifest: Manifest) -> None:
    """What the types cannot say, so that no user of a manifest has to doubt it."""
    spec = manifest.input
    _require(bool(manifest.outputs and manifest.compiled), "it lists no output or no compiled file")
    _require("\0" not in manifest.source.path, "the source's path is not a path")
    _require(_is_file_name(manifest.name), f"the name {manifest.name!r} is not a plain file name")
    for shape in (spec.shape, spec.picture or (1,), *(output.shape for output in manifest.outputs)):
        _check_shape(shape)
    for output in manifest.outputs:
        _require(output.log_softmax_axis in (None, *range(len(output.shape))), f"{output.name!r} has no such axis")
    if spec.kind == "image":
        if spec.picture is None or spec.preprocessing is None:
            raise ValueError("an image input needs a picture size and preprocessing")
        _require(math.prod(spec.picture) == math.prod(spec.shape), "the picture size does not match the input shape")
        spec.preprocessing.scale_and_shift(spec.picture[-1])
    _require(all(side > 0 for anchor in manifest.anchors for side in anchor), "anchors have to be positive")
    for compiled in manifest.compiled:
        layout = compiled.layout
        _require(_is_file_name(compiled.file.path), f"{compiled.file.path!r} does not lie beside the manifest")
        _require(len(layout.outputs) == len(manifest.outputs), f"{compiled.file.path} has another number of outputs")
        for encoding in (layout.input, *layout.outputs, *(place.encoding for place in layout.layers)):
            _require(bool(encoding.scale and encoding.zero_point), "a scale or zero point is empty")
        _require(min(map(abs, layout.input.scale)) >= np.finfo(np.float32).tiny.item(), "the input's scale is 0")
        for place in layout.layers:
            _check_shape(place.shape)


def _check_shape(shape: tuple[int, ...]) -> None:
    _require(min(shape, default=0) > 0 and math.prod(shape) <= limits.TENSOR_ELEMENTS, f"{shape} is no usable shape")


def _is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and "\0" not in name and "/" not in name and Path(name).name == name


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
