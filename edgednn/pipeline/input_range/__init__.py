"""Working out how an image model wants its pixels, from the evidence at hand."""

from edgednn.pipeline.input_range.conventions import describe
from edgednn.pipeline.input_range.decision import Decision, Request, decide

__all__ = ["Decision", "Request", "decide", "describe"]
