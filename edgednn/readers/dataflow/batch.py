"""Whether the first axis of an input is a batch, of which a view holds one sample.

It is, as long as it stays in front and no operator works across it. Otherwise it belongs to the sample.
"""

from collections.abc import Iterable

from edgednn.errors import Refusal
from edgednn.graph.layout import View
from firmware_sim.kernels import Array


class AcrossSamples(Refusal):
    def __init__(self) -> None:
        super().__init__("it works across the first axis of the input")


def full_shape(x: View | Array) -> tuple[int, ...]:
    """As the file has it. An open batch counts as one sample."""
    return (x.shape[0] * (x.batch or 1), *x.shape[1:]) if isinstance(x, View) and x.ndim else x.shape


def rearranging(x: View | Array, axes: Iterable[int]) -> None:
    """Announces that these axes of x are moved, cut or joined. An open batch can be one sample, which allows that."""
    if isinstance(x, View) and 0 in axes and (x.batch or 1) > 1:
        raise AcrossSamples


def combining(x: View, axes: Iterable[int]) -> None:
    """Announces that values along these axes of x are combined. Over a single sample that would do nothing."""
    rearranging(x, axes := set(axes))
    if x.batch is None and 0 in axes and x.shape[0] == 1 and len(axes) < x.ndim:
        raise AcrossSamples
