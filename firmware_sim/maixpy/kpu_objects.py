"""What the calls of MaixPy's KPU module return. Every accessor is a method."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from firmware_sim.formats import kmodel_v3
from firmware_sim.kernels import Array
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import Single, missing
from firmware_sim.maixpy.yolo import Detection


class Fields:
    def __init__(self, kind: str, **fields: Any) -> None:
        self._kind, self._fields = kind, fields

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name not in self._fields:
            missing(self._kind, name, f"Its methods are {', '.join(self._fields)}.")
        return lambda: self._fields[name]

    def __repr__(self) -> str:
        return _printed(self._fields)


def _printed(fields: dict[str, Any]) -> str:
    texts = (f"{value:f}" if isinstance(value, float) else json.dumps(value) for value in fields.values())
    return "{" + ", ".join(f'"{name}":{text}' for name, text in zip(fields, texts, strict=True)) + "}"


class YoloObject(Fields):
    def __init__(self, detection: Detection, width: int, height: int, index: int, count: int) -> None:
        rect = dict(zip("xywh", detection.rect(width, height), strict=True))
        score = Single(detection.score)
        super().__init__("kpu_yolo2_find", **rect, value=score, classid=detection.class_id, index=index, objnum=count)

    def rect(self) -> tuple[int, ...]:
        return tuple(self._fields[name] for name in "xywh")


class LayerInfo(Fields):
    def __init__(self, index: int, layer: Any, body_bytes: int) -> None:
        number = kmodel_v3.TYPE_IDS[type(layer)]
        words = re.sub(r"(?<=[a-z2])(?=[A-Z])", "_", type(layer).__name__).upper()
        for ours, theirs in ("POOL", "POOL2D"), ("NEAREST", "NEAREST_NEIGHBOR"), ("FLATTEN", "TENSORFLOW_FLATTEN"):
            words = words.replace(ours, theirs)
        self.name = f"KL_K210_{words}" if number >= kmodel_v3.TYPE_IDS[kmodel_v3.Conv] else f"KL_{words}"
        values = [0] * 9 + [body_bytes]
        if isinstance(layer, kmodel_v3.Conv):
            source, output, registers = layer.layer.geometry.input, layer.layer.geometry.output, layer.layer.registers
            values = [source.width, source.height, output.width, output.height, source.channels, output.channels]
            values += [registers.depth_wise_layer, registers.kernel_type, registers.pool_type, registers.para_size]
        names = "wi hi wo ho chi cho dw kernel_type pool_type para_size"
        super().__init__("kpu_netinfo_find", index=index, type=number, **dict(zip(names.split(), values, strict=True)))

    def __repr__(self) -> str:
        return _printed(self._fields | {"type": self.name})


class FeatureMap(bytearray):
    """An output, flat in channel, row, column order. It is the model's own memory, so the next run overwrites it."""

    __iter__ = None  # type: ignore[assignment]

    def __init__(self, session: Session, values: Array, shape: tuple[int, int, int], layer: int) -> None:
        super().__init__(values.tobytes())
        self._session, self._dtype, self.shape, self._layer = session, values.dtype, shape, layer

    @property
    def values(self) -> Array:
        return np.frombuffer(self, self._dtype)

    def __getitem__(self, key: Any) -> Any:
        kind = Single if self._dtype.kind == "f" else int
        values = self.values[self._checked(key)]
        if not isinstance(key, slice):
            return kind(values)
        self._session.allocate("output copies", 8 * len(values), image=False)
        return tuple(map(kind, values.tolist()))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.values[self._checked(key)] = value

    def _checked(self, key: Any) -> Any:
        if isinstance(key, slice) and key.step not in (None, 1):
            raise OSError("only slices with step=1 (aka None) are supported")
        return key

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> NoReturn:
        raise TypeError("object of type 'kpu_fmap' has no len()")

    def __repr__(self) -> str:
        return _printed({"size": self.size(), "index": self._layer, "w": self.w(), "h": self.h(), "ch": self.ch()})

    __str__ = __repr__

    def size(self) -> int:
        return self.values.nbytes

    def index(self) -> int:  # type: ignore[override]
        return self._layer

    def ch(self) -> int:
        return self.shape[0]

    def h(self) -> int:
        return self.shape[1]

    def w(self) -> int:
        return self.shape[2]

    def typecode(self) -> NoReturn:
        self._session.crash("typecode", "typecode() uses a character as an address.")
