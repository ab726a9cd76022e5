"""Advice on operators that users often have and that cannot be read, whatever the format."""

import shlex
from contextlib import suppress

from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.part import Part
from edgednn.readers.outline import Outline

WITH_ZERO_STATE = "Let it start from zeros, over a window that holds all that it needs."
WITHOUT_ARG_MAX = (
    "Leave it out, so that the model returns the scores that it reads. `edgednn convert` does so for a final argmax."
)
WITHOUT_BOX_DECODING = "Leave it out, and decode the boxes afterwards."
WITHOUT_LOOPS = "If this is a recurrent layer, give the Keras file, or export the model with unroll=True."
WITHOUT_SAMPLE_STATISTICS = "Use BatchNormalization, which costs nothing."
WITHOUT_UNKNOWN_LAYER = "Replace it with layers that `edgednn ops` lists."


def with_cutting_hint(refusal: UnsupportedLayers, outline: Outline) -> UnsupportedLayers:
    """Ends the message with the options that leave the layers out, if any do."""
    layers = {problem.layer for problem in refusal.problems}
    if not layers or not layers <= {step.name for step in outline.steps}:
        return refusal
    options: list[str] = []
    if first := outline.after(layers):
        # A layer before the cut may still be needed for its shape.
        with suppress(EdgeDNNError):
            outline, options = outline.cut(Part(first)), ["--inputs", first]
    if layers := layers.intersection(step.name for step in outline.steps):
        options += ["--outputs", ",".join(outline.before(layers))]
    if all(options):
        refusal.args = (f"{refusal}\n  To convert only the rest, add: {shlex.join(options)}",)
    return refusal
