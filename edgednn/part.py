"""Which part of a source model is converted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """From the layer `input` to the layers `outputs`, all included. Left out, they are the model's own."""

    input: str | None = None
    outputs: tuple[str, ...] = ()


WHOLE = Part()
