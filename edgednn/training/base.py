"""The model that fine-tuning starts from, and the input that it expects. Keras is not needed yet."""

from dataclasses import dataclass
from pathlib import Path

from edgednn import readers
from edgednn.data import Dataset
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.input_range.decision import UnknownInputRange
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.pipeline.preparation import prepare
from edgednn.training.recipe import IMAGENET, BaseSettings, InputSettings

_IMAGENET_IMAGE = (128, 128, 3)


@dataclass(frozen=True)
class Base:
    settings: BaseSettings
    # None for Keras's ImageNet MobileNet.
    path: Path | None
    input: Input
    notes: tuple[str, ...] = ()


def open_base(settings: BaseSettings, folder: Path, given: InputSettings, dataset: Dataset) -> Base:
    if settings.model == IMAGENET:
        return Base(settings, None, ImageInput.of(_IMAGENET_IMAGE, Preprocessing((-1, 1))))
    path = folder / settings.model
    # Our reader runs nothing, and refuses what would not compile. Only what it accepts is shown to Keras.
    try:
        source = readers.read(path)
    except EdgeDNNError:
        # The base may leave its size open.
        source = readers.read(path, given.size or _IMAGENET_IMAGE[:2])
    if source.format != "keras":
        raise EdgeDNNError(f"{path} is no Keras file. base.model is an .h5 or .keras file, or {IMAGENET!r}.")
    if not dataset.holds_images:
        return Base(settings, path, FeatureInput(source.graph.input.shape))
    # The new images are not like the base's own, so they are no evidence for its input range.
    options = Options(input_kind=ImageInput.kind, input_range=given.range, force=bool(given.range))
    try:
        prepared = prepare(source, None, options)
    except UnknownInputRange:
        hint = "Set input.range in the recipe, such as [0, 1] or [-1, 1]."
        raise EdgeDNNError(f"Nothing in {path} tells which input range it was trained on. {hint}") from None
    assert isinstance(prepared.input, ImageInput)
    low, high = prepared.input.preprocessing.input_range
    note = f"{path} gets pixels as {low:g} to {high:g} ({prepared.feed.evidence}). If that is wrong, set input.range."
    return Base(settings, path, prepared.input, () if given.range else (note,))
