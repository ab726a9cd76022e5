"""What a model takes. `base.Input` is the interface."""

from typing import TYPE_CHECKING

from edgednn.registry import Registry

if TYPE_CHECKING:
    from edgednn.inputs.base import Input

# The first kind that recognises a model takes it.
INPUTS: "Registry[type[Input]]" = Registry(
    "input kind",
    sound="edgednn.inputs.signals.sound:SoundInput",
    motion="edgednn.inputs.signals.motion:MotionInput",
    image="edgednn.inputs.image:ImageInput",
    features="edgednn.inputs.features:FeatureInput",
)
