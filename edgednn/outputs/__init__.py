"""What a model's results mean. `base.Output` is the interface."""

from typing import TYPE_CHECKING

from edgednn.registry import Registry

if TYPE_CHECKING:
    from edgednn.outputs.base import Output

# Of the kinds that recognise a tensor, the last takes it, so the more specific come later.
OUTPUTS: "Registry[type[Output]]" = Registry(
    "output kind",
    values="edgednn.outputs.values:Values",
    part="edgednn.outputs.values:Part",
    probabilities="edgednn.outputs.classes:Probabilities",
    scores="edgednn.outputs.classes:SeveralLabels",
    binary="edgednn.outputs.classes:Binary",
    anomaly="edgednn.outputs.anomaly:Anomaly",
    yolo2="edgednn.outputs.yolo2:Yolo2",
    boxes="edgednn.outputs.boxes:BoxDetector",
    keypoints="edgednn.outputs.keypoints:Keypoints",
    centres="edgednn.outputs.centres:Centres",
    mask="edgednn.outputs.mask:Mask",
)
