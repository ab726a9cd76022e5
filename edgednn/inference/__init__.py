"""Running compiled models on the user's data, through the simulated firmware."""

from edgednn.inference.loading import load
from edgednn.inference.model import CompiledModel

__all__ = ["CompiledModel", "load"]
