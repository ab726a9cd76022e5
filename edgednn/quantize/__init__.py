"""Post-training quantization to bytes, for any target that states its rules."""

from edgednn.quantize.calibration import useful_samples
from edgednn.quantize.channel_groups import with_channel_groups
from edgednn.quantize.contract import Calibration, IntegerWeights, Quantized, Rule, Scales
from edgednn.quantize.generated import generated_calibration
from edgednn.quantize.quantizer import quantize

__all__ = [
    "Calibration",
    "IntegerWeights",
    "Quantized",
    "Rule",
    "Scales",
    "generated_calibration",
    "quantize",
    "useful_samples",
    "with_channel_groups",
]
