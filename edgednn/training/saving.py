"""The Keras file with its training record, and the proof, before any training, that such a file will compile."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgednn import progress, readers
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.options import Options
from edgednn.pipeline.compilation import Candidate, compile_for
from edgednn.pipeline.preparation import prepare
from edgednn.pipeline.record import SAMPLES_SUFFIX, TrainingRecord, to_attachments, with_samples
from edgednn.readers.keras.attachments import attach
from edgednn.targets.base import Target
from edgednn.training.backend import keras
from edgednn.training.examples import Examples
from edgednn.training.recipe import Recipe
from firmware_sim.kernels import Array

_CALIBRATION_BYTES = 2**22
_CALIBRATION_IMAGES = 128
_CALIBRATION_ROWS = 512
_FEWEST_CALIBRATION_SAMPLES = 16
_HINT = "In the recipe, lower input.size or network.widths, or choose another firmware or target."


def calibration_samples(train: Examples, spec: Input) -> Array:
    most = _CALIBRATION_IMAGES if spec.image_shape else _CALIBRATION_ROWS
    count = min(max(_CALIBRATION_BYTES // train.samples[0].nbytes, _FEWEST_CALIBRATION_SAMPLES), most)
    return train.sample(count, balanced=True).samples


@contextmanager
def saved(model: Any, record: TrainingRecord, samples: Array, recipe: Recipe) -> Iterator[tuple[Path, Path]]:
    """Temporary files of the model and its samples. It has no optimizer or loss, so that plain Keras loads it."""
    with tempfile.TemporaryDirectory() as folder:
        path, samples_path = (Path(folder, recipe.name + suffix) for suffix in (f".{recipe.format}", SAMPLES_SUFFIX))
        record, content = with_samples(record, samples, recipe.name)
        samples_path.write_bytes(content)
        keras.Model(model.input, model.output, name=model.name).save(path)
        attach(path, to_attachments(record))
        yield path, samples_path


def prove(model: Any, record: TrainingRecord, samples: Array, recipe: Recipe, target: Target) -> Candidate:
    """Whether a model compiles, and the room that it takes, depend on its shapes alone."""
    options = Options(**recipe.device)
    try:
        with progress.task("Proving that it compiles"), saved(model, record, samples, recipe) as (path, _):
            candidate = compile_for(target, prepare(readers.read(path), None, options), options)
    except EdgeDNNError as error:
        raise EdgeDNNError(f"Nothing was trained, because this network does not compile. {error}\n{_HINT}") from error
    if candidate.verdict.fits is False:
        raise EdgeDNNError(f"Nothing was trained. {candidate.verdict}\n{_HINT}")
    return candidate
