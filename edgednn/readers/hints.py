"""Advice on operators that users often have and that cannot be read, whatever the format."""

import shlex
from collections.abc import Iterable

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.readers.outline import Outline

WITHOUT_ARG_MAX = (
    "Remove the final argmax, so that the model returns the scores that it reads. "
    "`edgednn run` and the board script name the class with the largest score."
)
WITHOUT_BOX_DECODING = "Save the model without it, and decode the boxes afterwards."
WITHOUT_RECURRENCE = "Use 1-D convolutions, such as Conv1D, in place of recurrent layers."
WITHOUT_SAMPLE_STATISTICS = "Use BatchNormalization, which costs nothing."
WITHOUT_UNKNOWN_LAYER = "Replace it with layers that `edgednn ops` lists."


class UnreadableLayers(UnsupportedLayers):
    """Ends with the options that leave the layers out of the `outline`."""

    def __init__(self, headline: str, problems: Iterable[Problem], outline: Outline) -> None:
        super().__init__(headline, problems)
        self.args = ("\n".join((*self.args, *cutting_hints(outline, self.problems))),)


def cutting_hints(outline: Outline, problems: Iterable[Problem]) -> list[str]:
    layers = {problem.layer for problem in problems}
    if not layers or not layers <= {step.name for step in outline.steps}:
        return []
    if first := outline.after(layers):
        return [f"To convert what comes after, and do the rest in your own code: --inputs {shlex.quote(first)}"]
    if last := ",".join(outline.before(layers)):
        return [f"To convert what comes before, and do the rest in your own code: --outputs {shlex.quote(last)}"]
    return []
