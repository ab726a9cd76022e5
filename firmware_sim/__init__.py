"""The device: runs the bytes of a model file as a board's firmware does."""

import os
from typing import TYPE_CHECKING

from firmware_sim.errors import FirmwareError

if TYPE_CHECKING:
    from firmware_sim.model import Model

__all__ = ["FirmwareError", "load"]


def load(source: str | os.PathLike[str] | bytes) -> "Model":
    """Prepares a .kmodel, the model in a .kfpkg, or a .tflite. The content decides, not the name."""
    # Imported here, so that importing this package does not import NumPy.
    from firmware_sim.formats.files import is_tflite, read

    data = read(source)
    if is_tflite(data):
        from firmware_sim.micro import MicroModel

        return MicroModel(data)
    from firmware_sim import k210

    return k210.load(data)
