"""An output kind in one module: a heading, from one tensor with its sine and another with its cosine."""

from dataclasses import dataclass

import numpy as np

from edgednn.outputs.answers import Answer
from edgednn.outputs.base import Output


@dataclass(frozen=True)
class Heading(Output):
    kind = "heading"

    full_turn: float = 0.0

    @classmethod
    def recognise(cls, tensors, number, options):
        names = [tensor.name for tensor in tensors]
        if names[number] != "sine":
            return None
        return cls("sine", tensors[number].shape, parts=(names.index("cosine"),), full_turn=360.0)

    def decode(self, tensors, labels, regions, threshold):
        return [Answer(self.name, self.kind, (), turns * self.full_turn) for turns in np.arctan2(*tensors) / 2 / np.pi]

    def headline(self, answer, labelled):
        return f"heading {answer.values[0]:.0f}"
