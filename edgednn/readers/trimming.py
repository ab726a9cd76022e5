"""What a board does outside the model is left out of it: resizing and scaling images, and picking the best score."""

from collections.abc import Iterator
from os import PathLike

from edgednn.part import WHOLE, Part
from edgednn.readers import open_model
from edgednn.readers.outline import Outline, SourceOp
from edgednn.readers.source import Source


def read_trimmed(path: str | PathLike[str], input_size: tuple[int, int] | None = None, part: Part = WHOLE) -> Source:
    """Where `part` leaves an end open, without a leading Lambda or Resizing and without a final argmax."""
    with open_model(path) as model:
        # With an input size, the user says what a Resizing layer gets.
        first = part.input or _after_preprocessing(model.outline, resizing=input_size is None)
        source = model.read(input_size, Part(first, part.outputs or model.outline.without_arg_max()))
        # Only images have a preprocessing that can be found again.
        return source if first == part.input or len(source.graph.input.shape) == 3 else model.read(input_size, part)


def _after_preprocessing(outline: Outline, resizing: bool) -> str | None:
    first = None
    readers = outline.readers[outline.inputs[0].key] if len(outline.inputs) == 1 else []
    while len(readers) == 1 and len(outline.operands(step := readers[0])) == 1:
        readers = [reader for key in step.outputs for reader in outline.readers[key]]
        if step.operator == "Lambda" or (resizing and _stretches(step)):
            first = next((reader.name for reader in readers if len(outline.operands(reader)) == 1), first)
        elif not _augments(step):
            break
    return first


def _stretches(step: SourceOp) -> bool:
    keeps_proportions = step.options.get("crop_to_aspect_ratio") or step.options.get("pad_to_aspect_ratio")
    return step.operator == "Resizing" and not keeps_proportions


def _augments(step: SourceOp) -> bool:
    return step.operator.startswith("Random") and step.operator != "RandomCrop"


def trimming_notes(source: Source, asked: Part) -> Iterator[str]:
    """What was left out unasked."""
    if source.part.input != asked.input:
        kept = {step.name for step in source.outline.cut(Part(source.part.input)).steps}
        names = [repr(step.name) for step in source.outline.steps if step.name not in kept and not _augments(step)]
        yield (
            f"The model starts at {source.part.input!r}, and {', '.join(names)} is left out as preprocessing. "
            f"The input size and range are those that {source.part.input!r} takes."
        )
    if not asked.outputs and source.part.outputs == source.outline.without_arg_max() != ():
        yield "The final argmax is left out: the model returns the scores that it reads."
