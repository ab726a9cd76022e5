"""What a .tflite file holds. Operators, types and enumerations go by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from firmware_sim.formats.tflite.schema import NUMPY_TYPES
from firmware_sim.kernels import Array

# The tensor number of an optional input that is left out.
ABSENT = -1


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (code - zero point), for the whole tensor or for each index along `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0

    @classmethod
    def of(cls, scale: float | Array, zero_point: int | Array = 0, axis: int = 0) -> "Quantization":
        scales = np.atleast_1d(np.asarray(scale, np.float32))
        return cls(scales, np.full(scales.shape, zero_point, np.int64), axis)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A constant if it has `data`. The type is the schema's name in lower case, which is NumPy's where it has one."""

    name: str
    shape: tuple[int, ...]
    type: str
    quantization: Quantization | None = None
    # Flat bytes if NumPy lacks the type. Of a sparse tensor, only the stored values.
    data: Array | None = None
    # The shape with -1 for open sizes; empty if none is open.
    shape_signature: tuple[int, ...] = ()
    variable: bool = False
    # Of a sparse tensor, the flat index of each stored value.
    places: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.data is not None:
            return self.data.nbytes
        return self.size * (np.dtype(self.type).itemsize if self.type in NUMPY_TYPES else 1)

    @property
    def scale(self) -> float:
        """The first scale, or 0 without one, as the runtimes have it."""
        return float(self.quantization.scales[0]) if self.quantization else 0.0

    @property
    def zero_point(self) -> int:
        return int(self.quantization.zero_points[0]) if self.quantization else 0


@dataclass(frozen=True)
class Options:
    """The options of every operator; `schema.OPTION_LAYOUTS` says which of them an operator has."""

    activation: str = "NONE"
    padding: str = "VALID"
    stride_h: int = 1
    stride_w: int = 1
    dilation_h: int = 1
    dilation_w: int = 1
    filter_h: int = 1
    filter_w: int = 1
    depth_multiplier: int = 1
    weights_format: int = 0
    keep_dims: bool = False
    axis: int = 0
    batch_dims: int = 0
    count: int = 0
    block_size: int = 0
    alpha: float = 0.0
    beta: float = 1.0
    align_corners: bool = False
    half_pixel_centers: bool = False
    new_shape: tuple[int, ...] = ()
    squeeze_dims: tuple[int, ...] = ()
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False
    output_type: str = "int32"
    mirror_mode: str = "REFLECT"
    adj_x: bool = False
    adj_y: bool = False
    approximate: bool = False
    cell_clip: float = 0.0
    time_major: bool = False
    diagonal: bool = False
    # The numbers of a loop's subgraphs.
    condition: int = 0
    body: int = 0
    # A custom operator's options, in a form of its own.
    custom: bytes = b""


@dataclass(frozen=True)
class Operator:
    """`kind` is a name such as "CONV_2D", or "CUSTOM:name", or "BUILTIN:number" for one newer than our schema."""

    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Options = Options()


@dataclass(frozen=True)
class Signature:
    """The source model's names for its inputs and outputs, in the file's order, with their tensor numbers."""

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    key: str = "serving_default"


@dataclass(frozen=True, eq=False)
class Model:
    """The main subgraph of a file, with its operators in the order in which they run."""

    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    metadata: Mapping[str, bytes] = field(default_factory=dict)
    signature: Signature | None = None
    description: str = ""
    # How many the file had. Only the first is read or written.
    subgraphs: int = 1
