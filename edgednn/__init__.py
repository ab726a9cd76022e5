"""edgednn takes a neural network from Keras to a microcontroller.

build = edgednn.convert("model.h5", data="photos/", output_dir="out")
print(edgednn.run("photo.jpg", build))
"""

from importlib import import_module

# This file runs before `__main__` can take charge of Ctrl-C, so it does not wait for typing to be imported.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from edgednn.analysis.inspection import inspect
    from edgednn.analysis.report import report
    from edgednn.analysis.verification import verify
    from edgednn.deploy.exporting import export
    from edgednn.errors import EdgeDNNError
    from edgednn.inference.loading import load
    from edgednn.inference.results import run
    from edgednn.pipeline.conversion import convert
    from edgednn.training import train

__all__ = ["EdgeDNNError", "convert", "export", "inspect", "load", "report", "run", "train", "verify"]

# Imported on first use, so that each command starts with only what it needs.
_HOMES = {
    "EdgeDNNError": "errors",
    "convert": "pipeline.conversion",
    "export": "deploy.exporting",
    "inspect": "analysis.inspection",
    "load": "inference.loading",
    "report": "analysis.report",
    "run": "inference.results",
    "train": "training",
    "verify": "analysis.verification",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'edgednn' has no attribute {name!r}")
    return getattr(import_module(f"edgednn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
