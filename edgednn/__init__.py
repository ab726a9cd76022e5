"""edgednn takes a neural network from Keras to a microcontroller.

build = edgednn.convert("model.h5", data="photos/", output_dir="out")
scores = edgednn.load("out/model.kmodel").predict(images)[0]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgednn.errors import EdgeDNNError

if TYPE_CHECKING:
    from edgednn.analysis.verification import verify
    from edgednn.inference import load
    from edgednn.pipeline.conversion import convert

__all__ = ["EdgeDNNError", "convert", "load", "verify"]

# Imported on first use, so that each command starts with only what it needs.
_HOMES = {"convert": "pipeline.conversion", "load": "inference", "verify": "analysis.verification"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgednn' has no attribute {name!r}")
    return getattr(import_module(f"edgednn.{_HOMES[name]}"), name)
