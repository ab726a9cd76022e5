"""The Kendryte K210 under MaixPy: the KPU, the kmodel v3 and v4 runtimes, a file checker and a timing model."""

from firmware_sim.k210.checker import check
from firmware_sim.k210.description import Description, LayerDescription, describe
from firmware_sim.k210.model import K210Model, load
from firmware_sim.k210.program import Finding
from firmware_sim.k210.timing import Milliseconds

__all__ = ["Description", "Finding", "K210Model", "LayerDescription", "Milliseconds", "check", "describe", "load"]
