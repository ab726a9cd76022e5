"""The Keras file with its training record, and the proof, before any training, that such a file will compile."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgednn import progress, readers
from edgednn.errors import EdgeDNNError
from edgednn.manifest import InputSpec, Target
from edgednn.pipeline.caveats import maixpy_caveats
from edgednn.pipeline.compilation import compile_for
from edgednn.pipeline.fit import decoder_room, verdict_for
from edgednn.pipeline.options import Options
from edgednn.pipeline.preparation import prepare
from edgednn.pipeline.record import TrainingRecord, to_attachments
from edgednn.readers.keras.attachments import attach
from edgednn.training.backend import keras
from edgednn.training.examples import Examples
from edgednn.training.recipe import Recipe
from firmware_sim.kernels import Array

_CALIBRATION_BYTES = 2**22
_CALIBRATION_IMAGES = 128
_CALIBRATION_ROWS = 512
_FEWEST_CALIBRATION_SAMPLES = 16
_HINT = "In the recipe, lower input.size or network.widths, or choose another firmware or target."


@dataclass(frozen=True)
class Proof:
    target: Target
    file_bytes: int
    ram_bytes: int
    warnings: tuple[str, ...]


def calibration_samples(train: Examples, spec: InputSpec) -> Array:
    most = _CALIBRATION_IMAGES if spec.image_shape else _CALIBRATION_ROWS
    count = min(max(_CALIBRATION_BYTES // train.samples[0].nbytes, _FEWEST_CALIBRATION_SAMPLES), most)
    return train.sample(count, balanced=True).samples


@contextmanager
def saved(model: Any, record: TrainingRecord, samples: Array, suffix: str) -> Iterator[Path]:
    """A temporary file of the model, with no optimizer or loss, so that plain Keras loads it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model.{suffix}")
        keras.Model(model.input, model.output, name=model.name).save(path)
        attach(path, to_attachments(record, samples))
        yield path


def prove(model: Any, record: TrainingRecord, samples: Array, recipe: Recipe) -> Proof:
    """Whether a model compiles, and the room that it takes, depend on its shapes alone."""
    target = recipe.target or "k210"
    options = Options(board=recipe.board, firmware=recipe.firmware)
    try:
        with progress.task("Proving that it compiles"), saved(model, record, samples, recipe.format) as path:
            prepared = prepare(readers.read(path), None, options)
            compiled = compile_for(target, prepared, options)
    except EdgeDNNError as error:
        raise EdgeDNNError(f"Nothing was trained, because this network does not compile. {error}\n{_HINT}") from error
    decoder = decoder_room(prepared.outputs, prepared.anchors, channels_first=False)
    verdict = verdict_for(target, compiled.data, record.input_kind == "image", options, decoder)
    if verdict.fits is False:
        raise EdgeDNNError(f"Nothing was trained. {verdict}\n{_HINT}")
    return Proof(target, len(compiled.data), compiled.ram, tuple(maixpy_caveats(prepared)) if target == "k210" else ())
