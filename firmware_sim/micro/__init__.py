"""TFLite Micro: its int8 reference kernels, bit for bit, and its arena."""

from firmware_sim.micro.model import MicroModel

__all__ = ["MicroModel"]
