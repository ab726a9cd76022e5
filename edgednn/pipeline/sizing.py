"""The largest input at which a model that is too large for a target does fit it."""

from bisect import bisect_left
from dataclasses import replace

from edgednn import progress, recognition
from edgednn.errors import EdgeDNNError, TooLarge
from edgednn.options import Options
from edgednn.pipeline.preparation import Prepared, prepare
from edgednn.targets.base import Target

# Multiples of 32 stay even through five strides, as detectors need. Small inputs get multiples of 8.
_STEP, _SMALL_STEP, _SMALL_SIDE = 32, 8, 64


def with_largest_size(refusal: TooLarge, target: Target, prepared: Prepared, options: Options) -> TooLarge:
    """The refusal keeps its estimate if no other size can be tried, as with a dense layer after a Flatten."""
    path, shape = prepared.source.path, prepared.input.image_shape
    if path is None or shape is None:
        return refusal

    def too_large(size: tuple[int, int]) -> bool:
        resized = replace(options, input_size=size)
        try:
            source, known = recognition.read(path, resized)
            draft = prepare(source, None, resized, draft=True, known=known)
            data = target.rehearse(draft.feed, draft.outputs, resized).data
        except EdgeDNNError:
            return True
        verdict = target.verdict(data, draft, resized)
        return not (verdict.usable or any(fix.firmware for fix in verdict.fixes))

    sizes = _smaller_sizes(*shape[:2])
    with progress.task("Trying smaller inputs", len(sizes).bit_length()) as done:

        def tried(size: tuple[int, int]) -> bool:
            done(1)
            return too_large(size)

        fitting = bisect_left(sizes, True, key=tried)
    if not fitting:
        return refusal
    height, width = sizes[fitting - 1]
    hint = f"The largest input of this shape that fits is {height}x{width}. Add --input-size {height}x{width}"
    return TooLarge(refusal.headline, refusal.problems, hint)


def _smaller_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Ascending, and as near to the input's proportions as the steps allow."""
    longer = max(height, width)
    step = _STEP if min(height, width) > _SMALL_SIDE else _SMALL_STEP
    return [
        (max(round(height * side / longer / step), 1) * step, max(round(width * side / longer / step), 1) * step)
        for side in range(step, longer, step)
    ]
