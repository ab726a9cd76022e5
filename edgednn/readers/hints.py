"""Advice on operators that users often have and that cannot be read, whatever the format."""

import shlex

from edgednn.errors import UnsupportedLayers
from edgednn.readers.outline import Outline

WITHOUT_ARG_MAX = (
    "Leave it out, so that the model returns the scores that it reads. `edgednn convert` does so for a final argmax."
)
WITHOUT_BOX_DECODING = "Leave it out, and decode the boxes afterwards."
WITHOUT_RECURRENCE = "Use 1-D convolutions, such as Conv1D, in place of recurrent layers."
WITHOUT_SAMPLE_STATISTICS = "Use BatchNormalization, which costs nothing."
WITHOUT_UNKNOWN_LAYER = "Replace it with layers that `edgednn ops` lists."


def with_cutting_hint(refusal: UnsupportedLayers, outline: Outline) -> UnsupportedLayers:
    """Ends the message with the option that leaves the layers out, if one does."""
    layers = {problem.layer for problem in refusal.problems}
    if not layers or not layers <= {step.name for step in outline.steps}:
        return refusal
    if first := outline.after(layers):
        refusal.args = (f"{refusal}\n  To convert only what comes after: --inputs {shlex.quote(first)}",)
    elif last := ",".join(outline.before(layers)):
        refusal.args = (f"{refusal}\n  To convert only what comes before: --outputs {shlex.quote(last)}",)
    return refusal
