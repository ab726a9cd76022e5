"""Forms of operators that some released TFLite Micro computes wrongly, and with no error."""

from collections.abc import Sequence
from enum import Enum

from firmware_sim.formats.tflite import ABSENT, Operator, Tensor


class Form(Enum):
    """What it is, and who gets it wrong."""

    PER_CHANNEL_DENSE = (
        "dense weights with a scale for each channel",
        "esp-tflite-micro before 1.3.4, the Arduino libraries and other builds from before October 2024",
    )
    GROUPED_CONVOLUTION = "grouped convolution", "ESP-NN, pico-tflmicro and the Arduino libraries"
    FIVE_AXIS_TRANSPOSE = "TRANSPOSE of five axes", "CMSIS-NN builds since March 2025"
    MEAN = "MEAN", "the Arduino libraries, by a few codes"
    # ESP-NN sizes its scratch by the second axis, and writes past it.
    LONG_INNER_SOFTMAX = "SOFTMAX whose last axis is longer than its second", "ESP-NN builds"

    def __init__(self, noun: str, wrong_on: str) -> None:
        self.noun, self.wrong_on = noun, wrong_on


def form_of(tensors: Sequence[Tensor], operator: Operator) -> Form | None:
    match operator.kind, [tensors[number] for number in operator.inputs[:2] if number != ABSENT]:
        case "FULLY_CONNECTED", [_, weights] if weights.quantization and len(weights.quantization.scales) > 1:
            return Form.PER_CHANNEL_DENSE
        case "CONV_2D", [x, weights] if x.shape[-1:] != weights.shape[-1:]:
            return Form.GROUPED_CONVOLUTION
        case "TRANSPOSE", [x, _] if len(x.shape) > 4:
            return Form.FIVE_AXIS_TRANSPOSE
        case "MEAN", _:
            return Form.MEAN
        case "SOFTMAX", [x] if len(x.shape) > 2 and x.shape[-1] > x.shape[1]:
            return Form.LONG_INNER_SOFTMAX
    return None
