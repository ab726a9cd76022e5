"""Forms of operators that some released TFLite Micro computes wrongly, mostly with no error."""

from collections.abc import Sequence
from enum import Enum

from firmware_sim.formats.tflite import ABSENT, Operator, Tensor
from firmware_sim.micro.geometry import nearest_places

# A file can claim any size.
_LONGEST_COMPARED = 2**16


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
    CENTRED_NEAREST = (
        "RESIZE_NEAREST_NEIGHBOR that depends on half-pixel centres",
        "esp-tflite-micro 1.3.3, pico-tflmicro, the Arduino libraries and other builds of their age",
    )
    NEGATIVE_SLOPE = "LEAKY_RELU with a negative slope", "all but the newest builds, by one code"
    WIDE_BROADCAST = "ADD or MUL that broadcasts over more than four axes", "the Arduino libraries, which abort"
    # Their CONV_2D writes four bytes past its state. At some alignments, those are the last operator's first option.
    EXPOSED_OPTIONS = "CONV_2D and a last operator that depends on its options", "esp-tflite-micro 1.3.0 to 1.3.3.1"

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
        case "RESIZE_NEAREST_NEIGHBOR", [x, _] if operator.options.half_pixel_centers and operator.outputs:
            return Form.CENTRED_NEAREST if any(centres_matter(x, tensors[operator.outputs[0]])) else None
        case "LEAKY_RELU", _ if operator.options.alpha < 0:
            return Form.NEGATIVE_SLOPE
        case "ADD" | "MUL", [a, b] if a.shape != b.shape and max(len(a.shape), len(b.shape)) > 4:
            return Form.WIDE_BROADCAST
    return None


def exposes_options(operators: Sequence[Operator]) -> bool:
    """RESHAPE never reads its options, and a dense layer takes an unknown activation for none."""
    if all(operator.kind != "CONV_2D" for operator in operators):
        return False
    last = operators[-1]
    return last.kind != "RESHAPE" and (last.kind, last.options.activation) != ("FULLY_CONNECTED", "NONE")


def centres_matter(x: Tensor, resized: Tensor) -> list[bool]:
    """For rows and for columns. They do not in an enlargement by a whole factor."""
    return [
        after > _LONGEST_COMPARED
        or (
            after > 0
            and (nearest_places(before, after, False, True) != nearest_places(before, after, False, False)).any()
        )
        for before, after in zip(x.shape[1:3], resized.shape[1:3], strict=False)
    ]
