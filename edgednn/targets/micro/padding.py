"""TFLite's windows know two paddings, "same" and "valid". Any other takes a PAD, and so a second copy of the map."""

from dataclasses import replace
from itertools import product

from edgednn.graph.ops import Conv, Shape
from firmware_sim.kernels.windows import Pair, Window


def padding_mode(window: Window, x: Shape) -> str | None:
    """The built-in padding that puts the window in the same places, if there is one."""

    def places(candidate: Window) -> tuple[Pair, list[int]]:
        return candidate.output_size(x[0], x[1]), [before for before, _ in candidate.padding]

    modes = {"VALID": replace(window, padding=((0, 0), (0, 0))), "SAME": window.same(x[0], x[1])}
    return next((mode for mode, candidate in modes.items() if places(candidate) == places(window)), None)


def is_depthwise(conv: Conv) -> bool:
    return conv.groups > 1 and conv.weights.shape[2] == 1


def written_window(conv: Conv, x: Shape) -> Window:
    """The convolution's window, with a last row or column of zero weights where that spares the PAD.

    PyTorch pads a stride of 2 on both sides, which is "same" for a kernel one tap longer. Only in a depthwise layer
    do the extra taps cost about as little as the copying that they replace.
    """
    window = conv.window
    (top, bottom), (left, right) = window.padding
    for rows, columns in product((0, 1), repeat=2) if is_depthwise(conv) else ():
        padding = (top, bottom + rows * window.dilation[0]), (left, right + columns * window.dilation[1])
        longer = replace(window, size=(window.size[0] + rows, window.size[1] + columns), padding=padding)
        if padding_mode(longer, x):
            return longer
    return window
