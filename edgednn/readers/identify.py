"""Telling a model's format from its content, and explaining the files that users mistake for a model."""

import zipfile
from pathlib import Path
from typing import Literal

from edgednn import limits
from edgednn.errors import EdgeDNNError
from firmware_sim.formats.files import bad_download, is_kmodel, is_tflite
from firmware_sim.units import byte_size

# Each is also the name of its reader's module.
Format = Literal["keras", "tflite", "onnx", "saved_model"]

_ACCEPTED = "Give a Keras model (.h5 or .keras), a .tflite or .onnx file, or a SavedModel folder."
_COMPILED = (
    "is already compiled for the K210. `edgednn run` and `edgednn inspect` take it; to convert, give its source."
)
_PICKLED = "is a PyTorch checkpoint or another pickle, which holds code. Export the network with torch.onnx.export."
_WEIGHTS = "holds weights only, without the network. Load them into the network and save or export the whole model."
_CUT_SHORT = "is truncated or damaged. Copy or download it again."

_PICKLE_HEADS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_MISTAKEN_MEMBERS = {"flash-list.json": _COMPILED, "data.pkl": _PICKLED}
_WEIGHT_SUFFIXES = (".safetensors", ".weights", ".ckpt", ".index", ".data-00000-of-00001")
_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras", ".tflite", ".onnx")


def identify(path: Path) -> Format:
    """Content decides. Only ONNX, which has no signature, may be known by its suffix."""
    if path.is_dir() or path.name == "saved_model.pb":
        return _identify_folder(path if path.is_dir() else path.parent)
    if not path.exists():
        raise EdgeDNNError(f"{path} does not exist. {_ACCEPTED}")
    size = path.stat().st_size
    if size == 0:
        raise EdgeDNNError(f"{path} is empty. Save, copy or download the model again.")
    if size > limits.FILE_BYTES:
        raise EdgeDNNError(
            f"{path} takes {byte_size(size)}, and the limit is {byte_size(limits.FILE_BYTES)}. "
            "A microcontroller holds a few MiB of weights at most; choose a smaller network."
        )
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"\x89HDF"):
        return "keras"
    if is_tflite(head):
        return "tflite"
    if is_archive(path):
        return _identify_archive(path)
    if explanation := bad_download(head):
        raise EdgeDNNError(f"{path} {explanation}")
    if is_kmodel(head):
        raise EdgeDNNError(f"{path} {_COMPILED}")
    if head.startswith(_PICKLE_HEADS):
        raise EdgeDNNError(f"{path} {_PICKLED}")
    suffix = path.suffix.lower()
    if suffix in _WEIGHT_SUFFIXES:
        raise EdgeDNNError(f"{path} {_WEIGHTS}")
    if suffix == ".pb" and not head.startswith(b"\x08"):
        raise EdgeDNNError(f"{path} looks like a frozen TensorFlow graph. Convert it to a float .tflite file first.")
    # An ONNX file usually opens with its IR version (field 1) and its producer's name (field 2).
    if suffix == ".onnx" or head[:3:2] == b"\x08\x12":
        return "onnx"
    if suffix in _MODEL_SUFFIXES:
        raise EdgeDNNError(f"{path} is not a model: it does not begin as a {suffix} file does. {_ACCEPTED}")
    raise EdgeDNNError(f"{path} is not a model. {_ACCEPTED}")


def is_archive(path: Path) -> bool:
    """By the first bytes. h5py and zipfile both search further in, and each can find the other's content there."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _identify_folder(folder: Path) -> Format:
    if (folder / "saved_model.pb").is_file():
        return "saved_model"
    models = sorted(str(path) for path in folder.iterdir() if path.suffix.lower() in _MODEL_SUFFIXES)
    hint = f"Give one of the files in it: {', '.join(models[:5])}" if models else _ACCEPTED
    raise EdgeDNNError(f"{folder} is a folder with no saved_model.pb. {hint}")


def _identify_archive(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise EdgeDNNError(f"{path} {_CUT_SHORT}") from error
    if "config.json" in members:
        return "keras"
    for member in members:
        if explanation := _MISTAKEN_MEMBERS.get(member.rpartition("/")[2]):
            raise EdgeDNNError(f"{path} {explanation}")
    raise EdgeDNNError(f"{path} is a zip archive, not a model. If it has a model in it, unpack it. {_ACCEPTED}")
