"""The devices that models are compiled for. `base.Target` is the interface."""

from typing import TYPE_CHECKING

from edgednn.registry import Registry

if TYPE_CHECKING:
    from edgednn.targets.base import Target

# A model runs on the first that it was converted for.
TARGETS: "Registry[Target]" = Registry("target", k210="edgednn.targets.k210:K210", tflite="edgednn.targets.micro:MICRO")
