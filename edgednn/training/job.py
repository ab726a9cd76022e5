"""From what the user asked for to a complete recipe and divided data. Mistakes surface here, before Keras loads."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.options import Options
from edgednn.targets import TARGETS
from edgednn.targets.base import Target
from edgednn.training.base import Base, choose_base
from edgednn.training.defaults import complete, idle_settings
from edgednn.training.examples import Split, divide, open_data
from edgednn.training.recipe import IMAGENET, NO_BASE, VERSION, Document, Recipe, parse, read_document
from edgednn.training.signals import preparation
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    # What it has to fit: the first target that the recipe names a device for, or else the first.
    target: Target
    data: Path
    input: Input
    split: Split
    base: Base | None
    warnings: tuple[str, ...]


def is_recipe(source: Path) -> bool:
    return source.suffix.lower() == ".toml" or (source / "recipe.toml").is_file()


def read_request(source: Path, data: Path | None, overrides: Document) -> tuple[Document, Path, Path]:
    """The settings stated, the data's path, and the folder that the recipe's paths start from."""
    if is_recipe(source):
        path = source / "recipe.toml" if source.is_dir() else source
        document, folder = read_document(path), path.parent
        name = path.resolve().parent.name if path.stem == "recipe" else path.stem
        if data is None:
            if not (stated := parse(document).data.path):
                raise EdgeDNNError(f'{path} names no data. Add path = "FOLDER" under [data], or give --data.')
            data = folder / stated
    elif data is None:
        document, folder, data = {"version": VERSION}, Path(), source
        name = source.resolve().name if source.is_dir() else source.stem
    else:
        raise EdgeDNNError(f"--data replaces a recipe's data, and {source} is no .toml recipe. Give the data once.")
    document.setdefault("name", "".join(c if c.isalnum() or c in "-. " else "_" for c in name).strip(". ") or "model")
    if isinstance(base := overrides.get("base"), str | PathLike):
        # It replaces the recipe's base whole, and a file's path starts from where the user is.
        model = base if base in (IMAGENET, NO_BASE) else str(Path(base).absolute())
        document |= {"version": VERSION, "base": {}}
        overrides = overrides | {"base": {"model": model}}
    for key, value in overrides.items():
        document[key] = document.get(key, {}) | value if isinstance(value, dict) else value
    return document, data, folder


def prepare_job(document: Document, data: Path, folder: Path) -> Job:
    asked = parse(document)
    target = max(TARGETS.chosen(asked.target), key=lambda target: bool(target.demands(Options(**asked.device))))
    if preparation.holds_recordings(data, asked):
        settings = {key: value for key, value in document.items() if (key, value) != ("base", {"model": NO_BASE})}
        recipe, signal, split = preparation.prepare(settings, data)
        return Job(recipe, target, data, signal, split, None, split.warnings)
    dataset = open_data(data, asked.data, document.get("task"))
    document, base, notes = choose_base(document, folder, dataset)
    recipe = complete(document, dataset, base.input if base else None)
    given = recipe.input
    if given.size and given.channels:
        image = (*given.size, given.channels)
        preprocessing = base.input.preprocessing if base and isinstance(base.input, ImageInput) else Preprocessing()
        preprocessing = replace(preprocessing, input_range=given.range or preprocessing.input_range, fit=given.fit)
        spec: Input = replace(ImageInput.of(image, preprocessing), bit_depth=dataset.store.bit_depth)
    else:
        spec = FeatureInput(dataset.sample_shape or (), columns=dataset.columns if dataset.columns.features else None)
    split = divide(dataset, spec, recipe)
    if isinstance(spec, ImageInput) and given.normalize != "none":
        spec = replace(spec, preprocessing=_standardized(spec.preprocessing, split.train.sample(256).samples))
    warnings = *split.warnings, *notes, *idle_settings(recipe, dataset)
    return Job(recipe, target, data, spec, split, base, warnings)


def _standardized(preprocessing: Preprocessing, images: Array) -> Preprocessing:
    """The mean is one whole grey level for all channels: only then does it fold into a padded convolution for free."""
    low, high = preprocessing.input_range
    step = (high - low) / 255
    deviations = np.maximum(images.std(axis=(0, 1, 2)), 1) * abs(step)
    return replace(preprocessing, mean=(low + round(images.mean()) * step,), std=tuple(deviations.tolist()))
