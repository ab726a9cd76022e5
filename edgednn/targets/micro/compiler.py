"""The compiler for TensorFlow Lite Micro: a standard, fully int8 .tflite with an offline memory plan."""

from edgednn.targets.micro.encoding import encode
from edgednn.targets.micro.lowering import lower
from edgednn.targets.micro.scales import rules

__all__ = ["encode", "lower", "rules"]
