"""The model that fine-tuning starts from, and the input that it expects. Keras is not needed yet."""

import copy
from dataclasses import dataclass
from pathlib import Path

from edgednn import readers, recognition
from edgednn.data import Dataset
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.inputs.base import Input
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.input_range.decision import UnknownInputRange
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.pipeline.preparation import prepare
from edgednn.recognition import metadata
from edgednn.training.defaults import SMALL_IMAGE, guess_task, image_shape, with_defaults
from edgednn.training.imagenet import weights_for
from edgednn.training.recipe import IMAGENET, NO_BASE, VERSION, Document, InputSettings, parse
from edgednn.training.trunks import DEPTHS, SIZES, WIDTHS, fitting_trunks

_IMAGENET_IMAGE = (128, 128, 3)
_IMAGENET_PIXELS = Preprocessing((-1, 1))
# A detector needs a fine map, and trains most layers, which takes too long in a wider network.
_DETECTOR_WIDTHS, _DETECTOR_DEPTHS = (0.35,), ("block_13_expand_relu", "block_10_expand_relu")
# For the estimate of its size, a detector's own layers count as so many more outputs.
_DETECTOR_HEAD = 128
# A recipe that states one of these describes a network of its own.
_OWN_NETWORK = {"network": ("kind", "widths"), "input": ("normalize", "range")}


@dataclass(frozen=True)
class Base:
    input: Input
    # The user's file, and what our reader made of it.
    path: Path | None = None
    graph: Graph | None = None
    # MobileNetV2's.
    weights: Path | None = None


def choose_base(stated: Document, folder: Path, dataset: Dataset) -> tuple[Document, Base | None, tuple[str, ...]]:
    """The settings with the base's filled in, the base, and what the user should know of it."""
    document, asked = copy.deepcopy(stated), parse(stated)
    if asked.base and asked.base.model == NO_BASE:
        del document["base"]
        return document, None, ()
    if not asked.base:
        if not _suits_imagenet(document, dataset):
            return document, None, ()
        if asked.version < VERSION:
            note = f"With version = {VERSION} in the recipe, it would start from ImageNet, and need fewer images."
            return document, None, (note,)
    settings = with_defaults(document.setdefault("base", {}), model=IMAGENET)
    if settings["model"] != IMAGENET:
        return document, *_from_file(folder / settings["model"], asked.input, dataset)
    # Only the first MobileNet comes so narrow.
    is_first = asked.version < VERSION or settings.get("alpha") == 0.25
    if settings.setdefault("family", "mobilenet" if is_first else "mobilenet_v2") == "mobilenet":
        return document, Base(ImageInput.of(_IMAGENET_IMAGE, _IMAGENET_PIXELS)), ()
    return document, *_mobilenet_v2(document, dataset)


def _suits_imagenet(document: Document, dataset: Dataset) -> bool:
    task, given = document.get("task") or guess_task(dataset), document.get("input", {})
    own = any(key in document.get(table, {}) for table, keys in _OWN_NETWORK.items() for key in keys)
    if own or not dataset.holds_images or task not in ("classify", "detect") or given.get("channels") == 1:
        return False
    *size, channels = image_shape(dataset, task, None)
    # Grey files can be read as colour. An array keeps its shape.
    return min(max(size), max(given.get("size", size))) > SMALL_IMAGE and (channels == 3 or not dataset.sample_shape)


def _mobilenet_v2(document: Document, dataset: Dataset) -> tuple[Base, tuple[str, ...]]:
    """Fills in the width, size and depth that the recipe leaves open."""
    asked, settings, task = parse(document), document["base"], document.get("task") or guess_task(dataset)
    if not dataset.holds_images:
        raise EdgeDNNError(f"ImageNet's network takes images, and {dataset.origin} holds none. Leave the base out.")
    if settings.get("alpha", 1) not in WIDTHS:
        raise EdgeDNNError(f"MobileNetV2 comes with a base.alpha of {', '.join(map(str, WIDTHS))}.")
    detects = task == "detect"
    widths, depths = (_DETECTOR_WIDTHS, _DETECTOR_DEPTHS) if detects else (tuple(WIDTHS), tuple(DEPTHS))
    height, width, _ = image_shape(dataset, task, None)
    if asked.input.size or dataset.sample_shape:
        sizes: tuple[tuple[int, int], ...] = (asked.input.size or (height, width),)
    elif detects:
        sizes = tuple((max(round(height * side / width / 16), 4) * 16, side) for side in range(width, 63, -16))
    else:
        sizes = SIZES
    trunks = fitting_trunks(
        asked,
        len(dataset.classes) + _DETECTOR_HEAD * detects,
        [float(settings["alpha"])] if "alpha" in settings else widths,
        sizes,
        [settings["last_layer"]] if "last_layer" in settings else depths,
    )
    trunk, weights, notes = weights_for(trunks)
    settings |= {"alpha": trunk.alpha, "last_layer": trunk.last_layer}
    return Base(ImageInput.of((*trunk.size, 3), _IMAGENET_PIXELS), weights=weights), notes


def _from_file(path: Path, given: InputSettings, dataset: Dataset) -> tuple[Base, tuple[str, ...]]:
    # Our reader runs nothing, and refuses what would not compile. Only what it accepts is shown to Keras.
    try:
        source = readers.read(path)
    except EdgeDNNError:
        # The base may leave its size open.
        source = readers.read(path, given.size or _IMAGENET_IMAGE[:2])
    if source.format != "keras":
        raise EdgeDNNError(f"{path} is no Keras file. base.model is an .h5 or .keras file, or {IMAGENET!r}.")
    if not dataset.holds_images:
        return Base(FeatureInput(source.graph.input.shape), path, source.graph), ()
    # The new images are not like the base's own, so they are no evidence for its input range.
    options = Options(input_kind=ImageInput.kind, input_range=given.range, force=bool(given.range))
    try:
        prepared = prepare(source, None, options, known=recognition.Known(declared=metadata.read(source).declared))
    except UnknownInputRange:
        hint = "Set input.range in the recipe, such as [0, 1] or [-1, 1]."
        raise EdgeDNNError(f"Nothing in {path} tells which input range it was trained on. {hint}") from None
    assert isinstance(prepared.input, ImageInput)
    low, high = prepared.input.preprocessing.input_range
    note = f"{path} gets pixels as {low:g} to {high:g} ({prepared.feed.evidence}). If that is wrong, set input.range."
    return Base(prepared.input, path, source.graph), () if given.range else (note,)
